package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// A Fixture is a caller with a temporary home, workspace and state. Nothing else is in a command's reach.
type Fixture struct {
	Caller
	T testing.TB
	// Dir contains the other three directories. Anything else in Dir is outside the sandbox's allowlist.
	Dir, Workspace, Home, State string
	Env                         []string
}

// NewFixture returns a fixture under /tmp, which is removed when the test ends.
func NewFixture(t testing.TB, c Caller) *Fixture {
	t.Helper()
	return NewFixtureIn(t, "/tmp", c)
}

// NewFixtureIn is NewFixture under another directory.
func NewFixtureIn(t testing.TB, parent string, c Caller) *Fixture {
	t.Helper()
	// t.TempDir would not do: another user could not enter it, and its path is too long for a Unix socket.
	dir, err := os.MkdirTemp(parent, "cordon-test-")
	Check(t, err)
	t.Cleanup(func() {
		// Some directories, such as Go's module cache, are read-only. RemoveAll reports any that stay so.
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = os.Chmod(path, 0o700)
			}
			return nil
		})
		Check(t, os.RemoveAll(dir))
	})
	Check(t, os.Chown(dir, c.UID, c.GID))
	f := &Fixture{Caller: c, T: t, Dir: dir, State: filepath.Join(dir, "state")}
	f.Workspace, f.Home = f.Mkdir("ws"), f.Mkdir("home")
	f.Env = []string{
		"HOME=" + f.Home, "CORDON_STATE_DIR=" + f.State, "PATH=" + BinDir + ":/usr/bin:/bin:/usr/sbin:/sbin", "LANG=C",
	}
	// Under emulation a second sandbox would double each test's time.
	if os.Getenv("CORDON_TEST_CGROUP") != "" {
		f.WithoutWarmSandboxes()
	}
	return f
}

// Path returns the absolute form of a path that is relative to Dir, such as "ws/file".
func (f *Fixture) Path(rel string) string { return filepath.Join(f.Dir, rel) }

// Mkdir creates a directory and its parents, owned by the caller, and returns its absolute path.
func (f *Fixture) Mkdir(rel string) string {
	f.T.Helper()
	path := f.Path(rel)
	if _, err := os.Stat(path); err != nil {
		f.Mkdir(filepath.Dir(rel))
		Check(f.T, errors.Join(os.Mkdir(path, 0o755), os.Chown(path, f.UID, f.GID)))
	}
	return path
}

// Write creates a file and its parents, owned by the caller, and returns its absolute path.
func (f *Fixture) Write(rel, text string) string {
	f.T.Helper()
	f.Mkdir(filepath.Dir(rel))
	path := f.Path(rel)
	Check(f.T, errors.Join(os.WriteFile(path, []byte(text), 0o644), os.Chown(path, f.UID, f.GID)))
	return path
}

// Read returns a file's contents.
func (f *Fixture) Read(rel string) string {
	f.T.Helper()
	data, err := os.ReadFile(f.Path(rel))
	Check(f.T, err)
	return string(data)
}

// Exists reports whether lstat finds the path.
func (f *Fixture) Exists(rel string) bool {
	_, err := os.Lstat(f.Path(rel))
	return err == nil
}

// WithoutWarmSandboxes stops a server from building sandboxes ahead of time. Use it in a test that counts processes or
// descriptors.
func (f *Fixture) WithoutWarmSandboxes() *Fixture {
	f.Env = append(f.Env, "CORDON_SERVER_SPARE_SANDBOXES=0")
	return f
}

// WithReadOnlyMounts selects the settings under which every protected path is read-only, and a masked file unreadable.
func (f *Fixture) WithReadOnlyMounts() *Fixture {
	f.Env = append(f.Env, "CORDON_FILESYSTEM_PROTECTION=read_only", "CORDON_FILESYSTEM_MASKING=unreadable")
	return f
}

// Configure writes the caller's own configuration file.
func (f *Fixture) Configure(text string) { f.Write("home/.config/cordon/config.yaml", text) }

// Unconfined returns a command that runs as the caller in the workspace, with no sandbox.
func (f *Fixture) Unconfined(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 2*Timeout)
	f.T.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = f.Workspace, f.Env, &syscall.SysProcAttr{}
	if f.UID != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(f.UID), Gid: uint32(f.GID)}
	}
	return cmd
}

// Command returns a cordon command that runs as the caller in the workspace.
func (f *Fixture) Command(args ...string) *exec.Cmd {
	cmd := f.Unconfined(filepath.Join(BinDir, "cordon"), args...)
	if f.Delegated != "" {
		group, err := os.Open(f.Delegate())
		Check(f.T, err)
		f.T.Cleanup(func() { group.Close() })
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(group.Fd())
	}
	return cmd
}

