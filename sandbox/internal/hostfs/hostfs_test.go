package hostfs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// tree returns a directory with a file, a FIFO, a subdirectory and two symlinks.
func tree(t *testing.T) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	err = errors.Join(err, os.WriteFile(dir+"/file", []byte("text"), 0o600), unix.Mkfifo(dir+"/fifo", 0o600),
		os.Mkdir(dir+"/sub", 0o700), os.Symlink("sub/..", dir+"/up"), os.Symlink("loop", dir+"/loop"))
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestAbsentPaths(t *testing.T) {
	dir := tree(t)
	tooLong := []string{strings.Repeat("n", 300), strings.Repeat("n/", unix.PathMax)}
	for _, name := range append(tooLong, "none", "file/x", "up/file", "a\x00b") {
		_, statErr := FS{}.Lstat(dir + "/" + name)
		_, readErr := FS{}.ReadFile(dir+"/"+name, 10)
		_, listErr := FS{}.List(dir+"/"+name, 10)
		for _, err := range []error{statErr, readErr, listErr} {
			if !IsAbsent(err) || IsFailure(err) || !strings.Contains(err.Error(), dir) {
				t.Errorf("%.20q: %.200v", name, err)
			}
		}
	}
}

func TestAFailureIsNeverAnAnswer(t *testing.T) {
	dir := tree(t)
	for _, errno := range []unix.Errno{unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.EIO, unix.ESTALE, unix.EPERM} {
		host := FS{Fault: func(string, string) error { return errno }}
		_, statErr := host.Lstat(dir)
		_, readErr := host.ReadFile(dir+"/file", 10)
		_, listErr := host.List(dir, 10)
		_, _, resolveErr := host.Resolve(dir)
		for _, err := range []error{statErr, readErr, listErr, resolveErr, host.CanList(dir)} {
			if !IsFailure(err) || IsAbsent(err) || IsDenied(err) {
				t.Errorf("%v: %v", errno, err)
			}
		}
	}
}

func TestReadFile(t *testing.T) {
	dir := tree(t)
	if data, err := (FS{}).ReadFile(dir+"/file", 4); string(data) != "text" || err != nil {
		t.Errorf("%q, %v", data, err)
	}
	for name, want := range map[string]error{"file": ErrTooLarge, "fifo": ErrNotRegular, "up": ErrNotRegular} {
		if _, err := (FS{}).ReadFile(dir+"/"+name, 3); !errors.Is(err, want) || IsFailure(err) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestListSaysWhetherItIsComplete(t *testing.T) {
	dir := tree(t)
	for limit, want := range map[int]bool{4: false, 6: true} {
		listing, err := FS{}.List(dir, limit)
		if err != nil || listing.Complete != want || len(listing.Entries) != min(limit, 5) {
			t.Errorf("%d: %+v, %v", limit, listing, err)
		}
	}
}

func TestResolve(t *testing.T) {
	dir := tree(t)
	target, symlinks, err := FS{}.Resolve(dir + "/up/none/x")
	if target != dir+"/none/x" || !slices.Equal(symlinks, []string{dir + "/up"}) || err != nil {
		t.Errorf("%s, %q, %v", target, symlinks, err)
	}
	if _, symlinks, err := (FS{}).Resolve(dir + "/loop"); len(symlinks) != maxSymlinks || err != nil {
		t.Errorf("a loop: %d symlinks, %v", len(symlinks), err)
	}
}
