package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/opencontainers/cgroups"

	"github.com/cordon/cordon/sandbox/internal/cgroup"
	"github.com/cordon/cordon/sandbox/internal/mountplan"
	"github.com/cordon/cordon/sandbox/internal/opencount"
	"github.com/cordon/cordon/sandbox/internal/pid1"
	"github.com/cordon/cordon/sandbox/internal/reexec"
	"github.com/cordon/cordon/sandbox/internal/remedy"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/scratch"
)

// HostOptions say where a Host keeps things.
type HostOptions struct {
	// ScratchDir holds the sandboxes' root directories, and is hidden from commands. When the caller is root,
	// every user must be able to search the directories above it.
	ScratchDir string
	// CgroupParent is a delegated cgroup v2 group to use instead of our own.
	CgroupParent string
	// IgnoreChown applies to commands that see themselves as root. A sandbox has one user and one group, so their
	// chown to any other fails with EINVAL. With IgnoreChown it succeeds, changes nothing, and sets
	// Exit.OwnersDropped. Programs that unpack an archive then go on to restore modes and times.
	IgnoreChown bool
	// Logger gets the failures that no call can return, such as those of cleaning up. With nil they are dropped.
	// libcontainer's own warnings do not come here: it writes them to logrus's standard logger, which belongs to
	// the program.
	Logger *slog.Logger
}

// A Host is what the sandboxes of one program share. It is safe for concurrent use.
type Host struct {
	logger  *slog.Logger
	binary  string
	scratch *scratch.Dir
	// outside is who commands are, as the host sees them.
	outside safefile.Owner
	// cgroups is never nil. noCgroups says why jobs get no cgroups, or is nil if they do.
	cgroups   cgroup.Tree
	noCgroups error
	// ignoreChown is HostOptions.IgnoreChown.
	ignoreChown bool

	// sandboxes counts the launches, and so names them.
	sandboxes atomic.Int64
	// sealed is the copy of this program that every pid 1 shares, or nil.
	sealed atomic.Pointer[os.File]
	// background runs the removal of sandboxes.
	background background

	// These are pointers because the released API has Host as a comparable type.
	filters *filterCache
	groups  *groupTable
	// opens counts the opens of every sandbox's stand-ins.
	opens *opencount.Counter
	*tunables
}

// tunables are the parts of a Host that tests replace.
type tunables struct {
	stat mountplan.StatFunc
	// stepTimeout bounds each step of a start, which takes milliseconds on a healthy host. closeTimeout bounds
	// Sandbox.Close, and drainTimeout bounds the wait for background in Host.Close.
	stepTimeout, closeTimeout, drainTimeout time.Duration
}

// Open removes what killed programs left in the scratch directory, and finds a place for cgroups. Having no such
// place is not an error here; see CanEnforce.
//
// On cgroup v2 it may move this process: into a new group beneath its own, or into a scope that it asks systemd for.
func Open(opts HostOptions) (*Host, error) {
	if !reexec.Dispatched(pid1.Argument) {
		return nil, reexec.ErrNoInit
	}
	h := &Host{
		logger:      cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		filters:     &filterCache{},
		groups:      &groupTable{groups: map[string]*groupState{}},
		ignoreChown: opts.IgnoreChown,
		opens:       &opencount.Counter{},
		tunables: &tunables{
			stat: statHostFile, stepTimeout: time.Minute, closeTimeout: 15 * time.Second, drainTimeout: 3 * time.Second,
		},
	}
	// The filters are compiled while the first start waits for other things. After a failure, that start tries again.
	go func() { _, _ = h.filters.get() }()

	var err error
	if h.binary, err = os.Executable(); err != nil {
		return nil, remedy.For(err)
	}
	if h.outside, err = safefile.SandboxOwner(); err != nil {
		return nil, remedy.For(err)
	}
	// libcontainer reads the list of cgroup v1 mounts once in a process, and remembers even a failure. Reading it
	// now keeps a later shortage of descriptors from failing every start for good.
	if !cgroups.IsCgroup2UnifiedMode() {
		if _, err := cgroups.GetCgroupMounts(false); err != nil {
			return nil, remedy.For(fmt.Errorf("listing the cgroup mounts: %w", err))
		}
	}
	if err := scratch.Sweep(opts.ScratchDir, cgroup.Sweep); err != nil {
		h.logger.Warn("could not remove all that killed processes left; the next start tries again", "error", err)
	}
	if h.scratch, err = newScratchDir(opts.ScratchDir); err != nil {
		return nil, remedy.For(fmt.Errorf("making the scratch directory: %w", err))
	}
	h.cgroups, err = cgroup.Open(cgroup.Options{
		Name: h.scratch.Name(), Parent: opts.CgroupParent, Note: h.scratch.Note,
	})
	if err != nil {
		return nil, errors.Join(remedy.For(fmt.Errorf("setting up cgroups: %w", err)), h.scratch.Abandon())
	}
	h.noCgroups = h.cgroups.Unavailable()
	return h, nil
}

func newScratchDir(parent string) (*scratch.Dir, error) {
	dir, err := scratch.New(parent)
	if err != nil {
		return nil, err
	}
	// libcontainer refuses a root directory with a symlink in its path.
	resolved, err := filepath.EvalSymlinks(dir.Path)
	if err != nil {
		return nil, errors.Join(err, dir.Remove())
	}
	dir.Path = resolved
	return dir, nil
}

func isRoot() bool { return os.Geteuid() == 0 }

// CanEnforce returns nil if jobs would be held to the limits. Otherwise its error says why not, and how to fix that.
func (h *Host) CanEnforce(limits Limits) error {
	if h.noCgroups != nil {
		return fmt.Errorf("no cgroup is available: %w", h.noCgroups)
	}
	if limits.CPUs > 0 && !h.cgroups.CanLimitCPU() {
		return errors.New("the cpu controller is not delegated to this user; run `sudo systemctl edit " +
			"user@.service`, add `Delegate=cpu memory pids` under [Service], and log in again")
	}
	return nil
}

// Close removes the scratch directory and the cgroups. Close the sandboxes first.
//
// It waits up to three seconds for sandboxes that are still being removed in the background. If one is stuck, it
// returns an error, and leaves the rest for a later Open to remove.
func (h *Host) Close() error {
	h.opens.Close()
	if sealed := h.sealed.Swap(nil); sealed != nil {
		sealed.Close()
	}
	if !h.background.wait(h.drainTimeout) {
		err := fmt.Errorf("a sandbox has still not been removed after %v", h.drainTimeout)
		return errors.Join(err, h.scratch.Abandon())
	}
	if err := h.cgroups.Close(); err != nil {
		return errors.Join(err, h.scratch.Abandon())
	}
	return h.scratch.Remove()
}