// Delegate makes a cgroup for the caller, as systemd does for a unit with Delegate=yes.
func (f *Fixture) Delegate() string {
	dir, err := os.MkdirTemp(f.Delegated, "unit-")
	Check(f.T, err)
	for _, name := range []string{".", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"} {
		Check(f.T, os.Chown(filepath.Join(dir, name), f.UID, f.GID))
	}
	f.T.Cleanup(func() {
		// This fails if cordon left a group or a process in it.
		Eventually(f.T, "the removal of "+dir, func() bool { return os.Remove(dir) == nil })
	})
	return dir
}

// Finish runs a command to its end, and collects its output.
func (f *Fixture) Finish(cmd *exec.Cmd) Outcome {
	f.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		f.T.Fatal(err)
	}
	return Outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Cordon runs cordon with the arguments.
func (f *Fixture) Cordon(args ...string) Outcome {
	f.T.Helper()
	return f.Finish(f.Command(args...))
}

// CordonWithInput runs cordon with the given standard input.
func (f *Fixture) CordonWithInput(input string, args ...string) Outcome {
	f.T.Helper()
	cmd := f.Command(args...)
	cmd.Stdin = strings.NewReader(input)
	return f.Finish(cmd)
}

// Result runs "cordon run --json" with the arguments, and decodes the result.
func (f *Fixture) Result(args ...string) supervisor.Result {
	f.T.Helper()
	o := f.Cordon(append([]string{"run", "--json"}, args...)...)
	if o.Stdout == "" {
		f.T.Fatalf("no result; status %d: %s", o.Status, o.Stderr)
	}
	return Decode[supervisor.Result](f.T, o.Stdout)
}

var isolations sync.Map

// Isolation says which layers this host gives the caller.
func (f *Fixture) Isolation() sandbox.Isolation {
	f.T.Helper()
	known, _ := isolations.Load(f.Caller)
	if isolation, ok := known.(sandbox.Isolation); ok {
		return isolation
	}
	result := NewFixture(f.T, f.Caller).Result("--", "true")
	if result.Isolation == nil {
		f.T.Fatalf("no sandbox: %v", result.Error)
	}
	isolations.Store(f.Caller, *result.Isolation)
	return *result.Isolation
}

// HasCgroups reports whether the caller's sandboxes get cgroups on this host.
func (f *Fixture) HasCgroups() bool { return f.Isolation().Cgroup != sandbox.NoCgroup }

// InMountNamespace runs the setup script as root in a new mount namespace, and then runs argv there as the caller. The
// test must run as root.
func (f *Fixture) InMountNamespace(setup string, argv ...string) Outcome {
	f.T.Helper()
	become := []string{"setpriv", "--clear-groups", "--reuid", strconv.Itoa(f.UID), "--regid", strconv.Itoa(f.GID)}
	cmd := f.Unconfined("sh",
		append(append([]string{"-ec", setup + `; cd "$PWD"; exec "$@"`, "sh"}, become...), argv...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return f.Finish(cmd)
}

// OnHost runs a script as the caller, with no sandbox.
func (f *Fixture) OnHost(script string) string {
	f.T.Helper()
	return f.Finish(f.Unconfined("bash", "-ec", script)).Want(f.T, 0).Stdout
}

// MakeRepository commits a file in the workspace.
func (f *Fixture) MakeRepository() {
	f.Write("home/.gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n[init]\ndefaultBranch = main\n")
	f.OnHost("git init -q; echo one > file; git add -A; git commit -qm first")
}

// WriteProgram writes an executable file.
func (f *Fixture) WriteProgram(rel, text string) string {
	f.T.Helper()
	path := f.Write(rel, text)
	Check(f.T, os.Chmod(path, 0o755))
	return path
}

// PrependPath puts the directories at the front of the caller's PATH.
func (f *Fixture) PrependPath(dirs ...string) {
	f.Env = append(f.Env, "PATH="+strings.Join(dirs, ":")+":"+BinDir+":/usr/bin:/bin:/usr/sbin:/sbin")
}

// HomeListing describes every file of the real home.
func (f *Fixture) HomeListing() string {
	f.T.Helper()
	var listing strings.Builder
	Check(f.T, filepath.WalkDir(f.Home, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			fmt.Fprintln(&listing, path, info.Size(), info.ModTime())
		}
		return err
	}))
	return listing.String()
}
