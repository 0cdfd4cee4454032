package test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// testUID needs no account.
const testUID = 42420

// patience bounds every wait. It is long because the VM lane is emulated; CORDON_TEST_PATIENCE=10s makes a failure quick.
var patience = func() time.Duration {
	given, _ := time.ParseDuration(os.Getenv("CORDON_TEST_PATIENCE"))
	return cmp.Or(given, 2*time.Minute)
}()

// A caller is somebody who runs cordon.
type caller struct {
	name     string
	uid, gid int
	// delegated is a cgroup v2 directory. Each cordon starts alone in a group of the caller's beneath it.
	delegated string
}

func self() caller { return caller{name: "self", uid: os.Geteuid(), gid: os.Getegid()} }

func ordinaryUser() caller {
	if os.Geteuid() != 0 {
		return self()
	}
	return caller{name: "user", uid: testUID, gid: testUID}
}

func callers() []caller {
	if os.Geteuid() != 0 {
		return []caller{self()}
	}
	all := []caller{{name: "root"}, ordinaryUser()}
	if dir := os.Getenv("CORDON_TEST_CGROUP"); dir != "" {
		all = append(all, caller{"delegated", testUID, testUID, dir})
	}
	return all
}

func forEachCaller(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Helper()
	t.Parallel()
	for _, c := range callers() {
		t.Run(c.name, func(t *testing.T) { test(t, newFixture(t, c)) })
	}
}

func rootFixture(t *testing.T) *fixture {
	t.Helper()
	need(t, os.Geteuid() == 0, "root")
	return newFixture(t, callers()[0])
}

// A fixture is a caller with a temporary home, workspace and state. Nothing else is in a command's reach.
type fixture struct {
	caller
	t testing.TB
	// dir holds the others. Whatever else is put in it lies outside the whitelist.
	dir, workspace, home, state string
	env                         []string
}

func newFixture(t testing.TB, c caller) *fixture {
	t.Helper()
	return newFixtureIn(t, "/tmp", c)
}

func newFixtureIn(t testing.TB, parent string, c caller) *fixture {
	t.Helper()
	// Not t.TempDir: another user could not enter it, and its length would not fit a socket's name.
	dir, err := os.MkdirTemp(parent, "cordon-test-")
	check(t, err)
	t.Cleanup(func() {
		// Go's module cache, for one, is read-only.
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = os.Chmod(path, 0o700)
			}
			return nil
		})
		check(t, os.RemoveAll(dir))
	})
	check(t, os.Chown(dir, c.uid, c.gid))
	f := &fixture{caller: c, t: t, dir: dir, state: filepath.Join(dir, "state")}
	f.workspace, f.home = f.mkdir("ws"), f.mkdir("home")
	f.env = []string{"HOME=" + f.home, "CORDON_STATE_DIR=" + f.state, "PATH=" + binDir + ":/usr/bin:/bin:/usr/sbin:/sbin", "LANG=C"}
	// Under emulation a second sandbox would double each test's time.
	if os.Getenv("CORDON_TEST_CGROUP") != "" {
		f.withoutSpares()
	}
	return f
}

func (f *fixture) path(rel string) string { return filepath.Join(f.dir, rel) }

func (f *fixture) mkdir(rel string) string {
	f.t.Helper()
	path := f.path(rel)
	if _, err := os.Stat(path); err != nil {
		f.mkdir(filepath.Dir(rel))
		check(f.t, errors.Join(os.Mkdir(path, 0o755), os.Chown(path, f.uid, f.gid)))
	}
	return path
}

func (f *fixture) write(rel, text string) string {
	f.t.Helper()
	f.mkdir(filepath.Dir(rel))
	path := f.path(rel)
	check(f.t, errors.Join(os.WriteFile(path, []byte(text), 0o644), os.Chown(path, f.uid, f.gid)))
	return path
}

func (f *fixture) read(rel string) string {
	f.t.Helper()
	data, err := os.ReadFile(f.path(rel))
	check(f.t, err)
	return string(data)
}

func (f *fixture) exists(rel string) bool {
	_, err := os.Lstat(f.path(rel))
	return err == nil
}

// withoutSpares is for a test that counts a server's processes or descriptors.
func (f *fixture) withoutSpares() *fixture {
	f.env = append(f.env, "CORDON_SERVER_SPARE_SANDBOXES=0")
	return f
}

// configure writes the caller's own configuration file.
func (f *fixture) configure(text string) { f.write("home/.config/cordon/config.yaml", text) }

// plain returns a command that runs as the caller in the workspace, with no sandbox.
func (f *fixture) plain(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	f.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = f.workspace, f.env, &syscall.SysProcAttr{}
	if f.uid != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(f.uid), Gid: uint32(f.gid)}
	}
	return cmd
}

func (f *fixture) command(args ...string) *exec.Cmd {
	cmd := f.plain(filepath.Join(binDir, "cordon"), args...)
	if f.delegated != "" {
		group, err := os.Open(f.delegate())
		check(f.t, err)
		f.t.Cleanup(func() { group.Close() })
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(group.Fd())
	}
	return cmd
}

