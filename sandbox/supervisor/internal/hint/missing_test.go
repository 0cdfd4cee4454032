package hint

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
)

func TestMissingPath(t *testing.T) {
	t.Parallel()
	need(t, "python3", "node", "perl", "busybox", "gcc")
	f := newFixture(t)
	f.write("outside/lib/file", "", 0o644)
	f.write("outside/my lib/file", "", 0o644)
	f.write("outside/sdk/bin/notes", "", 0o755)
	f.symlink("ws/absolute", "$DIR/outside/lib")
	f.symlink("ws/sub/relative", "../absolute")
	f.symlink("ws/loop", "loop")
	f.write("ws/read.py", "open('$DIR/outside/lib/file')", 0o644)
	f.write("ws/guess.py", "open('$DIR/outside/lib/no/such/file')", 0o644)
	f.write("ws/load.js", "require('$DIR/outside/lib/file')", 0o644)
	f.write("ws/main.c", `#include "$DIR/outside/lib/file"`, 0o644)
	f.write("ws/log", "cat: $DIR/outside/lib/file: No such file or directory\n", 0o644)
	want := Hint{Kind: PathNotMounted, Path: "$DIR/outside/lib", Flag: "--ro $DIR/outside/lib"}
	f.wantFromScripts([]row{
		{"cat ../outside/lib/file", want},
		{"cd ../outside/lib; echo carried on", want},
		{"wc < $DIR/outside/lib/file 2>&1", want},
		{"dash -c 'echo > ../outside/lib/new'", want},
		{"busybox cat $DIR/outside/lib/file", want},
		{"perl $DIR/outside/lib/file", want},
		{"cat absolute/file", want},
		{"cat sub/relative/file", want},
		{"python3 read.py", want},
		{"node load.js", want},
		{"gcc -c main.c", want},
		{"cat '$DIR/outside/my lib/file'", Hint{
			Kind: PathNotMounted, Path: "$DIR/outside/my lib", Flag: "--ro '$DIR/outside/my lib'",
		}},
		{"cat ~/.toolrc", Hint{Kind: PathNotMounted, Path: "$DIR/home/.toolrc", Flag: "--ro $DIR/home/.toolrc"}},
		{"cat /etc/absent", Hint{Kind: PathNotMounted, Path: "/etc/absent", Flag: "--ro /etc/absent"}},

		{"cat absent sub/absent ../data/absent /usr/absent /absent/file", noHint},
		{"cat loop/file absent", noHint},
		{"python3 guess.py", noHint},
		{"cat notes", noHint},
		{"cat log; false", noHint},
	})

	f.facts.GrantedDirectories = []string{f.path("outside/lib")}
	f.wantFromScripts([]row{{"cat ../outside/lib/absent", noHint}})
}

func TestHintsDoNotRevealTheHostsFiles(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.write("outside/lib/other", "", 0o644)
	f.write("outside/tool/bin/other", "", 0o644)
	f.write("outside/sdk/bin/interpreter", "", 0o755)
	for _, script := range []string{
		"cat $DIR/outside/lib/file", "cat $DIR/home/.toolrc",
		"$DIR/outside/lib/program", "$DIR/outside/tool/bin/program",
	} {
		facts := f.run(script)
		_, without := Explain(facts)
		_, name, _ := strings.Cut(script, "$DIR/")
		f.write(name, "#!$DIR/outside/sdk/bin/interpreter\n", 0o755)
		_, with := Explain(facts)
		if !slices.Equal(with, without) || len(with) != 1 {
			t.Errorf("%s\nwith the file: %+v\nwithout: %+v", script, with, without)
		}
	}
}

func TestMissingRepository(t *testing.T) {
	t.Parallel()
	need(t, "git")
	f := newFixture(t)
	f.wantFromScripts([]row{{"git status", noHint}})

	// This .git is not a repository, so git fails as it does when .git is not mounted.
	f.write("ws/.git/placeholder", "", 0o644)
	f.write("ws/part/file", "", 0o644)
	f.wantFromScripts([]row{{"git status", noHint}})

	f.facts.Cwd, f.setup = f.path("ws/part"), "true"
	f.load(policy.Options{})
	f.wantFromScripts([]row{
		{"git status", Hint{Kind: RepositoryNotMounted, Path: "$DIR/ws", Flag: "--workspace $DIR/ws"}},
		{"cd $DIR/data && git status", noHint},
		{"git --git-dir=absent status", noHint},
	})

	// The workspace may have a .git of its own, so the one further up must not be blamed.
	f.facts.Filesystem = fakeHost{lstatErrors: map[string]error{f.path("ws/part/.git"): unix.EMFILE}}
	f.wantFromScripts([]row{{"git status", noHint}})
}
