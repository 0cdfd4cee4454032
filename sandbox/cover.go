package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/visit"
)

// The stand-ins of masked paths lie on the sandbox's read-only root, with no permission.
const standIns, maskFile, maskDir = "/.cordon", standIns + "/masked-file", standIns + "/masked-dir"

// A Restriction makes a path inside a mount unreadable or read-only. Commands cannot move the path either:
// the directories above it cannot be renamed or removed.
type Restriction struct {
	// Path must go through no symlink. If it is a symlink, the symlink itself is restricted.
	Path string
	// Masked makes the path unreadable. Otherwise it is read-only.
	Masked bool
}

// A Cover is a Restriction.
//
// Deprecated: Use Restriction.
type Cover struct {
	Path   string
	Masked bool
}

// Cover is Restrict.
//
// Deprecated: Use Restrict.
func (s *Sandbox) Cover(wanted []Cover) error {
	restrictions := make([]Restriction, len(wanted))
	for i, c := range wanted {
		restrictions[i] = Restriction(c)
	}
	return s.Restrict(restrictions)
}

// covers is what Cover has done so far.
type covers struct {
	root int
	// under holds, for each writable folder of the host's, the mount that now lies beneath its copy.
	under map[string]int
	// made has the id of each mount, which tells it from any other at its place.
	made map[visit.Bind]uint64
}

// Restrict puts in place those of the restrictions that are not. Call it before each job: when the
// host replaces a file, the kernel drops what was mounted on it. A path that is
// not there, goes through a link, or is in no mount of the host's files, is passed over.
func (s *Sandbox) Restrict(wanted []Restriction) error {
	s.mounting.Lock()
	defer s.mounting.Unlock()
	if s.covers.made == nil {
		return ErrGone
	}
	// Before any job is in it: one left in a buried mount would meet the pins, and miss the covers.
	for _, mount := range s.mounted.plan {
		if mount.kind == hostEntry && mount.Writable && mount.isDir() {
			if err := s.bury(mount.Path); err != nil {
				return err
			}
		}
	}
	var binds, pins []visit.Bind
	for _, c := range wanted {
		mount := s.mounted.innermost(c.Path)
		if mount == nil || mount.kind != hostEntry || !c.Masked && !mount.Writable {
			continue
		}
		b := visit.Bind{From: s.covers.place(c.Path), Onto: s.covers.place(c.Path), ReadOnly: true}
		if c.Masked {
			b.From, b.FromIfDir = s.covers.place(maskFile), s.covers.place(maskDir).Path
		}
		binds = append(binds, b)
		for dir := filepath.Dir(c.Path); mount.Writable && len(dir) > len(mount.Path); dir = filepath.Dir(dir) {
			at := visit.Place{Dir: s.covers.under[mount.Path], Path: dir[len(mount.Path)+1:]}
			pins = append(pins, visit.Bind{From: at, Onto: at, ReadOnly: true})
		}
	}
	return s.bindMissing(append(outerFirst(pins), outerFirst(binds)...))
}

func (c *covers) place(path string) visit.Place { return visit.Place{Dir: c.root, Path: "." + path} }

func outerFirst(binds []visit.Bind) []visit.Bind {
	slices.SortFunc(binds, func(a, b visit.Bind) int {
		return cmp.Or(a.Onto.Dir-b.Onto.Dir, strings.Compare(a.Onto.Path, b.Onto.Path), len(b.FromIfDir)-len(a.FromIfDir))
	})
	// Of two at one place, the mask is first, and is enough.
	return slices.CompactFunc(binds, func(a, b visit.Bind) bool { return a.Onto == b.Onto })
}

// bury makes a place for a mount's pins. A folder that is a mount point anywhere
// in the namespace cannot be renamed. But rename and link also fail across a mount's
// edge, so the pins go in a mount that is then buried under a copy of itself.
func (s *Sandbox) bury(path string) error {
	if _, done := s.covers.under[path]; done {
		return nil
	}
	under, err := s.door.Open(path, unix.O_PATH)
	if err != nil {
		return err
	}
	outcomes, err := s.door.Mount([]visit.Bind{{From: s.covers.place(path), Onto: s.covers.place(path)}})
	if err = errors.Join(append(outcomes, err)...); err != nil {
		unix.Close(under)
		return fmt.Errorf("preparing %s for masks: %w", path, err)
	}
	s.covers.under[path] = under
	return nil
}

func (s *Sandbox) bindMissing(binds []visit.Bind) error {
	binds = slices.DeleteFunc(binds, func(b visit.Bind) bool {
		id, made := s.covers.made[b]
		return made && id == mountAt(b.Onto)
	})
	if len(binds) == 0 {
		return nil
	}
	outcomes, err := s.door.Mount(binds)
	for i, failure := range outcomes {
		switch b := binds[i]; {
		case failure == nil:
			s.covers.made[b] = mountAt(b.Onto)
		case !errors.Is(failure, fs.ErrNotExist) && !errors.Is(failure, unix.ENOTDIR) && !errors.Is(failure, unix.ELOOP):
			err = errors.Join(err, fmt.Errorf("covering %s: %w", strings.TrimPrefix(b.Onto.Path, "./"), failure))
		}
	}
	return err
}

// mountAt returns the id of the mount whose root is at the place, or 0.
func mountAt(at visit.Place) uint64 {
	var stat unix.Statx_t
	if unix.Statx(at.Dir, at.Path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, unix.STATX_MNT_ID, &stat) != nil ||
		stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		return 0
	}
	return stat.Mnt_id
}

// openDoor needs an init that has its root.
func (s *Sandbox) openDoor() error {
	pid, err := s.init.Pid()
	if err != nil {
		return err
	}
	if s.door, err = visit.Open(pid); err != nil {
		return err
	}
	root, err := s.door.Open("/", unix.O_PATH)
	if err == nil {
		s.covers = covers{root, map[string]int{}, map[visit.Bind]uint64{}}
	}
	return err
}

func (s *Sandbox) closeDoor() {
	s.mounting.Lock()
	defer s.mounting.Unlock()
	if s.covers.made != nil {
		for _, fd := range s.covers.under {
			unix.Close(fd)
		}
		unix.Close(s.covers.root)
		s.covers = covers{}
	}
	if s.door != nil {
		s.door.Close()
	}
}
