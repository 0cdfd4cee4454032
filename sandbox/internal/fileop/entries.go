package fileop

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// maxDescribed bounds the entries of a ListDir.
const maxDescribed = 50_000

// An Entry describes a file. It follows no symlink.
type Entry struct {
	Path     string
	Size     int64
	Mode     fs.FileMode
	UID, GID int
	Modified time.Time
	// Target is the absolute path that a symlink leads to, or its text if it leads nowhere.
	// IsDir is true also for a symlink to a directory.
	Target string
	IsDir  bool
}

func describe(path string) (Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return Entry{}, err
	}
	// JSON has no form for a later year, which touch can give a file.
	const latest = 253402300799
	modified := time.Unix(min(max(info.ModTime().Unix(), 0), latest), int64(info.ModTime().Nanosecond())).UTC()
	e := Entry{Path: path, Size: info.Size(), Mode: info.Mode(), Modified: modified, IsDir: info.IsDir()}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		e.UID, e.GID = int(stat.Uid), int(stat.Gid)
	}
	if info.Mode().Type() == fs.ModeSymlink {
		// A symlink that dangles leads to no directory.
		target, statErr := os.Stat(path)
		e.IsDir = statErr == nil && target.IsDir()
		if statErr == nil {
			e.Target, err = filepath.EvalSymlinks(path)
		}
		// A symlink of /proc can lead to something that has no path, such as a pipe.
		if e.Target == "" {
			e.Target, err = os.Readlink(path)
		}
	}
	return e, err
}

func (r *Response) stat(path string) error {
	e, err := describe(path)
	r.Entries = []Entry{e}
	return err
}

// listDir describes what lies up to depth levels beneath dir, sorted by name, each directory before its contents. A
// listing that would be too long fails, since its reader has no way to learn of a cut.
func (r *Response) listDir(dir string, depth int) error {
	names, err := readSome(dir, maxDescribed+1)
	if err != nil {
		return err
	}
	slices.SortFunc(names, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	for _, name := range names {
		if len(r.Entries) == maxDescribed {
			return fmt.Errorf("it has more than %d entries; list fewer levels, or use a command", maxDescribed)
		}
		e, err := describe(filepath.Join(dir, name.Name()))
		if err == nil {
			r.Entries = append(r.Entries, e)
			if depth > 1 && e.Mode.IsDir() {
				err = r.listDir(e.Path, depth-1)
			}
		}
		// What has just gone is left out, and so are the contents of a subdirectory that commands may not read.
		if err != nil && !isMissing(err) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}

// makeDir makes a directory with its parents. It fails with EEXIST if the directory is there, and with ENOTDIR if
// another file is.
func (r *Response) makeDir(path string) error {
	if e, err := describe(path); err == nil && e.IsDir {
		return syscall.EEXIST
	}
	if err := os.MkdirAll(path, 0o777); err != nil {
		return err
	}
	return r.stat(path)
}

// move renames a file, and makes the new name's parent directories.
func (r *Response) move(from, to string) error {
	if _, err := os.Lstat(from); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	err := syscall.Rename(from, to)
	if errors.Is(err, syscall.EXDEV) {
		// /tmp is a filesystem of its own, and mv knows how to copy a tree with all its attributes.
		said, mvErr := exec.Command("/bin/mv", "-fT", "--", from, to).CombinedOutput()
		err = mvErr
		if mvErr != nil {
			err = fmt.Errorf("moving it to another filesystem: %w: %.1000s", mvErr, bytes.TrimSpace(said))
		}
	}
	if err != nil {
		return err
	}
	return r.stat(to)
}
