package audit

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// serviceUID needs no account.
const serviceUID, serviceGID = 42420, 42421

func serviceDirectory(t *testing.T) string {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	dir := t.TempDir()
	check(t, os.Chown(dir, serviceUID, serviceGID))
	return dir
}

func canary(t *testing.T) (path string, verify func()) {
	path = filepath.Join(t.TempDir(), "canary")
	check(t, os.WriteFile(path, []byte("canary"), 0o600))
	return path, func() {
		t.Helper()
		var info syscall.Stat_t
		data, err := os.ReadFile(path)
		if err := errors.Join(err, syscall.Stat(path, &info)); err != nil || string(data) != "canary" ||
			int(info.Uid) != os.Geteuid() {
			t.Errorf("the canary has %q and the owner %d (%v)", data, info.Uid, err)
		}
	}
}

func TestRootKeepsTheDirectorysOwner(t *testing.T) {
	for dir, want := range map[string][2]uint32{serviceDirectory(t): {serviceUID, serviceGID},
		t.TempDir(): {0, uint32(os.Getegid())}} {
		fill(t, dir, 0, 6)
		entries, err := os.ReadDir(dir)
		if err != nil || len(entries) != 4 {
			t.Errorf("%v, %v", entries, err)
		}
		for _, entry := range entries {
			var info syscall.Stat_t
			if err := syscall.Stat(filepath.Join(dir, entry.Name()), &info); err != nil ||
				[2]uint32{info.Uid, info.Gid} != want {
				t.Errorf("%s belongs to %d:%d, want %v (%v)", entry.Name(), info.Uid, info.Gid, want, err)
			}
		}
	}
}

func TestPlantedFilesAreNotUsed(t *testing.T) {
	fifo := func(_, path string) error { return syscall.Mkfifo(path, 0o600) }
	for _, test := range []struct {
		name    string
		plant   func(target, path string) error
		problem string
	}{
		{FileName, os.Symlink, "symlink"},
		{keyFile, os.Symlink, "symlink"},
		{FileName, os.Link, "hard link"},
		{keyFile, fifo, "not a regular file"},
		{FileName, fifo, "not a regular file"},
		// Drafts are replaced.
		{keyFile + ".new", os.Symlink, ""},
		{FileName + ".new", os.Symlink, ""},
		{FileName + ".new", os.Link, ""},
	} {
		dir := serviceDirectory(t)
		target, verify := canary(t)
		check(t, test.plant(target, filepath.Join(dir, test.name)))
		log := rotating(dir, 0)
		var err error
		for range 6 {
			err = errors.Join(err, log.Append(Record{}))
		}
		if (err == nil) != (test.problem == "") || err != nil && !strings.Contains(err.Error(), test.problem) {
			t.Errorf("%s: want %q, got %v", test.name, test.problem, err)
		}
		check(t, log.Close())
		verify()
	}
}

func TestReadersFollowNoSymlink(t *testing.T) {
	dir := t.TempDir()
	fill(t, dir, 0, 4)
	path, elsewhere := rotatedFiles(t, dir)[0], filepath.Join(t.TempDir(), "moved")
	check(t, errors.Join(os.Rename(path, elsewhere), os.Symlink(elsewhere, path)))
	if _, err := Verify(dir); err == nil || !strings.Contains(err.Error(), "symlink") {
		t.Error(err)
	}
}

func TestUmaskDoesNotLockTheOwnerOut(t *testing.T) {
	top := t.TempDir()
	defer syscall.Umask(syscall.Umask(0o777))
	add(t, filepath.Join(top, "a/b"), "first")
	for name, want := range map[string]os.FileMode{
		"a": 0o700, "a/b": 0o700, "a/b/" + FileName: 0o600, "a/b/" + keyFile: 0o600,
	} {
		info, err := os.Stat(filepath.Join(top, name))
		check(t, err)
		if got := info.Mode().Perm(); got != want {
			t.Errorf("%s has mode %v, want %v", name, got, want)
		}
	}
}
