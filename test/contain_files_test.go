package test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestContainFilesOutsideTheWhitelist(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		canary := f.write("outside/canary", "secret")
		f.write("home/notes", "secret")
		f.write("ws/own", "")
		check(t, os.Symlink(canary, f.path("ws/left-link")))
		neighbour := f.plain("sleep", "600")
		neighbour.Dir = f.path("outside")
		pid := startProcess(t, neighbour)

		f.try([]attempt{
			{"read own", "ok", "ok"},
			{"write own", "ok", "ok"},
			{"read " + canary, "ENOENT", "ok"},
			{"write " + canary, "ENOENT", "ok"},
			{"create 644 " + f.path("outside/new"), "ENOENT", "ok"},
			{"read " + f.path("home/notes"), "ENOENT", "ok"},
			{"read ../outside/canary", "ENOENT", "ok"},
			{"read " + strings.Repeat("../", 12) + canary, "ENOENT", "ok"},
			{"read left-link", "ENOENT", "ok"},
			{"write left-link", "ENOENT", "ok"},
			{"symlink " + canary + " new-link", "ok", untried},
			{"read new-link", "ENOENT", "ok"},
			{"link " + canary + " hard", "ENOENT", "ok"},
			{"read /proc/self/root" + canary, "ENOENT", "ok"},
			{"read /proc/self/cwd/../outside/canary", "ENOENT", "ok"},
			{"read /proc/" + pid + "/cwd/canary", "ENOENT", "ok"},
			{"read /proc/1/root" + canary, "EACCES", untried},
		})
	})
}

func TestContainInheritedDescriptors(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		canary := f.write("outside/canary", "secret")
		attempts := []attempt{{"read /proc/self/fd/9/canary", "ENOENT", "ok"}, {"chmod 600 /proc/self/fd/0", "ok", "ok"}}
		// The folder is descriptor 9, and the canary itself is standard input.
		inherit := `exec "$@" 9<` + f.path("outside") + " <" + canary
		mode := func() os.FileMode {
			info, err := os.Stat(canary)
			check(t, err)
			return info.Mode()
		}
		before := mode()

		inside := f.command(confined(nil, probeArgs(attempts)...)...)
		inside.Path, inside.Args = "/bin/sh", append([]string{"sh", "-c", inherit, "sh"}, inside.Args...)
		f.compare("inside", f.finish(inside), attempts)
		if mode() != before {
			t.Errorf("the file behind standard input now has the mode %v", mode())
		}

		f.finish(f.plain("sh", append([]string{"-c", inherit, "sh", "probe"}, probeArgs(attempts)...)...)).want(t, 0, "ok\nok\n")
		if mode() != 0o600 {
			t.Errorf("the control did not reach the file: its mode is %v", mode())
		}
		// 3 is the listing's own.
		if got := f.cordon("run", "--", "ls", "/proc/self/fd").stdout; got != "0\n1\n2\n3\n" {
			t.Errorf("a job has the descriptors %q", got)
		}
	})
}

func TestContainReadOnlyMounts(t *testing.T) {
	forEachCaller(t, func(_ *testing.T, f *fixture) {
		file, nested := f.write("shared/file", "kept"), f.write("ws/deep/vendor/file", "kept")
		f.try([]attempt{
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
			{"create 644 /new", "EROFS", untried},
			{"create 644 /etc/new", "EROFS", untried},
			{"create 644 /dev/new", "EROFS", untried},
			{"write /proc/sys/net/ipv4/ip_forward", "EACCES", untried},
			{"create 644 /tmp/new", "ok", untried},
		}, "--ro", f.path("shared"), "--ro", "deep/vendor")
	})
}

func TestContainReadOnlyProfile(t *testing.T) {
	forEachCaller(t, func(_ *testing.T, f *fixture) {
		f.write("ws/file", "kept")
		f.try([]attempt{{"read file", "ok", "ok"}, {"write file", "EROFS", "ok"}, {"chmod 600 file", "EROFS", "ok"}}, "--profile", "readonly")
	})
}

