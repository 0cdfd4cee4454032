package sandbox

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/mountplan"
	"github.com/cordon/cordon/sandbox/internal/nsops"
	"github.com/cordon/cordon/sandbox/internal/rootfs"
)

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

// Restrict mounts those of the restrictions that are not in place. Call it before each job, because the kernel
// drops a mount when the host replaces the file under it.
//
// It skips a path that does not exist, goes through a symlink, or lies in no mount of the host's files. After an
// error, some restrictions may not hold, and no job should be started until a later call succeeds.
func (s *Sandbox) Restrict(wanted []Restriction) error {
	converted := make([]mountplan.Restriction, len(wanted))
	for i, r := range wanted {
		converted[i] = mountplan.Restriction(r)
	}
	return s.withMounts(func() error {
		// Every writable directory is overmounted before a job starts, even if it has no restriction yet. A job
		// whose working directory stayed in the lower mount would not see masks, which go on the upper one.
		for _, e := range s.mounts.plan {
			if e.Kind != mountplan.Host || !e.Writable || !e.File.IsDir {
				continue
			}
			if err := s.overmount(e.Path); err != nil {
				return fmt.Errorf("preparing %s for masks: %w", e.Path, err)
			}
		}
		return s.bindMissing(s.bindsFor(converted))
	})
}

// overmount binds a directory onto itself, once, and keeps a descriptor for the mount beneath. mounts.mu must be held.
//
// A directory that is a mount point anywhere in the namespace cannot be renamed, which is how a rename lock
// works. But rename(2) and link(2) also fail with EXDEV across mounts. So the rename locks are mounted in the
// lower mount, which commands never see.
func (s *Sandbox) overmount(path string) error {
	if _, done := s.mounts.overmounted[path]; done {
		return nil
	}
	lower, err := s.ns.Open(path, unix.O_PATH)
	if err != nil {
		return err
	}
	outcomes, err := s.ns.Bind([]nsops.Bind{{From: s.ns.At(path), Onto: s.ns.At(path)}})
	if err := errors.Join(append(outcomes, err)...); err != nil {
		unix.Close(lower)
		return err
	}
	if s.mounts.overmounted == nil {
		s.mounts.overmounted = map[string]int{}
	}
	s.mounts.overmounted[path] = lower
	return nil
}

// bindsFor returns the rename locks and then the restrictions, as bind mounts. mounts.mu must be held.
func (s *Sandbox) bindsFor(wanted []mountplan.Restriction) []nsops.Bind {
	needed, renameLocks := s.mounts.plan.Restrict(wanted)
	binds := make([]nsops.Bind, 0, len(renameLocks)+len(needed))
	for _, lock := range renameLocks {
		lower, found := s.mounts.overmounted[lock.Mount]
		if !found {
			// The mount is a single file, so nothing lies beneath it.
			continue
		}
		at := nsops.PathAt{Dir: lower, Path: lock.Dir}
		binds = append(binds, nsops.Bind{From: at, Onto: at, ReadOnly: true})
	}
	for _, r := range needed {
		b := nsops.Bind{From: s.ns.At(r.Path), Onto: s.ns.At(r.Path), ReadOnly: true}
		if r.Masked {
			b.From, b.FromIfDir = s.ns.At(rootfs.PlaceholderFile), s.ns.At(rootfs.PlaceholderDir).Path
		}
		binds = append(binds, b)
	}
	return binds
}

// bindMissing makes those of the binds that are not in place. mounts.mu must be held.
func (s *Sandbox) bindMissing(binds []nsops.Bind) error {
	var missing []nsops.Bind
	for _, b := range binds {
		inPlace, err := s.isInPlace(b)
		if err != nil {
			return restrictionError(b, err)
		}
		if !inPlace {
			missing = append(missing, b)
		}
	}
	if len(missing) == 0 {
		return nil
	}

	outcomes, err := s.ns.Bind(missing)
	for i, failure := range outcomes {
		if failure == nil {
			failure = s.recordBind(missing[i])
		}
		// When descriptors run out, thousands of binds fail alike, so only the first failure is reported.
		if failure != nil && !nsops.IsAbsent(failure) && err == nil {
			err = restrictionError(missing[i], failure)
		}
	}
	if err == nil && slices.ContainsFunc(outcomes, nsops.IsAbsent) {
		return s.checkPlaceholders()
	}
	return err
}

// checkPlaceholders ends the sandbox if the host has deleted a placeholder, as a cleaner of temporary files might.
// A mask then fails with ENOENT, just as it does when there is no file to mask.
func (s *Sandbox) checkPlaceholders() error {
	for _, path := range []string{rootfs.PlaceholderFile, rootfs.PlaceholderDir} {
		fd, err := s.ns.Open(path, unix.O_PATH)
		if nsops.IsAbsent(err) {
			s.kill()
			return fmt.Errorf("%w: the host deleted %s, which masks need", ErrGone, s.layout.rootPath()+path)
		}
		if err != nil {
			return err
		}
		unix.Close(fd)
	}
	return nil
}

func (s *Sandbox) isInPlace(b nsops.Bind) (bool, error) {
	last := s.mounts.lastBinds[b.Onto]
	if last.bind != b {
		return false, nil
	}
	id, err := s.ns.MountID(b.Onto)
	return id == last.id, err
}

// recordBind notes the id of a bind that was just made. A bind that is not noted is made again by the next call.
func (s *Sandbox) recordBind(b nsops.Bind) error {
	delete(s.mounts.lastBinds, b.Onto)
	id, err := s.ns.MountID(b.Onto)
	if err != nil || id == nsops.NotMounted {
		return err
	}
	if s.mounts.lastBinds == nil {
		s.mounts.lastBinds = map[nsops.PathAt]madeBind{}
	}
	s.mounts.lastBinds[b.Onto] = madeBind{b, id}
	return nil
}

func restrictionError(b nsops.Bind, err error) error {
	path := b.Onto.Path
	if strings.HasPrefix(path, "./") {
		path = path[1:]
	}
	return fmt.Errorf("restricting %s: %w", path, err)
}
