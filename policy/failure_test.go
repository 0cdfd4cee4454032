package policy

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// withoutDescriptors runs f while every open(2) of the process fails with EMFILE.
func withoutDescriptors(t *testing.T, f func()) {
	t.Helper()
	var limit syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	defer func() { check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()
	f()
}

// withMode runs f while dir has mode, which must be the same for the owner and for others. Root ignores modes, so
// for root f runs on a thread with the file system uid of nobody.
func (s site) withMode(dir string, mode fs.FileMode, f func()) {
	s.t.Helper()
	check(s.t, errors.Join(os.Chmod(filepath.Dir(s.dir), 0o755), os.Chmod(s.dir, 0o755), os.Chmod(dir, mode)))
	defer func() { check(s.t, os.Chmod(dir, 0o755)) }()
	if os.Geteuid() == 0 {
		const nobody = 65534
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		check(s.t, unix.Setfsuid(nobody))
		defer func() { check(s.t, unix.Setfsuid(0)) }()
	}
	f()
}

// bareConfig loads config with none of the profile's mounts, so that only the test's paths are looked up.
func (s site) bareConfig(filesystem, rest string, opts Options) *Config {
	s.t.Helper()
	opts.ConfigFile = s.write("named.yaml", "filesystem: {system: [], toolchains: [], "+filesystem+"}\n"+rest)
	opts.Environ = append([]string{"HOME=" + s.dir + "/home"}, opts.Environ...)
	c, err := LoadConfig(opts)
	check(s.t, err)
	return c
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestUnreadableConfigIsNotSkipped(t *testing.T) {
	s := newSite(t)
	s.write("home/.config/cordon/config.yaml", "profile: strict")
	load := func() error {
		_, err := LoadConfig(Options{Environ: []string{"HOME=" + s.dir + "/home"}})
		return err
	}
	withoutDescriptors(t, func() { wantError(t, load(), "too many open files") })
	s.withMode(s.dir+"/home/.config", 0, func() { wantError(t, load(), "permission denied") })
	check(t, load())
}

func TestReadOnlyPatternIsNotDroppedWithoutDescriptors(t *testing.T) {
	s := newSite(t)
	vendor := s.mkdir("ws/a/vendor")
	c := s.bareConfig("read_only: ["+s.dir+"/ws/*/vendor]", "", Options{})
	withoutDescriptors(t, func() {
		_, err := resolve(c)
		wantError(t, err, "too many open files")
	})
	if p, err := resolve(c); err != nil || p.CanWrite(vendor) {
		t.Errorf("with descriptors, the match is not read-only (%v)", err)
	}
}

func TestBlockedProgramIsNotDroppedWhenItsDirectoryCannotBeListed(t *testing.T) {
	s := newSite(t)
	tool := s.write("bin/tool", "")
	check(t, os.Link(tool, tool+"5.1"))
	c := s.bareConfig("read_only: ["+s.dir+"/bin]", "commands: {blocked: ["+tool+"]}", Options{})
	load := func() error {
		_, err := resolve(c)
		return err
	}
	withoutDescriptors(t, func() { wantError(t, load(), "too many open files") })
	s.withMode(s.dir+"/bin", 0o111, func() { wantError(t, load(), "permission denied") })
	if p, err := resolve(c); err != nil || !slices.Equal(p.BlockedFiles, []string{tool, tool + "5.1"}) {
		t.Errorf("the program and its hard link are not both blocked (%v)", err)
	}
}

// A command can take the permissions from a directory of the workspace, and a later command can restore them.
func TestClosedDirectoryInTheWorkspaceHidesNothingFromTheChecks(t *testing.T) {
	s := newSite(t)
	closed := s.mkdir("ws/closed")
	s.mkdir("ws/closed/vendor")
	s.mkdir("ws/closed/state")
	for name, c := range map[string]*Config{
		"a read-only path":    s.bareConfig("read_only: ["+closed+"/vendor]", "", Options{}),
		"a read-only pattern": s.bareConfig("read_only: ["+closed+"/v*]", "", Options{}),
		"the state directory": s.bareConfig("", "state_dir: "+closed+"/state", Options{}),
	} {
		s.withMode(closed, 0, func() {
			if _, err := resolve(c); !errors.Is(err, fs.ErrPermission) {
				t.Errorf("%s: got %v", name, err)
			}
		})
		s.withMode(closed, 0o555, func() {
			if _, err := resolve(c); err != nil {
				t.Errorf("%s, in a directory that can be searched: %v", name, err)
			}
		})
	}
}

func TestClosedDirectoryElsewhereIsAWarning(t *testing.T) {
	s := newSite(t)
	data := s.mkdir("closed/data")
	c := s.bareConfig("read_only: ["+data+"]", "", Options{})
	s.withMode(s.dir+"/closed", 0, func() {
		p, err := resolve(c)
		check(t, err)
		if p.isMounted(data) || len(p.Warnings) != 1 || !strings.Contains(p.Warnings[0], "permission denied") {
			t.Errorf("mounts %v, warnings %q", p.Mounts, p.Warnings)
		}
	})
}

func TestSymlinkedWorkspaceIsRefusedWhenFormerWorkspacesAreUnknown(t *testing.T) {
	s := newSite(t)
	check(t, os.Symlink(s.mkdir("target"), s.dir+"/ws/symlink"))
	homes := s.mkdir("home/.local/state/cordon/homes")
	c := s.bareConfig("", "", Options{Workspace: s.dir + "/ws/symlink"})
	s.withMode(homes, 0, func() {
		_, err := resolve(c)
		wantError(t, err, "permission denied")
	})
	_, err := resolve(c)
	check(t, err)
}

func TestSymlinkLoopOnPathDoesNotStopLoading(t *testing.T) {
	s := newSite(t)
	check(t, os.Symlink("tool", s.mkdir("ws/bin")+"/tool"))
	_, err := s.load("commands: {blocked: [tool]}", Options{Env: []string{"PATH=" + s.dir + "/ws/bin"}})
	check(t, err)
}
