package pathguard

import (
	"errors"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// reopen lets a survey into a folder that a command may have closed behind what it
// planted. The user would open it again, and trust what is there. The modes go back when the survey ends.
func (s *survey) reopen(dir string) {
	if !s.rootOf(dir).Writable || !errors.Is(unix.Access(dir, unix.R_OK|unix.X_OK), unix.EACCES) {
		return
	}
	s.reopen(filepath.Dir(dir))
	// Its stamp shows if it is opened and closed again.
	stat, err := s.stat(dir)
	const open = unix.S_IRUSR | unix.S_IXUSR
	if err != nil || !isKind(stat, unix.S_IFDIR) || stat.Mode&open == open || s.writers == 0 || s.first {
		return
	}
	fd, err := safefile.Open(dir)
	if err != nil {
		return
	}
	self, mode := "/proc/self/fd/"+strconv.Itoa(fd), stat.Mode&^unix.S_IFMT
	if unix.Chmod(self, mode|open) != nil {
		unix.Close(fd)
		return
	}
	s.closers = append(s.closers, func() {
		_ = unix.Chmod(self, mode) // left open to its owner, it does no harm
		unix.Close(fd)
	})
}
