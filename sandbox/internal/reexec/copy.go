package reexec

import (
	"errors"
	"io"
	"os"
	"syscall"
)

// CopySelf writes a copy of this program, as WriteProgram does.
func CopySelf(path string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	return WriteProgram(path, self)
}

// WriteProgram creates a file that everyone may read and execute, whatever the umask. It must not exist yet.
func WriteProgram(path string, content io.Reader) error {
	// A child that is forked while the file is open for writing would make its execution fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Chmod(0o555), f.Close())
}
