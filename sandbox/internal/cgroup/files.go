package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// open opens a cgroup's file without os.Open, which would register it with Go's poller.
func open(dir, file string, flags int) (*os.File, error) {
	path := filepath.Join(dir, file)
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// A setting is a number for one of a cgroup's files.
type setting struct {
	file  string
	value int64
}

// createJob creates a job's cgroup and writes its settings, in order. containerd/cgroups takes twice as long,
// because it looks up each directory first and registers each file with Go's poller.
func createJob(dir string, settings []setting) error {
	err := os.Mkdir(dir, 0o755)
	// On v1, controllers can share a hierarchy, and the sandbox may have no cgroup in one yet.
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(dir, 0o755)
	}
	if err != nil {
		return err
	}
	for _, s := range settings {
		if err := write(dir, s.file, strconv.FormatInt(s.value, 10)); err != nil {
			return err
		}
	}
	return makeReadable(dir)
}

// readPids lists the processes in a cgroup.
func readPids(dir string) ([]int, error) {
	words, err := readWords(filepath.Join(dir, "cgroup.procs"))
	if err != nil {
		return nil, err
	}
	pids := make([]int, len(words))
	for i, word := range words {
		pids[i], err = strconv.Atoi(word)
		if err != nil {
			return nil, err
		}
	}
	return pids, nil
}

func readWords(path string) ([]string, error) {
	data, err := os.ReadFile(path)
	return strings.Fields(string(data)), err
}

func write(dir, file, value string) error {
	f, err := open(dir, file, unix.O_WRONLY)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func exists(dir, file string) (bool, error) {
	_, err := os.Stat(filepath.Join(dir, file))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// removeFromEach removes the cgroup sub from each of dirs.
func removeFromEach(dirs []string, sub string) (err error) {
	for _, dir := range dirs {
		err = errors.Join(err, removeAll(filepath.Join(dir, sub)))
	}
	return err
}

// removeAll removes a cgroup and those beneath it. It tries rmdir first, and that nearly always succeeds.
// Delete in containerd/cgroups lists each directory first, which adds a third to cordon's CPU time for a call.
func removeAll(dir string) error {
	// rmdir may fail with EBUSY for a moment after the last process has exited.
	const attempts, pause = 50, 2 * time.Millisecond
	err := unix.Rmdir(dir)
	for i := 0; i < attempts && errors.Is(err, unix.EBUSY); i++ {
		children, listErr := subgroups(dir)
		if listErr != nil {
			return listErr
		}
		if err := removeFromEach(children, ""); err != nil {
			return err
		}
		if len(children) == 0 {
			time.Sleep(pause)
		}
		err = unix.Rmdir(dir)
	}
	if err == nil || errors.Is(err, unix.ENOENT) {
		return nil
	}
	// On a read-only mount, rmdir fails with EROFS even for a name that does not exist.
	if _, statErr := os.Lstat(dir); errors.Is(statErr, fs.ErrNotExist) {
		return nil
	}
	return &fs.PathError{Op: "remove cgroup", Path: dir, Err: err}
}

// subgroups returns the directories of dir's children. A cgroup that has been removed has none.
func subgroups(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var dirs []string
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(dir, entry.Name()))
		}
	}
	return dirs, nil
}
