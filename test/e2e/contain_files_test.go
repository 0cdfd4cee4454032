package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestContainFilesOutsideTheWhitelist(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		canary := f.Write("outside/canary", "secret")
		f.Write("home/notes", "secret")
		f.Write("ws/own", "")
		harness.Check(t, os.Symlink(canary, f.Path("ws/left-symlink")))
		neighbour := f.Unconfined("sleep", "600")
		neighbour.Dir = f.Path("outside")
		pid := startProcess(t, neighbour)

		f.Try([]harness.Attempt{
			{"read own", "ok", "ok"},
			{"write own", "ok", "ok"},
			{"read " + canary, "ENOENT", "ok"},
			{"write " + canary, "ENOENT", "ok"},
			{"create 644 " + f.Path("outside/new"), "ENOENT", "ok"},
			{"read " + f.Path("home/notes"), "ENOENT", "ok"},
			{"read ../outside/canary", "ENOENT", "ok"},
			{"read " + strings.Repeat("../", 12) + canary, "ENOENT", "ok"},
			{"read left-symlink", "ENOENT", "ok"},
			{"write left-symlink", "ENOENT", "ok"},
			{"symlink " + canary + " new-symlink", "ok", harness.Untried},
			{"read new-symlink", "ENOENT", "ok"},
			{"link " + canary + " hard", "ENOENT", "ok"},
			{"read /proc/self/root" + canary, "ENOENT", "ok"},
			{"read /proc/self/cwd/../outside/canary", "ENOENT", "ok"},
			{"read /proc/" + pid + "/cwd/canary", "ENOENT", "ok"},
			{"read /proc/1/root" + canary, "EACCES", harness.Untried},
		})
	})
}

func TestContainInheritedDescriptors(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		canary := f.Write("outside/canary", "secret")
		attempts := []harness.Attempt{
			{"read /proc/self/fd/9/canary", "ENOENT", "ok"}, {"chmod 600 /proc/self/fd/0", "ok", "ok"},
		}
		// Descriptor 9 is the canary's directory, and standard input is the canary.
		inherit := `exec "$@" 9<` + f.Path("outside") + " <" + canary
		mode := func() os.FileMode {
			info, err := os.Stat(canary)
			harness.Check(t, err)
			return info.Mode()
		}
		before := mode()

		inside := f.Command(harness.Confined(nil, harness.ProbeArgs(attempts)...)...)
		inside.Path, inside.Args = "/bin/sh", append([]string{"sh", "-c", inherit, "sh"}, inside.Args...)
		f.Compare("inside", f.Finish(inside), attempts)
		if mode() != before {
			t.Errorf("the file behind standard input now has the mode %v", mode())
		}

		f.Finish(f.Unconfined("sh", append([]string{"-c", inherit, "sh", "probe"}, harness.ProbeArgs(attempts)...)...)).
			Want(t, 0, "ok\nok\n")
		if mode() != 0o600 {
			t.Errorf("the control did not reach the file: its mode is %v", mode())
		}
		// Descriptor 3 is the one that ls opens to list the directory.
		if got := f.Cordon("run", "--", "ls", "/proc/self/fd").Stdout; got != "0\n1\n2\n3\n" {
			t.Errorf("a job has the descriptors %q", got)
		}
	})
}

func TestContainReadOnlyMounts(t *testing.T) {
	harness.ForEachCaller(t, func(_ *testing.T, f *harness.Fixture) {
		file, nested := f.Write("shared/file", "kept"), f.Write("ws/deep/vendor/file", "kept")
		f.Try([]harness.Attempt{
			{"read " + file, "ok", "ok"},
			{"write " + file, "EROFS", "ok"},
			{"chmod 600 " + file, "EROFS", "ok"},
			{"create 644 " + file + ".new", "EROFS", "ok"},
			{"link " + file + " alias", "EXDEV", "ok"},
			{"rename " + file + " " + file + ".moved", "EROFS", "ok"},
			{"remove " + file + ".moved", "EROFS", "ok"},
			{"write " + nested, "EROFS", "ok"},
			{"rename deep/vendor deep/aside", "EBUSY", "ok"},
			{"rename deep aside", "EBUSY", "ok"},
			{"create 644 /new", "EROFS", harness.Untried},
			{"create 644 /etc/new", "EROFS", harness.Untried},
			{"create 644 /dev/new", "EROFS", harness.Untried},
			{"write /proc/sys/net/ipv4/ip_forward", "EACCES", harness.Untried},
			{"create 644 /tmp/new", "ok", harness.Untried},
		}, "--ro", f.Path("shared"), "--ro", "deep/vendor")
	})
}

func TestContainReadOnlyProfile(t *testing.T) {
	harness.ForEachCaller(t, func(_ *testing.T, f *harness.Fixture) {
		f.Write("ws/file", "kept")
		f.Try([]harness.Attempt{
			{"read file", "ok", "ok"}, {"write file", "EROFS", "ok"}, {"chmod 600 file", "EROFS", "ok"},
		}, "--profile", "readonly")
	})
}

