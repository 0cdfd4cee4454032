package stage

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/overlay"
)

const rerunVariable = "CORDON_TEST_RERUN"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rerun runs tests in a copy of this program, which any user can execute.
func rerun(t *testing.T, attr *syscall.SysProcAttr, args ...string) {
	t.Helper()
	dir, err := os.MkdirTemp("", "rerun")
	check(t, err)
	defer os.RemoveAll(dir)
	self, err := os.ReadFile("/proc/self/exe")
	check(t, errors.Join(err, os.WriteFile(dir+"/test", self, 0o755), os.Chmod(dir, 0o777),
		os.CopyFS(dir+"/testdata", os.DirFS("testdata"))))
	command := exec.CommandContext(t.Context(), dir+"/test", append(args, "-test.v")...)
	command.Dir, command.SysProcAttr = dir, attr
	command.Env = []string{"TMPDIR=" + dir, "HOME=" + dir, "PATH=" + os.Getenv("PATH"), rerunVariable + "=1",
		seedsVariable + "=" + os.Getenv(seedsVariable)}
	if out, err := command.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		lines := slices.DeleteFunc(strings.Split(string(out), "\n"), func(l string) bool { return strings.Contains(l, "--- PASS") || strings.HasPrefix(l, "=== ") })
		t.Errorf("%v\n%s", err, strings.Join(lines, "\n"))
	}
}

func TestAllAsAnUnprivilegedUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests are this one")
	}
	t.Parallel()
	rerun(t, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 42420, Gid: 42420}})
}

// A bench is a workspace with a staged set, whose overlay is mounted on demand.
type bench struct {
	testing.TB
	dir, work string
	store     Store
	set       *Set
	overlay   *overlay.Overlay
	mount     *os.File
}

// tempDir is removed whatever modes a test leaves in it.
func tempDir(t testing.TB) string {
	dir := t.TempDir()
	t.Cleanup(func() {
		var a access
		defer a.close()
		parent, err := a.openPath(filepath.Dir(dir))
		check(t, err)
		defer parent.close()
		check(t, parent.removeAll(filepath.Base(dir)))
	})
	return dir
}

// newBench runs a script in the workspace, and then begins the stage.
func newBench(t testing.TB, script string) *bench {
	t.Helper()
	b := benchIn(t, tempDir(t))
	b.host(script)
	b.begin()
	return b
}

func benchIn(t testing.TB, dir string) *bench {
	b := &bench{TB: t, dir: dir, work: dir + "/work", store: Store{dir + "/state"}}
	check(t, os.MkdirAll(b.work, 0o755))
	t.Cleanup(b.close)
	return b
}

func (b *bench) begin() {
	b.Helper()
	b.close()
	var err error
	b.set, err = b.store.Create(Origin{"id", "name", "default", b.work, "workspace"}, time.Hour)
	check(b, err)
	_, err = b.set.Layer(b.work)
	check(b, err)
}

func (b *bench) close() {
	b.unmount()
	if b.set != nil {
		b.set.Close()
	}
}

// reopen is what a new process would do.
func (b *bench) reopen() {
	b.Helper()
	b.close()
	set, err := b.store.Open(b.set.id)
	check(b, err)
	b.set = set
}

// view returns a path of the mounted overlay, which child processes can use too.
func (b *bench) view() string {
	b.Helper()
	if b.overlay == nil {
		layer, err := b.set.Layer(b.work)
		check(b, err)
		var stat unix.Stat_t
		check(b, unix.Stat(b.work, &stat))
		b.overlay, err = overlay.Mount(overlay.Lower{Path: b.work, Dev: stat.Dev, Ino: stat.Ino}, layer)
		check(b, err)
		b.mount, err = b.overlay.DetachedMount(".")
		check(b, err)
	}
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), b.mount.Fd())
}

func (b *bench) unmount() {
	if b.overlay != nil {
		b.mount.Close()
		check(b, b.overlay.Close())
		b.overlay = nil
	}
}

func (b *bench) upper() string { return filepath.Join(b.set.layers[0].path, overlay.UpperDir) }

func (b *bench) shell(dir, script string) string {
	b.Helper()
	command := exec.Command("sh", "-ec", "umask 022; "+script)
	command.Dir, command.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + b.dir,
		"GIT_CEILING_DIRECTORIES=" + b.dir, "OUTSIDE=" + b.dir + "/outside"}
	out, err := command.CombinedOutput()
	if err != nil {
		b.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func (b *bench) host(script string) string {
	b.Helper()
	return b.shell(b.work, script)
}

// run is a command in the stage, with the look at the changes that follows each.
func (b *bench) run(script string) Report {
	b.Helper()
	b.shell(b.view(), script)
	return b.changes(Rules{})
}

func (b *bench) changes(rules Rules) Report {
	b.Helper()
	report, err := b.set.Changes(rules)
	check(b, err)
	return report
}

func (b *bench) tryApply(rules Rules, names ...string) (Result, error) {
	b.unmount()
	var paths []string
	for _, name := range names {
		paths = append(paths, filepath.Join(b.work, name))
	}
	return b.set.Apply(rules, paths...)
}

func (b *bench) apply(names ...string) Result {
	b.Helper()
	result, err := b.tryApply(Rules{}, names...)
	check(b, err)
	return result
}

func (b *bench) short(path string) string { return strings.TrimPrefix(path, b.work+"/") }

func (b *bench) describe(r Report) string {
	var parts []string
	for _, c := range r.Changes {
		parts = append(parts, string(c.Kind)+" "+b.short(c.Path))
	}
	for _, o := range r.LeftOut {
		parts = append(parts, "without "+b.short(o.Path))
	}
	return strings.Join(parts, ", ")
}

func (b *bench) equal(got, want string) {
	b.Helper()
	if got != want {
		b.Errorf("got  %q\nwant %q", got, want)
	}
}

// A picture maps each path of a tree to its mode, owner and content.
type picture map[string]string

func snapshot(t testing.TB, path string, mtimes bool) picture {
	t.Helper()
	var a access
	defer a.close()
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	check(t, err)
	defer unix.Close(fd)
	p := picture{}
	var visit func(d *dir, name, path string)
	visit = func(d *dir, name, path string) {
		s, err := d.stat(name)
		check(t, err)
		p[path] = fmt.Sprintf("%o %d:%d ", s.Mode, s.uid, s.gid)
		switch s.kind() {
		case unix.S_IFREG:
			data, err := d.readFile(name, 1<<24)
			check(t, err)
			if p[path] += string(data); mtimes {
				p[path] += fmt.Sprint(s.Mtime)
			}
		case unix.S_IFLNK:
			target, err := d.readlink(name)
			check(t, err)
			p[path] += target
		case unix.S_IFDIR:
			sub, err := d.sub(name)
			check(t, err)
			defer sub.close()
			names, err := sub.names()
			check(t, err)
			for _, name := range names {
				visit(sub, name, join(path, name))
			}
		}
	}
	visit(&dir{fd, &a}, ".", ".")
	return p
}

func (p picture) mustEqual(t testing.TB, what string, want picture) {
	t.Helper()
	if maps.Equal(p, want) {
		return
	}
	both := maps.Clone(p)
	maps.Copy(both, want)
	for _, path := range slices.Sorted(maps.Keys(both)) {
		if p[path] != want[path] {
			t.Errorf("%s: %q is %.80q, want %.80q", what, path, p[path], want[path])
		}
	}
	t.FailNow()
}
