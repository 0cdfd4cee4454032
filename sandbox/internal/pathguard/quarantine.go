package pathguard

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// Suffix ends the name of a quarantined file.
const Suffix = ".cordon-quarantine"

func isQuarantined(path string) bool { return strings.HasSuffix(path, Suffix) }

// isRefusal reports whether err is one that trying again will not fix, until somebody changes
// the file's owner, attributes or mounts.
func isRefusal(err error) bool {
	refusals := []error{unix.EACCES, unix.EPERM, unix.EROFS, unix.EBUSY, unix.EXDEV}
	return slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
}

// quarantineName returns the nth name to try, from 1, for a file called name. It fits in NAME_MAX.
func quarantineName(name string, n int) string {
	suffix := Suffix
	if n > 1 {
		suffix = "." + strconv.Itoa(n) + Suffix
	}
	return name[:min(len(name), unix.NAME_MAX-len(suffix))] + suffix
}

// moveAside renames path to a free quarantine name in the same directory, and returns the new path.
func (t *Tracker) moveAside(path string) (to string, err error) {
	name := filepath.Base(path)
	newName := quarantineName(name, 1)
	err = t.inParent(path, func(dir *hostfs.Dir) error {
		// Each EEXIST is for another entry of the directory, so the loop ends.
		for n := 1; ; n++ {
			newName = quarantineName(name, n)
			err := t.host.Do("rename", path, func() error { return renameNoReplace(dir, name, newName) })
			if !errors.Is(err, unix.EEXIST) {
				return err
			}
		}
	})
	return filepath.Join(filepath.Dir(path), newName), err
}

func renameNoReplace(dir *hostfs.Dir, from, to string) error {
	err := unix.Renameat2(dir.FD(), from, dir.FD(), to, unix.RENAME_NOREPLACE)
	// NFS and some FUSE filesystems do not support the flag, and answer EINVAL.
	if !errors.Is(err, unix.EINVAL) {
		return err
	}
	_, err = dir.Lstat(to)
	if err == nil {
		return unix.EEXIST
	}
	if !hostfs.IsAbsent(err) {
		return err
	}
	return unix.Renameat(dir.FD(), from, dir.FD(), to)
}

// inParent calls change with the directory that holds path. If that gives EACCES, a job may have
// made the directory read-only, so it calls change again with the owner's permissions added.
func (t *Tracker) inParent(path string, change func(*hostfs.Dir) error) error {
	dir, err := t.host.OpenDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := change(dir); !hostfs.IsDenied(err) {
		return err
	}
	restore, err := t.addPermissions(dir, filepath.Dir(path), unix.S_IRWXU)
	if err != nil {
		return err
	}
	defer restore()
	return change(dir)
}

// salvageConfig writes the harmless settings of a quarantined git configuration back to its old path,
// and reports whether it did. Otherwise one bad setting would cost a repository its remotes and its format.
func (s *dirScan) salvageConfig(path string) bool {
	t := s.tracker
	written, err := t.writeHarmless(t.paths.unsalvaged[path], path)
	// EEXIST says that a new configuration has been made meanwhile, which is judged like any other.
	if hostfs.IsFailure(err) && !isRefusal(err) && !errors.Is(err, unix.EEXIST) {
		s.fail(fmt.Errorf("keeping the harmless settings of %s: %w", path, err))
		return false
	}
	if err != nil {
		t.logger.Warn("the harmless settings of a quarantined git configuration were not kept", "error", err)
	}
	delete(t.paths.unsalvaged, path)
	if written {
		t.paths.protected[path] = tolerated
	}
	return written
}

// writeHarmless creates the file to, with the mode, the owner and the harmless settings of the file from.
// It creates nothing if there are no such settings.
func (t *Tracker) writeHarmless(from, to string) (written bool, err error) {
	all, err := gitrepo.ReadConfig(t.host, from)
	// The settings before a syntax error are as good as any.
	if errors.Is(err, gitrepo.ErrSyntax) {
		err = nil
	}
	var config gitrepo.Config
	for _, e := range all {
		allowed, err := t.allowsSetting(filepath.Dir(to), e, false)
		if hostfs.IsFailure(err) {
			return false, err
		}
		if allowed {
			config = append(config, e)
		}
	}
	if len(config) == 0 {
		return false, err
	}
	stat, err := t.host.Lstat(from)
	if err != nil {
		return false, err
	}
	err = t.inParent(to, func(dir *hostfs.Dir) error {
		return t.host.Do("create", to, func() error { return create(dir, filepath.Base(to), config.String(), stat) })
	})
	return err == nil, err
}

// create makes a new file that holds text, with the mode and owner of like. After an error it removes the file.
func create(dir *hostfs.Dir, name, text string, like unix.Stat_t) error {
	fd, err := unix.Openat(dir.FD(), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, like.Mode&0o666)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	_, writeErr := f.WriteString(text)
	chownErr := f.Chown(int(like.Uid), int(like.Gid))
	// An unprivileged user cannot give a file away, and git works as well with the user's own.
	if errors.Is(chownErr, unix.EPERM) {
		chownErr = nil
	}
	if err := errors.Join(writeErr, chownErr, f.Close()); err != nil {
		return errors.Join(err, unix.Unlinkat(dir.FD(), name, 0))
	}
	return nil
}
