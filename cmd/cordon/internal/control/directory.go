package control

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	directoryName = "control"
	// startingRole names a socket between bind and listen, when it refuses connections as a dead one does.
	startingRole = "starting"
)

// A Directory holds the control socket of each cordon process that uses one state directory. No sandbox has it.
type Directory struct{ StateDir string }

// An Endpoint is one process's control socket, whose file is named ROLE.PID.ID.
type Endpoint struct {
	Client
	// Role is the command that the process runs, such as run, serve or session.
	Role string
	PID  int
	ID   string
}

// NewID returns a random id for an Endpoint.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

func (d Directory) path() string { return filepath.Join(d.StateDir, directoryName) }

// open refuses a symlink, since root may be working in another user's state directory.
func (d Directory) open() (*os.File, error) {
	return os.OpenFile(d.path(), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
}

// create opens the directory, which it makes if need be. The state directory's owner can then use it, whatever the
// umask is and even if root made it.
func (d Directory) create() (*os.File, error) {
	dir, err := d.open()
	if !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	if err := makeDirectory(d.path()); err != nil {
		return nil, err
	}
	state, err := os.Stat(d.StateDir)
	if err != nil {
		return nil, err
	}
	if owner, ok := state.Sys().(*syscall.Stat_t); ok && os.Geteuid() == 0 && owner.Uid != 0 {
		if err := os.Lchown(d.path(), int(owner.Uid), int(owner.Gid)); err != nil {
			return nil, err
		}
	}
	return d.open()
}

// makeDirectory is os.MkdirAll with the mode 0700, which the umask does not reduce.
func makeDirectory(path string) error {
	err := os.Mkdir(path, 0o700)
	if errors.Is(err, fs.ErrNotExist) {
		if err := makeDirectory(filepath.Dir(path)); err != nil {
			return err
		}
		err = os.Mkdir(path, 0o700)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return allowOwner(path, 0o700)
}

// allowOwner undoes the umask. Root needs no permission, and so never follows a symlink that was put there meanwhile.
func allowOwner(path string, mode fs.FileMode) error {
	if os.Geteuid() == 0 {
		return nil
	}
	return os.Chmod(path, mode)
}

// A Publication is a server whose socket is in a Directory.
type Publication struct {
	server *Server
	dir    *os.File
	name   string
}

// Publish serves on a new socket for this process.
func (d Directory) Publish(role, id string, opts Options) (*Publication, error) {
	dir, err := d.create()
	if err != nil {
		return nil, err
	}
	suffix := fmt.Sprintf(".%d.%s", os.Getpid(), id)
	starting := filepath.Join(d.path(), startingRole+suffix)
	listener, err := listenAt(dir, startingRole+suffix)
	if err != nil {
		dir.Close()
		return nil, err
	}
	fd := int(dir.Fd())
	err = allowOwner(starting, 0o600)
	if err == nil {
		err = os.NewSyscallError("rename", unix.Renameat(fd, startingRole+suffix, fd, role+suffix))
	}
	if err != nil {
		// If this fails too, the file is a dead process's, which RemoveDead takes.
		_ = unix.Unlinkat(fd, startingRole+suffix, 0)
		return nil, errors.Join(err, listener.Close(), dir.Close())
	}
	return &Publication{server: Serve(listener, opts), dir: dir, name: role + suffix}, nil
}

// Withdraw removes the socket's file, so that no more clients come. It may be called more than once.
func (p *Publication) Withdraw() {
	// After a failure the file is left as a killed process leaves it, and RemoveDead takes it.
	_ = unix.Unlinkat(int(p.dir.Fd()), p.name, 0)
}

// Close withdraws the socket and closes its server.
func (p *Publication) Close() {
	p.Withdraw()
	p.server.Close()
	p.dir.Close()
}

// Endpoints lists the sockets. The process behind one may have died.
func (d Directory) Endpoints() (endpoints []Endpoint, _ error) {
	all, err := d.list()
	for _, e := range all {
		if e.Role != startingRole {
			endpoints = append(endpoints, e)
		}
	}
	return endpoints, err
}

func (d Directory) list() (endpoints []Endpoint, _ error) {
	dir, err := d.open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	for _, entry := range entries {
		parts := strings.Split(entry.Name(), ".")
		if len(parts) != 3 || entry.Type() != fs.ModeSocket {
			continue
		}
		if pid, err := strconv.Atoi(parts[1]); err == nil && pid > 0 {
			client := Client{Path: filepath.Join(d.path(), entry.Name())}
			endpoints = append(endpoints, Endpoint{Client: client, Role: parts[0], PID: pid, ID: parts[2]})
		}
	}
	return endpoints, err
}

// Remove removes the socket of a process for which a request has failed with ErrNotRunning.
func (d Directory) Remove(e Endpoint) error {
	dir, err := d.open()
	if err != nil {
		return err
	}
	defer dir.Close()
	err = unix.Unlinkat(int(dir.Fd()), filepath.Base(e.Path), 0)
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "unlink", Path: e.Path, Err: err}
	}
	return nil
}

// RemoveDead removes the sockets that killed processes have left. It connects only to those whose pid is free, so it
// wakes no running cordon. The pid alone would not do, because it may be one of another PID namespace.
func (d Directory) RemoveDead() error {
	endpoints, err := d.list()
	for _, e := range endpoints {
		if !errors.Is(unix.Kill(e.PID, 0), unix.ESRCH) {
			continue
		}
		conn, refusal := dial(e.Path)
		if refusal == nil {
			conn.Close()
		} else if errors.Is(refusal, unix.ECONNREFUSED) {
			err = errors.Join(err, d.Remove(e))
		}
	}
	return err
}
