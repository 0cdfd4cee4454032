package ci

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
)

const privatePrefix = "cordon-step-"

// A privateDir holds one step's copies. It is locked while its process lives,
// so a later step can tell what a killed one left.
type privateDir struct {
	path string
	lock *os.File
}

// newPrivateDir prefers the runner's temporary folder, which the runner empties after each job.
// Cordon's own scratch folder will not do, since nothing in it can be mounted.
func newPrivateDir(p *policy.Policy) (*privateDir, error) {
	for _, parent := range []string{os.Getenv("RUNNER_TEMP"), "/tmp", "/var/tmp"} {
		if !filepath.IsAbs(parent) {
			continue
		}
		parent, err := resolve(parent, p)
		if err != nil || inReach(parent, p) || unix.Access(parent, unix.W_OK) != nil {
			continue
		}
		sweep(parent)
		path, err := os.MkdirTemp(parent, privatePrefix)
		if err != nil {
			return nil, err
		}
		lock, err := lockDir(path, unix.LOCK_EX)
		if err != nil {
			return nil, errors.Join(err, os.Remove(path))
		}
		return &privateDir{path, lock}, nil
	}
	return nil, errors.New("there is no folder for the step's private files: set RUNNER_TEMP to one that commands cannot write to")
}

func lockDir(path string, how int) (*os.File, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), how); err != nil {
		dir.Close()
		return nil, os.NewSyscallError("flock", err)
	}
	return dir, nil
}

// sweep leaves what it cannot remove for the next one.
func sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		path := filepath.Join(parent, entry.Name())
		var stat unix.Stat_t
		if !strings.HasPrefix(entry.Name(), privatePrefix) || unix.Lstat(path, &stat) != nil || int(stat.Uid) != os.Geteuid() {
			continue
		}
		// An empty folder may be a live step's that is not locked yet.
		if files, _ := os.ReadDir(path); len(files) == 0 {
			continue
		}
		if lock, err := lockDir(path, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			_ = (&privateDir{path, lock}).remove()
		}
	}
}

func (d *privateDir) remove() error { return errors.Join(os.RemoveAll(d.path), d.lock.Close()) }
