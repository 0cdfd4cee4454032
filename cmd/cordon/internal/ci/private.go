package ci

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
)

const (
	privatePrefix = "cordon-step-"
	// lockTimeout bounds the wait for the lock on a new directory, which no other process has a reason to hold.
	// lockRetry is how often the lock is tried, since flock(2) itself has no timeout.
	lockTimeout, lockRetry = 5 * time.Second, 10 * time.Millisecond
)

// A privateDir holds the copies of a step that shares no session. Its process holds flock(2) on it, so a later
// step can tell that an unlocked one was left by a process that was killed.
type privateDir struct {
	path string
	lock *flock.Flock
}

// privateDirAt returns the privateDir at path, not yet locked.
func privateDirAt(path string) *privateDir { return &privateDir{path, directoryLock(path)} }

func directoryLock(path string) *flock.Flock {
	return flock.New(path, flock.SetFlag(os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW))
}

// findPrivateParent returns a directory that commands cannot write to. It prefers the runner's temporary directory,
// which the runner empties after each job. Cordon's own directories cannot be used, because nothing in them may be
// mounted.
func findPrivateParent(p *policy.Policy) (string, error) {
	for _, parent := range []string{os.Getenv("RUNNER_TEMP"), "/tmp", "/var/tmp"} {
		if !filepath.IsAbs(parent) {
			continue
		}
		// Any of the candidates is safe once it passes these checks, so one that fails them is just passed over.
		parent, err := resolve(parent, p)
		if err == nil && !commandsControl(parent, p) && unix.Access(parent, unix.W_OK) == nil {
			return parent, nil
		}
	}
	return "", errors.New("there is no directory for the step's private files: " +
		"set RUNNER_TEMP to one that commands cannot write to")
}

// newPrivateDir makes and locks a directory.
func newPrivateDir(p *policy.Policy) (*privateDir, error) {
	parent, err := findPrivateParent(p)
	if err != nil {
		return nil, err
	}
	sweep(parent)
	path, err := os.MkdirTemp(parent, privatePrefix)
	if err != nil {
		return nil, err
	}
	dir := privateDirAt(path)
	if err := dir.acquire(lockTimeout); err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	return dir, nil
}

func (d *privateDir) acquire(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if _, err := d.lock.TryLockContext(ctx, lockRetry); err != nil {
		return fmt.Errorf("locking %s: %w", d.path, err)
	}
	return nil
}

// sweep removes the private directories in parent that killed steps left. It ignores errors: whatever it cannot list,
// lock or remove stays for the next sweep, and does not affect this step.
func sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), privatePrefix) {
			continue
		}
		dir := privateDirAt(filepath.Join(parent, entry.Name()))
		var stat unix.Stat_t
		if err := unix.Lstat(dir.path, &stat); err != nil || int(stat.Uid) != os.Geteuid() {
			continue
		}
		// An empty directory may belong to a live step that has not locked it yet.
		if files, _ := os.ReadDir(dir.path); len(files) == 0 {
			continue
		}
		locked, _ := dir.lock.TryLock()
		if locked {
			_ = dir.remove()
		}
	}
}

func (d *privateDir) remove() error { return errors.Join(os.RemoveAll(d.path), d.lock.Close()) }