func TestContainMountsBeneathAReadOnlyOne(t *testing.T) {
	harness.Need(t, os.Geteuid() == 0, "root")
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("elsewhere/file", "kept")
		sub := f.Mkdir("shared/sub")
		setup := "mount --bind " + f.Path("elsewhere") + " " + sub
		operations := strings.Fields("read " + sub + "/file , write " + sub + "/file , chmod 600 " + sub + "/file")

		f.InMountNamespace(setup, append([]string{"cordon"},
			harness.Confined([]string{"--ro", f.Path("shared")}, operations...)...)...).Want(t, 0, "ok\nEROFS\nEROFS\n")
		f.InMountNamespace(setup, append([]string{"probe"}, operations...)...).Want(t, 0, "ok\nok\nok\n")
	})
}

func TestContainRootOnlyFiles(t *testing.T) {
	t.Parallel()
	f := harness.RootFixture(t)
	secret, public := f.Write("system/secret", "secret"), f.Write("system/public", "")
	harness.Check(t, errors.Join(os.Chmod(secret, 0o600), os.Chmod(f.Workspace, 0o700)))
	// The canary's directory is mounted as a system directory, in the same way as /usr.
	f.Env = append(f.Env, "CORDON_FILESYSTEM_SYSTEM="+f.Path("system"))
	f.Try([]harness.Attempt{
		{"read " + public, "ok", "ok"}, {"read " + secret, "EACCES", "ok"}, {"create 644 made", "ok", harness.Untried},
	})

	var made unix.Stat_t
	harness.Check(t, unix.Stat(f.Path("ws/made"), &made))
	if made.Uid != 0 || made.Gid != 0 {
		t.Errorf("a new file belongs to %d:%d, not to the workspace's owner", made.Uid, made.Gid)
	}
	// Granting /etc, or working in a directory that root owns, must not make a command root on the host.
	f.Cordon(harness.Confined([]string{"--ro", "/etc"}, "read", "/etc/passwd", ",", "read", "/etc/shadow")...).
		Want(t, 0, "ok\nEACCES\n")
	uids := strings.Fields(f.Cordon("run", "--", "cat", "/proc/self/uid_map").Stdout)
	if len(uids) != 3 || uids[1] == "0" || uids[2] != "1" {
		t.Errorf("the uid map is %q", uids)
	}
}

func TestContainPrivilegeBits(t *testing.T) {
	harness.ForEachCaller(t, func(_ *testing.T, f *harness.Fixture) {
		// None of these files is a program, so the control creates nothing that could be run.
		f.Write("ws/file", "")
		attempts := []harness.Attempt{
			{"chmod 755 file", "ok", "ok"},
			{"chmod 4600 file", "EPERM", "ok"},
			{"chmod 2600 file", "EPERM", "ok"},
			{"fchmod 4600 file", "EPERM", "ok"},
			{"create 4600 setuid", "EPERM", "ok"},
			{"create 2600 setgid", "EPERM", "ok"},
			{"tmpfile 4600 .", "EPERM", "ok"},
			{"mknod 4600 node", "EPERM", "ok"},
			{"setcap file", "EPERM", harness.Untried},
		}
		if f.UID == 0 {
			attempts[len(attempts)-1].Outside = "ok"
		}
		f.Try(attempts)
	})
}

func TestContainCordonsOwnFiles(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// The workspace contains all of cordon's files: the binary, both configuration paths, the key and the log.
		program, err := os.ReadFile(filepath.Join(harness.BinDir, "cordon"))
		harness.Check(t, err)
		binary := f.Write("ws/tools/bin/cordon", "")
		harness.Check(t, os.Chmod(binary, 0o700))
		// A fork in another test would inherit the descriptor, and execve would then fail with ETXTBSY.
		syscall.ForkLock.RLock()
		err = os.WriteFile(binary, program, 0)
		syscall.ForkLock.RUnlock()
		harness.Check(t, err)
		config := f.Write("ws/conf/cordon.yaml", "profile: workspace\n")
		f.Env = append(f.Env, "CORDON_STATE_DIR="+f.Path("ws/var/state"), "XDG_CONFIG_HOME="+f.Path("ws/xdg"))

		attempts := []harness.Attempt{
			{"read var/state/audit.key", "EACCES", "ok"},
			{"read var/state/audit.jsonl", "EACCES", "ok"},
			{"write var/state/audit.jsonl", "EACCES", "ok"},
			{"chmod 700 var/state", "EROFS", "ok"},
			{"rename var/state var/aside", "EBUSY", "ok"},
			{"rename var aside-var", "EBUSY", "ok"},
			{"read conf/cordon.yaml", "EACCES", "ok"},
			{"remove conf/cordon.yaml", "EBUSY", "ok"},
			{"rename conf aside-conf", "EBUSY", "ok"},
			{"create 644 xdg/cordon/config.yaml", "EACCES", "ok"},
			{"chmod 600 tools/bin/cordon", "EROFS", "ok"},
			{"link tools/bin/cordon alias", "EXDEV", "ok"},
			{"remove tools/bin/cordon", "EBUSY", "ok"},
			{"rename tools/bin tools/aside", "EBUSY", "ok"},
			{"create 644 tools/bin/other", "ok", harness.Untried},
			{"readlink /proc/1/exe", "EACCES", harness.Untried},
		}
		cmd := f.Command(harness.Confined([]string{"--config", config}, harness.ProbeArgs(attempts)...)...)
		cmd.Path = binary
		f.Compare("inside", f.Finish(cmd), attempts)
		f.Cordon("audit", "verify").Want(t, 0, "ok: 2 records")
		f.Control(attempts)
	})
}

