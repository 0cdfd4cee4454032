package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
	"github.com/cordon/cordon/vet"
)

// says is a command that fails with a message, for the programs that would take long to build or need a network.
func says(format string, args ...any) string {
	return vet.Quote([]string{"echo", fmt.Sprintf(format, args...)}) + " >&2; exit 1"
}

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
			{says("go: open %s/new: read-only file system", data), remedy},
			{says("error: failed to create directory `%s/new`\n\nCaused by:\n  Read-only file system (os error 30)", data), remedy},
			{says(`Error: Os { code: 30, kind: ReadOnlyFilesystem, message: "Read-only file system" }`), "only to " + f.Workspace},
			{"touch ~/.rustup/new", "--rw " + f.Path("home/.rustup")},
			{says("mkdir: cannot create directory '/usr/lib/new': Read-only file system"), "filesystem.system"},
			{says("mkdir: cannot create directory '/new': Read-only file system"), "root is read-only"},
			{"cat log", noHint},
			{says("cannot write %s/file: Read-only file system", f.Workspace), noHint},
		})
		wantHints(f.Serve("--profile", "readonly"), []hintRow{
			{"touch new", "--profile workspace"},
			{"echo > new", "--rw " + f.Workspace},
			{"touch /tmp/new ~/new; false", noHint},
		})

		token := strings.TrimSpace(f.Cordon("token", "create", "--name", "reader", "--permissions", "read").Want(t, 0).Stdout)
		f.Cordon("run", "--token", token, "--", "touch", "new").Want(t, 1, "lacks the write permission")
		f.Finish(f.Unconfined("sh", "-c", `cordon run --ro "$0" -- touch "$0/new" 2>&1`, data)).Want(t, 1, remedy)
	})
}

func TestHintsMissingGrant(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		file := f.Write("data/file", "")
		spaced := f.Write("my data/file", "")
		harness.Check(t, os.Symlink(f.Path("data"), f.Path("ws/link")))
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
			{"cat link/file", remedy},
			{"python3 read.py", remedy},
			{"node read.js", remedy},
			{says("open %s: no such file or directory", file), remedy},
			{says("error: could not read `%s`\n\nCaused by:\n  No such file or directory (os error 2)", file), remedy},
			{"cat /etc/fstab", "If the host has /etc/fstab"},
			{"cat absent sub/absent /usr/absent /absent/file", noHint},
			{"cat notes", noHint},
			{"no-such-program", noHint},
			{"git status", noHint},
		})
		if has, lacks := c.Bash("cat "+file), c.Bash("cat "+file+"-absent"); harness.Causes(has) != harness.Causes(lacks) {
			t.Errorf("the hints tell which files the host has: %q and %q", has.Hints, lacks.Hints)
		}

		f.Finish(f.Unconfined("git", "init", "-q")).Want(t, 0)
		f.Cordon("run", "--workspace", f.Mkdir("ws/part"), "--", "git", "status").Want(t, 128, "--workspace "+f.Workspace+".")
	})
}

func TestHintsNetwork(t *testing.T) {
	t.Parallel()
	const remedy = "Only TCP"
	wantHints(harness.NewFixture(t, harness.Self()).Serve(), []hintRow{
		{says("bash: line 1: /dev/udp/192.0.2.1/123: Network is unreachable"), remedy},
		{says("dial udp [2001:db8::1]:123: connect: network is unreachable"), remedy},
		{says("Error: send ENETUNREACH 192.0.2.1:123"), remedy},
		{says("OSError: [Errno 101] Network is unreachable"), remedy},
		// The gate has refused nothing, so this host is down.
		{says("curl: (7) Failed to connect to 192.0.2.1 port 80 after 0 ms: Couldn't connect to server"), noHint},
		{says("curl: (7) Failed to connect to 127.0.0.1 port 80 after 0 ms: Couldn't connect to server"), noHint},
		{"echo Network is unreachable; false", noHint},
	})
}

func TestHintsFilter(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/mode.py", "import os\nos.mkdir('team')\nos.chmod('team', 0o2775)\n")
		c := f.Serve()
		wantHints(c, []hintRow{
			{"unshare --user true", "namespaces"},
			{"python3 mode.py", "setgid"},
			{"git init -q --shared shared", "setgid"},
			{"touch file; chown 1234 file", "one user"},
			{says("chmod: changing permissions of 'team': Operation not permitted"), "setgid"},
			{says("mount: /mnt: permission denied."), "mounting"},
			{says("mount: /mnt: must be superuser to use mount."), "mounting"},
			{says("io_uring_queue_init: Operation not permitted"), "io_uring"},
			{says(`sudo: The "no new privileges" flag is set, which prevents sudo from running as root.`), "No flag or setting"},
			{says("rm: cannot remove 'mount': Operation not permitted"), noHint},
			{says("kill: (1) - Operation not permitted"), noHint},
			{says("sh: 1: sudo: not found"), noHint},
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
			{`python3 -c 'import tempfile; tempfile.TemporaryFile(dir="/tmp").write(bytes(2 << 20))'`, "limits.tmp_size"},
			{"echo > /dev/full", noHint},
			{says("cp: error writing '%s/big': No space left on device", f.Workspace), noHint},
		})
	})
}
