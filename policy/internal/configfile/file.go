package configfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

const (
	// maxBytes bounds the memory and time that loading takes, even if the path names /dev/zero.
	maxBytes = 1 << 20
	// lockRetry is how often Rewrite tries the lock, since flock(2) itself has no timeout.
	lockRetry = 10 * time.Millisecond
)

// Read returns the content of a configuration file, which may be a pipe.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	if len(data) > maxBytes {
		return nil, fmt.Errorf("%s is larger than 1 MiB, the limit for a configuration", path)
	}
	return data, nil
}

// Rewrite replaces the file at path with what edit makes of its content, which is empty if the file is missing.
// The replacement is one rename(2), and keeps the file's mode and owner. Path must not itself be a symlink.
//
// Two edits at once would lose one of them, so Rewrite holds flock(2) on the directory. It gives up waiting for
// that lock when ctx ends.
func Rewrite(ctx context.Context, path string, edit func([]byte) ([]byte, error)) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY|unix.O_DIRECTORY))
	if _, err := lock.TryLockContext(ctx, lockRetry); err != nil {
		if ctx.Err() != nil {
			return fmt.Errorf("nothing was changed: another process keeps %s locked (%w)", dir, err)
		}
		return fmt.Errorf("locking %s: %w", dir, err)
	}
	defer lock.Close()

	data, err := Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err = edit(data)
	if err != nil {
		return err
	}
	return replaceFile(path, data)
}

func replaceFile(path string, data []byte) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".cordon-config-")
	if err != nil {
		return err
	}
	_, err = draft.Write(data)
	err = errors.Join(err, copyOwnerAndMode(draft, path), draft.Sync(), draft.Close())
	if err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return nil
}

// copyOwnerAndMode gives draft the owner and mode of the file at path, or mode 0644 if there is no such file.
// Any other failure of stat(2) is an error: the file may hold secrets, and must not become readable by all.
func copyOwnerAndMode(draft *os.File, path string) error {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	if errors.Is(err, unix.ENOENT) {
		return draft.Chmod(0o644)
	}
	if err != nil {
		return &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return errors.Join(draft.Chown(int(stat.Uid), int(stat.Gid)), draft.Chmod(fs.FileMode(stat.Mode).Perm()))
}