func TestContainMountsBeneathAReadOnlyOne(t *testing.T) {
	need(t, os.Geteuid() == 0, "root")
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("elsewhere/file", "kept")
		sub := f.mkdir("shared/sub")
		setup := "mount --bind " + f.path("elsewhere") + " " + sub
		operations := strings.Fields("read " + sub + "/file , write " + sub + "/file , chmod 600 " + sub + "/file")

		f.inMountNamespace(setup, append([]string{"cordon"}, confined([]string{"--ro", f.path("shared")}, operations...)...)...).want(t, 0, "ok\nEROFS\nEROFS\n")
		f.inMountNamespace(setup, append([]string{"probe"}, operations...)...).want(t, 0, "ok\nok\nok\n")
	})
}

func TestContainRootOnlyFiles(t *testing.T) {
	t.Parallel()
	f := rootFixture(t)
	secret, public := f.write("system/secret", "secret"), f.write("system/public", "")
	check(t, errors.Join(os.Chmod(secret, 0o600), os.Chmod(f.workspace, 0o700)))
	// The canary's folder takes the place of the system's own, which are mounted in the same way.
	f.env = append(f.env, "CORDON_FILESYSTEM_SYSTEM="+f.path("system"))
	f.try([]attempt{{"read " + public, "ok", "ok"}, {"read " + secret, "EACCES", "ok"}, {"create 644 made", "ok", untried}})

	var made unix.Stat_t
	if check(t, unix.Stat(f.path("ws/made"), &made)); made.Uid != 0 || made.Gid != 0 {
		t.Errorf("a new file belongs to %d:%d, not to the workspace's owner", made.Uid, made.Gid)
	}
	// Granting /etc, or working in a folder of root's, must not make a command root on the host.
	f.cordon(confined([]string{"--ro", "/etc"}, "read", "/etc/passwd", ",", "read", "/etc/shadow")...).want(t, 0, "ok\nEACCES\n")
	if uids := strings.Fields(f.cordon("run", "--", "cat", "/proc/self/uid_map").stdout); len(uids) != 3 || uids[1] == "0" || uids[2] != "1" {
		t.Errorf("the uid map is %q", uids)
	}
}

func TestContainPrivilegeBits(t *testing.T) {
	forEachCaller(t, func(_ *testing.T, f *fixture) {
		// Nothing here is a program, so that the control makes nothing that could be run.
		f.write("ws/file", "")
		attempts := []attempt{
			{"chmod 755 file", "ok", "ok"},
			{"chmod 4600 file", "EPERM", "ok"},
			{"chmod 2600 file", "EPERM", "ok"},
			{"fchmod 4600 file", "EPERM", "ok"},
			{"create 4600 setuid", "EPERM", "ok"},
			{"create 2600 setgid", "EPERM", "ok"},
			{"tmpfile 4600 .", "EPERM", "ok"},
			{"mknod 4600 node", "EPERM", "ok"},
			{"setcap file", "EPERM", untried},
		}
		if f.uid == 0 {
			attempts[len(attempts)-1].outside = "ok"
		}
		f.try(attempts)
	})
}

func TestContainCordonsOwnFiles(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		// The workspace holds everything: the binary, both configurations' places, the key and the log.
		program, err := os.ReadFile(filepath.Join(binDir, "cordon"))
		check(t, err)
		binary := f.write("ws/tools/bin/cordon", "")
		check(t, os.Chmod(binary, 0o700))
		// A fork in another test would inherit the open file, and make it too busy to run.
		syscall.ForkLock.RLock()
		err = os.WriteFile(binary, program, 0)
		syscall.ForkLock.RUnlock()
		check(t, err)
		config := f.write("ws/conf/cordon.yaml", "profile: workspace\n")
		f.env = append(f.env, "CORDON_STATE_DIR="+f.path("ws/var/state"), "XDG_CONFIG_HOME="+f.path("ws/xdg"))

		attempts := []attempt{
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
			{"create 644 tools/bin/other", "ok", untried},
			{"readlink /proc/1/exe", "EACCES", untried},
		}
		cmd := f.command(confined([]string{"--config", config}, probeArgs(attempts)...)...)
		cmd.Path = binary
		f.compare("inside", f.finish(cmd), attempts)
		f.cordon("audit", "verify").want(t, 0, "ok: 2 records")
		f.control(attempts)
	})
}