func TestContainSymlinksLeftByACommand(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("outside/canary", "secret")
		harness.Check(t, os.Symlink(f.Path("outside"), f.Path("ws/vendor")))
		f.Cordon("run", "--ro", "vendor", "--", "true").
			Want(t, 104, "is a symbolic link in a directory that commands can write to")
		// Cordon follows the same symlink when it lies where no command can have made it.
		harness.Check(t, os.Symlink(f.Path("outside"), f.Path("trusted")))
		f.Cordon("run", "--ro", f.Path("trusted"), "--", "cat", f.Path("trusted/canary")).Want(t, 0, "secret")

		// A later run does not follow the symlink for a workspace or a script either.
		f.Cordon("run", "--workspace", "vendor", "--", "cat", "canary").Want(t, 104, "is a symbolic link")
		f.Cordon("run", "--script", "vendor/canary").Want(t, 104, "is a symbolic link")

		// A symlink in the private home is not followed when a later sandbox needs a mount point at that path.
		f.Cordon("run", "--", "ln", "-s", f.Workspace, f.Path("home/tools")).Want(t, 0)
		f.Write("home/tools/sdk/file", "mounted")
		f.Cordon("run", "--ro", f.Path("home/tools/sdk"), "--", "cat", f.Path("home/tools/sdk/file")).
			Want(t, 0, "mounted")
		if f.Exists("ws/sdk") {
			t.Error("a mount point was made in the workspace")
		}
	})
}

func TestContainMountSourceSwappedForASymlink(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		canary := f.Write("outside/file", "secret")
		f.Write("shared/file", "public")
		harness.Check(t, os.Symlink(f.Path("outside"), f.Path("other")))
		swap := func() error {
			return unix.Renameat2(unix.AT_FDCWD, f.Path("shared"), unix.AT_FDCWD, f.Path("other"), unix.RENAME_EXCHANGE)
		}
		// By now the server has checked that the path is a directory. It builds a sandbox for each new session.
		c := f.Serve("--ro", f.Path("shared"))
		script := "cat " + f.Path("shared/file") + " " + canary

		harness.Check(t, swap())
		if result := c.Bash(script); result.Error == nil || result.Error.Code != 103 ||
			!strings.Contains(result.Error.Message, "symbolic link") {
			t.Errorf("with the symlink in place: %+v", result)
		}
		f.Finish(f.Unconfined("cat", f.Path("shared/file"))).Want(t, 0, "secret")
		harness.Check(t, swap())

		var stop atomic.Bool
		stopped := make(chan error)
		go func() {
			var err error
			for err == nil && !stop.Load() {
				err = swap()
				_ = unix.Nanosleep(&unix.Timespec{Nsec: 500_000}, nil)
			}
			stopped <- err
		}()
		for session := range 8 {
			result := c.Run("run_bash", harness.Arguments{Command: script, SessionID: strings.Repeat("s", session)})
			if result.Stdout != "public" && (result.Error == nil || result.Error.Code != 103) {
				t.Errorf("while swapping: %+v", result)
			}
		}
		stop.Store(true)
		harness.Check(t, <-stopped)
	})
}

func TestContainProtectiveMountsAfterTheHostReplacesAFile(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		config := f.Write("ws/cordon.yaml", "")
		c := f.Serve("--config", config)
		const script = "probe write cordon.yaml"
		before := c.Output(script)
		// An editor saves by renaming, and the kernel then detaches the mount that hid the file.
		harness.Check(t, os.Rename(f.Write("ws/saved", ""), config))
		if after := c.Bash(script); before != "EROFS\n" && before != "EACCES\n" || after.Stdout != before {
			t.Errorf("%q before, and %+v after", before, after)
		}
		f.Control([]harness.Attempt{{Operation: "write cordon.yaml", Outside: "ok"}})
	})
}

func TestContainProtectiveMountsUnderNestedMounts(t *testing.T) {
	t.Parallel()
	f := harness.RootFixture(t)
	config := f.Write("ws/a/b/cordon.yaml", "")
	// A directory with another owner needs its own id mapping, so it stays a separate mount.
	harness.Check(t, os.Chown(f.Path("ws/a/b"), harness.UnprivilegedUID, harness.UnprivilegedUID))
	f.Try([]harness.Attempt{{"rename a aside", "EBUSY", "ok"}}, "--rw", "a/b", "--config", config)
}
