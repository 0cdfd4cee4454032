package hint

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
)

func inReadOnlyData(name string) Hint {
	return Hint{Kind: ReadOnlyMount, Path: "$DIR/data/" + name, Flag: "--rw $DIR/data"}
}

func TestReadOnlyMount(t *testing.T) {
	t.Parallel()
	need(t, "python3", "node", "perl", "busybox", "git", "rsync", "gcc")
	f := newFixture(t)
	f.write("data/old", "", 0o644)
	f.write("ws/main.c", "int main(void) { return 0; }\n", 0o644)
	f.write("ws/log", "touch: cannot touch '$DIR/data/new': Read-only file system\n", 0o644)
	want := inReadOnlyData("new")
	f.wantFromScripts([]row{
		{"echo > $DIR/data/new", want},
		{"dash -c 'echo > ../data/new'", want},
		{"cd ../data && touch new", want},
		{"LC_ALL=C.UTF-8 mkdir ../data/new", want},
		{"busybox touch ../data/new", want},
		{"ln -s $DIR/ws/log ../data/new", want},
		{"git init -q ../data/new", want},
		{"gcc -c main.c -o ../data/new", want},
		{`python3 -c 'open("../data/new", "w")'`, want},
		{`node -e 'fs.writeFileSync("../data/new", "")'`, want},
		{`perl -e 'mkdir "../data/new" or die "../data/new: $!"'`, want},
		{"rsync -r . ../data/new", want},
		{"cp log '../data/a b'", inReadOnlyData("a b")},
		{"touch ../data/new 2>&1 | tail -n 1", want},
		{"rm ../data/old; echo carried on", inReadOnlyData("old")},
		{"touch ../data/new ../data/other", want},

		{"cat log", noHint},
	})
}

func TestReadOnlyByPlace(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const erofs = "': Read-only file system"
	f.wantFromMessages([]row{
		{"touch: cannot touch '/usr/lib/new" + erofs, Hint{
			Kind: ReadOnlySystem, Path: "/usr/lib/new", Flag: "--rw /usr/lib", Setting: "filesystem.system",
		}},
		{"mkdir: cannot create directory '/absent" + erofs, Hint{Kind: ReadOnlyRoot, Path: "/absent", Flag: "--rw"}},
		{"tee: '/proc/sys/vm/swappiness" + erofs, Hint{Kind: ReadOnlyKernel, Path: "/proc/sys/vm/swappiness"}},
		{"error: failed to create directory `$DIR/data/new`\n\nCaused by:\n  Read-only file system (os error 30)",
			inReadOnlyData("new")},
		{`Error: Os { code: 30, kind: ReadOnlyFilesystem, message: "Read-only file system" }`,
			Hint{Kind: ReadOnlyRoot, Flag: "--rw"}},
		{"\x1b[31mtouch: \x1b[1m$DIR/data/new\x1b[0m: Read-only \x1b[0mfile system", inReadOnlyData("new")},

		// The sandbox lets a command write to all of these.
		{"touch: cannot touch '$DIR/ws/new" + erofs, noHint},
		{"touch: cannot touch '$DIR/home/new" + erofs, noHint},
		{"touch: cannot touch '/tmp/new" + erofs, noHint},
		{"touch: cannot touch '/dev/shm/new" + erofs, noHint},
	})

	f.facts.Filesystem = fakeHost{statfs: unix.Statfs_t{Flags: unix.ST_RDONLY}}
	f.wantFromMessages([]row{{"touch: cannot touch '$DIR/data/new" + erofs, noHint}})
}

func TestReadOnlyWorkspace(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.setup += `; mount -o bind,ro "$PWD" "$PWD"`
	f.facts.Writable = false
	want := Hint{Kind: ReadOnlyCall, Path: "$DIR/ws/new", Setting: "commands.approve"}
	facts := f.run("touch new")
	f.want(facts, want)

	// These two differ only in their text.
	want.Setting = ""
	for _, reason := range []struct {
		set    *bool
		remedy string
	}{{&facts.ReadOnlyCall, "execute_read_command"}, {&facts.LacksWritePermission, "token create"}} {
		*reason.set = true
		f.want(facts, want)
		if _, hints := Explain(facts); !strings.Contains(strings.Join(Texts(hints), ""), reason.remedy) {
			t.Errorf("%+v does not mention %s", hints, reason.remedy)
		}
	}

	f.load(policy.Options{Profile: "readonly"})
	want = Hint{Kind: ReadOnlyWorkspace, Path: "$DIR/ws/new", Flag: "--rw $DIR/ws", Setting: "filesystem.workspace"}
	f.wantFromScripts([]row{{"touch new", want}, {"touch ../data/new", inReadOnlyData("new")}})

	// A message that names no file is taken to be about the working directory.
	want.Path = "$DIR/ws"
	f.wantFromMessages([]row{{"Error: Read-only file system (os error 30)", want}})
}
