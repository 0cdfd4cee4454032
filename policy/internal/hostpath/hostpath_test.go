package hostpath

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

// newTree returns a directory that holds a/b/file, and the symlinks up -> a/b/.., abs -> DIR/up/b and loop -> loop.
func newTree(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	err := errors.Join(os.MkdirAll(dir+"/a/b", 0o755), os.WriteFile(dir+"/a/b/file", nil, 0o644),
		os.Symlink("a/b/..", dir+"/up"), os.Symlink(dir+"/up/b", dir+"/abs"), os.Symlink("loop", dir+"/loop"))
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestResolve(t *testing.T) {
	dir := newTree(t)
	up, abs := Symlink{dir + "/up", dir + "/a"}, Symlink{dir + "/abs", dir + "/a/b"}
	for path, want := range map[string]Resolved{
		"/a/./b//file":  {Path: dir + "/a/b/file", Exists: true},
		"/abs/..":       {Path: dir + "/a", Exists: true, Symlinks: []Symlink{up, abs}},
		"/up/missing/x": {Path: dir + "/a/missing/x", Symlinks: []Symlink{up}},
		"/a/b/file/x":   {Path: dir + "/a/b/file/x"},
	} {
		got, err := Resolve(dir + path)
		if err != nil || got.Path != want.Path || got.Exists != want.Exists || !slices.Equal(got.Symlinks, want.Symlinks) {
			t.Errorf("%s: got %+v (%v), want %+v", path, got, err, want)
		}
	}
	if _, err := Resolve(dir + "/loop"); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("a loop: %v", err)
	}
}

func TestOnlyAnAnswerOfTheKernelMeansMissing(t *testing.T) {
	for errno, want := range map[syscall.Errno]bool{
		syscall.ENOENT: true, syscall.ENOTDIR: true, syscall.ELOOP: true,
		syscall.EACCES: false, syscall.EMFILE: false, syscall.ENFILE: false, syscall.ENOMEM: false, syscall.EIO: false,
	} {
		if IsMissing(&os.PathError{Err: errno}) != want {
			t.Errorf("%v: want %v", errno, want)
		}
	}
}

func TestGlobAgreesWithFilepath(t *testing.T) {
	dir := newTree(t)
	for _, pattern := range []string{
		dir + "/*", dir + "/*/b", dir + "/*/*/f*", dir + "/a//b/*", dir + "/*/", dir + "/no/*", dir + "/a/b/file/*",
		dir + "/a/../u*", dir + "/loop/*", "/us*",
	} {
		want, _ := filepath.Glob(pattern)
		if got, _, err := Glob(pattern); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q (%v), want %q", pattern, got, err, want)
		}
	}
	if _, _, err := Glob(dir + "/[*"); err == nil {
		t.Error("a bad pattern is accepted")
	}
}

func TestWithinComparesComponents(t *testing.T) {
	if Within("/work", "/wo") || !Within("/wo/rk", "/x", "/wo") || !Within("/wo", "/wo") || !Within("/wo", "/") {
		t.Error("Within is wrong for /work, /wo/rk or /wo")
	}
}

func TestAdaptRedirectsWritesToThePrivateHome(t *testing.T) {
	const private = "/h/.local/state/sandbox"
	always := func(string) bool { return true }
	toolchains := Toolchains{
		Home: "/h", MayExtendPath: true, Reaches: always, IsMounted: always,
		IsReadOnly: func(dir string) bool { return Within(dir, "/h/go") },
	}
	env := map[string]string{"PATH": "/bin:/h/go/bin", "GOPROXY": "p.test,direct"}
	toolchains.Adapt(env)
	want := map[string]string{
		"PATH": "/bin:" + private + "/go/bin:/h/go/bin", "GOBIN": private + "/go/bin", "GOMODCACHE": private + "/go/mod",
		"GOPROXY": "p.test|file:///h/go/pkg/mod/cache/download,p.test,direct",
	}
	if !maps.Equal(env, want) {
		t.Errorf("got %v, want %v", env, want)
	}

	toolchains.MayExtendPath, toolchains.Reaches = false, func(string) bool { return false }
	env = map[string]string{"PATH": "/h/go/bin"}
	toolchains.Adapt(env)
	if len(env) != 1 || env["PATH"] != "/h/go/bin" {
		t.Errorf("offline and with programs allowed by name: %v", env)
	}
}
