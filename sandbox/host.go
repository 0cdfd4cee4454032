package sandbox

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/opencontainers/runc/libcontainer"
	"github.com/opencontainers/runc/libcontainer/exeseal"

	"github.com/cordon/cordon/profiles"
	"github.com/cordon/cordon/sandbox/internal/cgroup"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/scratch"
	"github.com/cordon/cordon/sandbox/internal/seccomp"
	"github.com/cordon/cordon/sandbox/internal/stdio"
)

const (
	// unprivilegedID is the host uid and gid of root's commands. It lies above the
	// ranges that distributions and systemd hand out to users and containers.
	unprivilegedID = 1_900_000_000
	// smallUnprivilegedID serves inside a container that has only 16-bit ids.
	smallUnprivilegedID = 65533
)

var seccompPrograms = sync.OnceValues(func() ([][]byte, error) { return seccomp.Compile(profiles.Seccomp()) })

// HostOptions say where a Host keeps things.
type HostOptions struct {
	// ScratchDir holds the sandboxes' empty root folders, and is hidden from
	// commands. When the caller is root, every user must be able to search its parents.
	ScratchDir string
	// CgroupParent is a delegated cgroup v2 group to use instead of our own.
	CgroupParent string
	// Logger gets the failures that no call can return, such as those of cleaning up. With nil they are dropped.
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
	sandboxes atomic.Int64
	sealed    atomic.Pointer[os.File]
	// readyTimeout bounds an init's own set-up, which takes milliseconds on a healthy host.
	readyTimeout time.Duration
}

// Open sweeps up what killed programs left in the scratch folder, and finds a
// place for cgroups. Having none is no error here; see CanEnforce.
//
// On cgroup v2 it may move this process: into a new group beneath its own, or
// into a scope that it asks systemd for.
func Open(opts HostOptions) (*Host, error) {
	if !initCalled.Load() {
		return nil, errors.New("cordon's Init must be called first in main")
	}
	// Start needs these, and has other things to wait for first.
	go func() {
		_, _ = json.Marshal(libcontainer.State{}) // its first encoding takes a millisecond
		_, _ = seccompPrograms()
	}()

	binary, err := os.Executable()
	if err != nil {
		return nil, withRemedy(err)
	}
	scratch.Sweep(opts.ScratchDir, cgroup.Sweep)
	dir, err := scratch.New(opts.ScratchDir)
	if err != nil {
		return nil, fmt.Errorf("making the scratch folder: %w", err)
	}
	h := &Host{logger: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)), binary: binary, scratch: dir, outside: outsideIdentity(), readyTimeout: time.Minute}
	// libcontainer refuses a root folder with a link in its path.
	if dir.Path, err = filepath.EvalSymlinks(dir.Path); err != nil {
		return nil, errors.Join(err, dir.Abandon())
	}
	h.cgroups, err = cgroup.Open(cgroup.Options{Name: dir.Name(), Parent: opts.CgroupParent, Note: dir.Note})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("setting up cgroups: %w", err), dir.Abandon())
	}
	h.noCgroups = h.cgroups.Unavailable()
	return h, nil
}

func isRoot() bool { return os.Geteuid() == 0 }

func outsideIdentity() safefile.Owner {
	if !isRoot() {
		return safefile.Owner{UID: os.Geteuid(), GID: os.Getegid()}
	}
	if !hasAllIDs() {
		return safefile.Owner{UID: smallUnprivilegedID, GID: smallUnprivilegedID}
	}
	return safefile.Owner{UID: unprivilegedID, GID: unprivilegedID}
}

// hasAllIDs is false inside a user namespace.
func hasAllIDs() bool {
	data, err := os.ReadFile("/proc/self/uid_map")
	fields := strings.Fields(string(data))
	return err != nil || len(fields) == 3 && fields[2] == strconv.Itoa(allIDs)
}

// CanEnforce returns nil if jobs would be held to the limits. Otherwise its
// error says why not, and what would mend that.
func (h *Host) CanEnforce(limits Limits) error {
	if h.noCgroups != nil {
		return fmt.Errorf("no cgroup is available: %w", h.noCgroups)
	}
	if limits.CPUs > 0 && !h.cgroups.CanLimitCPU() {
		return errors.New("the cpu controller is not delegated to this user; run `sudo systemctl edit user@.service`, " +
			"add `Delegate=cpu memory pids` under [Service], and log in again")
	}
	return nil
}

// keepSealedCopy holds on to the copy in memory that an init runs, where libcontainer had to make
// one. Later inits then share it, and do not each keep tens of megabytes.
func (h *Host) keepSealedCopy(pid int) {
	if h.sealed.Load() != nil {
		return
	}
	exe, err := os.Open(fmt.Sprintf("/proc/%d/exe", pid))
	if err == nil && (!exeseal.IsCloned(exe) || !h.sealed.CompareAndSwap(nil, exe)) {
		exe.Close()
	}
}

// sealedCopy returns a file for the caller to close, or nil.
func (h *Host) sealedCopy() *os.File {
	if kept := h.sealed.Load(); kept != nil {
		copied, _ := stdio.Duplicate(kept) // without it, the init runs a copy of its own
		return copied
	}
	return nil
}

// Close removes the scratch folder and the cgroups. Close the sandboxes first.
func (h *Host) Close() error {
	h.sealed.Swap(nil).Close()
	if h.cgroups != nil {
		if err := h.cgroups.Close(); err != nil {
			return errors.Join(err, h.scratch.Abandon())
		}
	}
	return h.scratch.Remove()
}
