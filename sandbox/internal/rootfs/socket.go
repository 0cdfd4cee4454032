package rootfs

import (
	"errors"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// Listen makes a Unix socket that only the root's owner can connect to. It stays until the root is removed.
func (r *Root) Listen(path string) (net.Listener, error) {
	name, err := r.makeParents(path)
	if err != nil {
		return nil, err
	}
	dir, err := r.dir.Open(filepath.Dir(name))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	socket := os.NewFile(uintptr(fd), path)
	defer socket.Close() // Package net keeps a duplicate.
	// An address holds only 107 bytes, which the root's own path may exceed.
	short := safefile.FDPath(dir.Fd()) + "/" + filepath.Base(name)
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: short}); err != nil {
		return nil, &os.PathError{Op: "bind", Path: path, Err: err}
	}
	// Nobody can connect before listen, so the mode that the umask gave never applies.
	if err := errors.Join(r.dir.Chmod(name, 0o600), r.chown(name)); err != nil {
		return nil, err
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return nil, &os.PathError{Op: "listen", Path: path, Err: err}
	}
	return net.FileListener(socket)
}
