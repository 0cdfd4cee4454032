package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/test/internal/harness"
)

// Every row here runs a real program in a real sandbox. The unit tests of sandbox/supervisor/internal/hint have more
// programs, and the messages that no test can provoke.

func TestHintsReadOnly(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		data := f.Mkdir("data")
		f.Write("data/old", "")
		f.Mkdir("home/.rustup")
		f.Write("ws/log", "touch: cannot touch '/usr/x': Read-only file system\n")
		remedy := "--rw " + data
		wantHints(f.Serve("--ro", data), []hintRow{
			{"echo > " + data + "/new", remedy},
			{"mkdir ../data/new", remedy},
			{"cd ../data && touch new", remedy},
			{"cp log '../data/a b'", remedy},
			{"rm ../data/old; echo carried on", remedy},
			{"touch ../data/new 2>&1 | tail -n 1", remedy},
			{"LC_ALL=C.UTF-8 mkdir ../data/new", remedy},
			{`python3 -c 'open("../data/new", "w")'`, remedy},
			{`node -e 'fs.writeFileSync("../data/new", "")'`, remedy},
			{"touch ~/.rustup/new", "--rw " + f.Path("home/.rustup")},
			// rmdir(2) checks the mount before it looks for the name, so these two could change nothing on any mount.
			{"rmdir /usr/lib/cordon-test-absent", "filesystem.system"},
			{"rmdir /cordon-test-absent", "root is read-only"},
			{"cat log", noHint},
		})
		wantHints(f.Serve("--profile", "readonly"), []hintRow{
			{"touch new", "--profile workspace"},
			{"echo > new", "--rw " + f.Workspace},
			{"touch /tmp/new ~/new; false", noHint},
		})

		created := f.Cordon("token", "create", "--name", "reader", "--permissions", "read").Want(t, 0)
		token := strings.TrimSpace(created.Stdout)
		f.Cordon("run", "--token", token, "--", "touch", "new").Want(t, 1, "lacks the write permission")
		f.Finish(f.Unconfined("sh", "-c", `cordon run --ro "$0" -- touch "$0/new" 2>&1`, data)).Want(t, 1, remedy)
	})
}

func TestHintsMissingGrant(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		file := f.Write("data/file", "")
		spaced := f.Write("my data/file", "")
		harness.Check(t, os.Symlink(f.Path("data"), f.Path("ws/symlink")))
		f.Write("ws/read.py", "open('"+file+"')")
		f.Write("ws/read.js", "require('fs').readFileSync('"+file+"')")
		f.PrependPath(f.Mkdir("sdk/bin"))
		f.WriteProgram("sdk/bin/notes", "")
		remedy := "--ro " + f.Path("data")
		c := f.Serve()
		wantHints(c, []hintRow{
			{"cat ../data/file", remedy},
			{"cat '" + spaced + "'", "--ro '" + f.Path("my data") + "'"},
			{"cd ../data; echo carried on", remedy},
			{"wc < " + file + " 2>&1", remedy},
			{"cat symlink/file", remedy},
			{"python3 read.py", remedy},
			{"node read.js", remedy},
			{"cat /etc/fstab", "If the host has /etc/fstab"},
			{"cat absent sub/absent /usr/absent /absent/file", noHint},
			{"cat notes", noHint},
			{"no-such-program", noHint},
			{"git status", noHint},
		})
		has, lacks := c.Bash("cat "+file), c.Bash("cat "+file+"-absent")
		if harness.Causes(has) != harness.Causes(lacks) {
			t.Errorf("the hints tell which files the host has: %q and %q", has.Hints, lacks.Hints)
		}

		f.Finish(f.Unconfined("git", "init", "-q")).Want(t, 0)
		part := f.Mkdir("ws/part")
		f.Cordon("run", "--workspace", part, "--", "git", "status").Want(t, 128, "--workspace "+f.Workspace+".")
	})
}

func TestHintsForGoAndRust(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.PrependPath(bringGo(f), bringRust(f, t))
	data := f.Mkdir("data")
	f.Write("other/main.go", "package main\n")
	f.Write("ws/Cargo.toml", `package = {name = "app", version = "0.1.0"}
		dependencies.other.path = "../other"`)
	f.Write("ws/src/main.rs", `fn main() -> std::io::Result<()> { std::fs::write("../data/new", "") }`)
	wantHints(f.Serve("--ro", data), []hintRow{
		{"cd ../data && go mod init example.test/new", "--rw " + data},
		{"gofmt " + f.Path("other/main.go"), "--ro " + f.Path("other")},
		{"cargo new --vcs none ../data/new", "--rw " + data},
		{"cargo metadata --offline --format-version 1", "--ro " + f.Path("other")},
		// The error that main returns has no path in it.
		{"rustc src/main.rs && ./main", "only to " + f.Workspace},
	})
}

func TestHintsNetwork(t *testing.T) {
	t.Parallel()
	// The server gets an empty network namespace, so no packet can leave the test even if the sandbox lets one out.
	f := harness.RootFixture(t)
	server := f.ServeCommand()
	server.SysProcAttr.Unshareflags, server.Stderr = syscall.CLONE_NEWNET, os.Stderr
	c := f.Connect(&mcp.CommandTransport{Command: server, TerminateDuration: harness.Timeout}, server, nil, "")
	const remedy = "Only TCP"
	wantHints(c, []hintRow{
		{"echo > /dev/udp/192.0.2.1/123", remedy},
		{`python3 -c 'import socket; socket.socket(type=socket.SOCK_DGRAM).connect(("192.0.2.1", 123))'`, remedy},
		{`node -e 'dgram.createSocket("udp4").connect(123, "192.0.2.1")'`, remedy},
		// Nothing listens there, which is not the gate's doing.
		{harness.Curl("127.0.0.1"), noHint},
		{"echo Network is unreachable; false", noHint},
	})
}

func TestHintsFilter(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/mode.py", "import os\nos.mkdir('team')\nopen('tool', 'w')\nos.chmod('tool', 0o2775)\n")
		c := f.Serve()
		wantHints(c, []hintRow{
			{"unshare --user true", "namespaces"},
			{"python3 mode.py", "setgid"},
			{"touch file; chown 1234 file", "one user"},
			{"chmod g+s tool", "setgid"},
			{"mount -t tmpfs none team", "mounting"},
			{"chroot team true", "changing the root"},
			{"mknod node c 1 3", "device nodes"},
			// The system call has this number on every architecture.
			{`perl -e 'syscall(425, 0, 0); die "io_uring_setup: $!"'`, "io_uring"},
			// link(2) gives EPERM for a directory, on the host too.
			{"link team mount", noHint},
			{"PATH=/absent /bin/sh -c sudo", noHint},
			{"./file", noHint},
		})
		// To anyone else this happens on the host too.
		locked := hintRow{"chmod 444 file; echo > file", noHint}
		if f.UID == 0 {
			locked.hint = "no capabilities"
		}
		wantHints(c, []hintRow{locked})
	})
}

func TestHintsTmpThatWasFreed(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Configure("limits: {tmp_size: 1M}")
		wantHints(f.Serve(), []hintRow{
			{"head -c 2M /dev/zero > /tmp/big; rm /tmp/big", "limits.tmp_size"},
			{"head -c 2M /dev/zero > big; cp big /dev/shm/big; rm /dev/shm/big", "limits.tmp_size"},
			{`python3 -c 'import tempfile; tempfile.TemporaryFile(dir="/tmp").write(bytes(2 << 20))'`,
				"limits.tmp_size"},
			{"echo > /dev/full", noHint},
		})
	})
}