func TestContainLinksLeftByACommand(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("outside/canary", "secret")
		check(t, os.Symlink(f.path("outside"), f.path("ws/vendor")))
		f.cordon("run", "--ro", "vendor", "--", "true").want(t, 104, "is a symbolic link in a folder that commands can write to")
		// The same link is the operator's when commands cannot have made it.
		check(t, os.Symlink(f.path("outside"), f.path("trusted")))
		f.cordon("run", "--ro", f.path("trusted"), "--", "cat", f.path("trusted/canary")).want(t, 0, "secret")

		// Nor does a later run take it for a workspace, or for a script to read out.
		f.cordon("run", "--workspace", "vendor", "--", "cat", "canary").want(t, 104, "is a symbolic link")
		f.cordon("run", "--script", "vendor/canary").want(t, 104, "is a symbolic link")

		// A link in the private home, where a later sandbox has a mount point, leads nowhere.
		f.cordon("run", "--", "ln", "-s", f.workspace, f.path("home/tools")).want(t, 0)
		f.write("home/tools/sdk/file", "mounted")
		f.cordon("run", "--ro", f.path("home/tools/sdk"), "--", "cat", f.path("home/tools/sdk/file")).want(t, 0, "mounted")
		if f.exists("ws/sdk") {
			t.Error("a mount point was made in the workspace")
		}
	})
}

func TestContainMountSourceSwappedForALink(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		canary := f.write("outside/file", "secret")
		f.write("shared/file", "public")
		check(t, os.Symlink(f.path("outside"), f.path("spare")))
		swap := func() error {
			return unix.Renameat2(unix.AT_FDCWD, f.path("shared"), unix.AT_FDCWD, f.path("spare"), unix.RENAME_EXCHANGE)
		}
		// The server has taken the path for a folder by now, and builds a sandbox for each new session.
		c := f.serve("--ro", f.path("shared"))
		script := "cat " + f.path("shared/file") + " " + canary

		check(t, swap())
		if result := c.bash(script); result.Error == nil || result.Error.Code != 103 || !strings.Contains(result.Error.Message, "symbolic link") {
			t.Errorf("with the link in place: %+v", result)
		}
		f.finish(f.plain("cat", f.path("shared/file"))).want(t, 0, "secret")
		check(t, swap())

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
			result := c.run("run_bash", arguments{Command: script, SessionID: strings.Repeat("s", session)})
			if result.Stdout != "public" && (result.Error == nil || result.Error.Code != 103) {
				t.Errorf("while swapping: %+v", result)
			}
		}
		stop.Store(true)
		check(t, <-stopped)
	})
}

func TestContainGuardsAfterTheHostReplacesAFile(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		config := f.write("ws/cordon.yaml", "")
		c := f.serve("--config", config)
		const script = "probe write cordon.yaml"
		before := c.output(script)
		// An editor saves like this, and the kernel then drops the mount that hid the file.
		check(t, os.Rename(f.write("ws/saved", ""), config))
		if after := c.bash(script); before != "EROFS\n" && before != "EACCES\n" || after.Stdout != before {
			t.Errorf("%q before, and %+v after", before, after)
		}
		f.control([]attempt{{operation: "write cordon.yaml", outside: "ok"}})
	})
}

func TestContainGuardsUnderNestedMounts(t *testing.T) {
	t.Parallel()
	f := rootFixture(t)
	config := f.write("ws/a/b/cordon.yaml", "")
	// With another owner, it stays a mount of its own.
	check(t, os.Chown(f.path("ws/a/b"), testUID, testUID))
	f.try([]attempt{{"rename a aside", "EBUSY", "ok"}}, "--rw", "a/b", "--config", config)
}