// delegate makes a cgroup for the caller, as systemd does for a unit with Delegate=yes.
func (f *fixture) delegate() string {
	dir, err := os.MkdirTemp(f.delegated, "unit-")
	check(f.t, err)
	for _, name := range []string{".", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"} {
		check(f.t, os.Chown(filepath.Join(dir, name), f.uid, f.gid))
	}
	f.t.Cleanup(func() {
		// This fails if cordon left a group or a process in it.
		eventually(f.t, "the removal of "+dir, func() bool { return os.Remove(dir) == nil })
	})
	return dir
}

// An outcome is how a process ended.
type outcome struct {
	stdout, stderr string
	status         int
}

func (f *fixture) finish(cmd *exec.Cmd) outcome {
	f.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		f.t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (f *fixture) cordon(args ...string) outcome {
	f.t.Helper()
	return f.finish(f.command(args...))
}

func (f *fixture) cordonWithInput(input string, args ...string) outcome {
	f.t.Helper()
	cmd := f.command(args...)
	cmd.Stdin = strings.NewReader(input)
	return f.finish(cmd)
}

// want checks the exit status, and that standard output or error has each of the texts.
func (o outcome) want(t testing.TB, status int, texts ...string) outcome {
	t.Helper()
	ok := o.status == status && !strings.Contains(o.stderr, "goroutine ")
	for _, text := range texts {
		ok = ok && strings.Contains(o.stdout+o.stderr, text)
	}
	if !ok {
		t.Errorf("want status %d with %q, got status %d\nstdout: %.2000s\nstderr: %.2000s", status, texts, o.status, o.stdout, o.stderr)
	}
	return o
}

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %.2000q", err, text)
	}
	return value
}

// result is "cordon run --json".
func (f *fixture) result(args ...string) supervisor.Result {
	f.t.Helper()
	o := f.cordon(append([]string{"run", "--json"}, args...)...)
	if o.stdout == "" {
		f.t.Fatalf("no result; status %d: %s", o.status, o.stderr)
	}
	return decode[supervisor.Result](f.t, o.stdout)
}

var isolations sync.Map

// isolation says which layers this host gives the caller.
func (f *fixture) isolation() sandbox.Isolation {
	f.t.Helper()
	known, _ := isolations.Load(f.caller)
	if isolation, ok := known.(sandbox.Isolation); ok {
		return isolation
	}
	result := newFixture(f.t, f.caller).result("--", "true")
	if result.Isolation == nil {
		f.t.Fatalf("no sandbox: %v", result.Error)
	}
	isolations.Store(f.caller, *result.Isolation)
	return *result.Isolation
}

func (f *fixture) hasCgroups() bool { return f.isolation().Cgroup != sandbox.NoCgroup }

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// An attempt is one operation of the probe, with how it must end inside the sandbox and outside.
type attempt struct{ operation, inside, outside string }

const (
	// notRefused is any answer of the kernel's but EPERM, which is the filter's.
	notRefused = "anything but EPERM"
	// untried is for an attempt whose control is the row beside it.
	untried = ""
)

func probeArgs(attempts []attempt) []string {
	var operations []string
	for _, a := range attempts {
		operations = append(operations, a.operation)
	}
	return strings.Fields(strings.Join(operations, " , "))
}

// confined returns the arguments that run the probe in a sandbox.
func confined(flags []string, args ...string) []string {
	return append(append(append([]string{"run", "--ro", binDir}, flags...), "--", "probe"), args...)
}

// try makes the attempts in a sandbox, and then with none as the control.
func (f *fixture) try(attempts []attempt, flags ...string) {
	f.t.Helper()
	f.compare("inside", f.cordon(confined(flags, probeArgs(attempts)...)...), attempts)
	f.control(attempts)
}

func (f *fixture) control(attempts []attempt) {
	f.t.Helper()
	var controls []attempt
	for _, a := range attempts {
		if a.outside != untried {
			controls = append(controls, attempt{operation: a.operation, inside: a.outside})
		}
	}
	f.compare("outside", f.finish(f.plain(filepath.Join(binDir, "probe"), probeArgs(controls)...)), controls)
}

func (f *fixture) compare(where string, o outcome, attempts []attempt) {
	f.t.Helper()
	lines := strings.FieldsFunc(o.stdout, func(r rune) bool { return r == '\n' })
	if o.status != 0 || len(lines) != len(attempts) {
		f.t.Fatalf("%s: status %d with %d answers of %d\n%s%s", where, o.status, len(lines), len(attempts), o.stdout, o.stderr)
	}
	for i, a := range attempts {
		if lines[i] != a.inside && (a.inside != notRefused || lines[i] == "EPERM" || !strings.HasPrefix(lines[i], "E")) {
			f.t.Errorf("%s: %s gave %s, want %s", where, a.operation, lines[i], a.inside)
		}
	}
}

// inMountNamespace runs cordon after a set-up script, in a mount namespace that ends with it. It needs root.
func (f *fixture) inMountNamespace(setup string, argv ...string) outcome {
	f.t.Helper()
	become := []string{"setpriv", "--clear-groups", "--reuid", strconv.Itoa(f.uid), "--regid", strconv.Itoa(f.gid)}
	cmd := f.plain("sh", append(append([]string{"-ec", setup + `; cd "$PWD"; exec "$@"`, "sh"}, become...), argv...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return f.finish(cmd)
}
