package pathguard

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// openUp gives the owner read and search permission on a directory and those above it, until the
// scan ends. A job may have planted a file and then closed the directory with chmod. The user would
// open the directory again, and trust what is in it. Root never needs this.
func (s *dirScan) openUp(path string) {
	t := s.tracker
	if !t.rootOf(path).Writable {
		return
	}
	if err := t.host.CanList(path); !hostfs.IsDenied(err) {
		s.note(err)
		return
	}
	s.openUp(filepath.Dir(path))
	// The stamp shows if the directory is opened and closed again.
	stat, err := s.statAndStamp(path)
	const needed = unix.S_IRUSR | unix.S_IXUSR
	if err != nil || !hostfs.IsKind(stat, unix.S_IFDIR) || stat.Mode&needed == needed || !s.suspect {
		return
	}
	dir, err := t.host.OpenDir(path)
	if !s.note(err) {
		return
	}
	restore, err := t.addPermissions(dir, path, needed)
	if err != nil {
		dir.Close()
		// A directory whose mode this user cannot change was not closed by a job.
		if !isRefusal(err) {
			s.fail(err)
		}
		return
	}
	s.restores = append(s.restores, func() {
		restore()
		dir.Close()
	})
}

// addPermissions adds bits to the mode of an open directory. Call restore before closing dir.
func (t *Tracker) addPermissions(dir *hostfs.Dir, path string, bits uint32) (restore func(), err error) {
	stat, err := dir.Stat()
	if err != nil {
		return nil, err
	}
	// fchmod(2) does not accept a descriptor that was opened with O_PATH.
	self := safefile.FDPath(dir.FD())
	chmod := func(mode uint32) error {
		return t.host.Do("chmod", path, func() error { return unix.Chmod(self, mode) })
	}
	mode := stat.Mode &^ unix.S_IFMT
	if err := chmod(mode | bits); err != nil {
		return nil, err
	}
	return func() {
		// The directory is then open to its owner, who could have opened it anyway.
		if err := chmod(mode); err != nil {
			t.logger.Warn("the mode of a directory could not be restored", "error", err)
		}
	}, nil
}
