package hint

import (
	"testing"

	"golang.org/x/sys/unix"
)

func needsSDK(program string) Hint {
	return Hint{Kind: ProgramNotMounted, Path: program, Flag: "--ro $DIR/outside/sdk", Setting: "filesystem.read_only"}
}

func TestMissingProgramInOutput(t *testing.T) {
	t.Parallel()
	need(t, "python3", "node", "make")
	f := newFixture(t)
	f.write("outside/sdk/bin/tool", "", 0o755)
	f.write("ws/Makefile", "tool:\n\t@tool\n", 0o644)
	f.write("ws/direct", "#!$DIR/outside/sdk/bin/tool\n", 0o755)
	f.write("ws/by-env", "#!/usr/bin/env tool\n", 0o755)
	f.write("ws/orphan", "#!/absent/interpreter\n", 0o755)
	f.symlink("ws/venv/bin/python-of-venv", "$DIR/outside/sdk/bin/tool")
	want := needsSDK("tool")
	f.wantFromScripts([]row{
		{"tool --version", want},
		{"dash -c tool", want},
		{"env tool", want},
		{"timeout 60 tool", want},
		{"make tool", want},
		{"./by-env", want},
		{`python3 -c 'import subprocess; subprocess.run(["tool"])'`, want},
		{`node -e 'child_process.execFileSync("tool")'`, want},
		{"$DIR/outside/sdk/bin/tool", needsSDK("$DIR/outside/sdk/bin/tool")},
		{"./direct", needsSDK("$DIR/ws/direct")},
		{"python-of-venv", needsSDK("python-of-venv")},

		{"no-such-program", noHint},
		{"./orphan", noHint},
		{"python3 -c 'import sys; open(sys.argv[1])' tool", noHint},
	})
}

func TestMissingProgramAtStart(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.write("outside/sdk/bin/tool", "", 0o755)
	f.write("outside/runtime/bin/interpreter", "", 0o755)
	f.write("outside/sdk/bin/script", "#!$DIR/outside/runtime/bin/interpreter\n", 0o755)
	f.write("ws/by-env", "#!/usr/bin/env -S tool --flag\n", 0o755)
	f.write("ws/not-executable", "#!/usr/bin/env tool\n", 0o644)
	f.write("ws/own-interpreter", "#!$DIR/ws/own-interpreter\n", 0o755)
	// Opening this for reading would block the supervisor.
	check(t, unix.Mkfifo(f.path("ws/fifo"), 0o755))
	both := needsSDK("script")
	both.Flag += " --ro $DIR/outside/runtime"
	for name, want := range map[string]Hint{
		"tool": needsSDK("tool"), "./by-env": needsSDK("$DIR/ws/by-env"), "script": both,

		"": noHint, "absent": noHint, "sh": noHint,
		"./not-executable": noHint, "./own-interpreter": noHint, "./fifo": noHint,
	} {
		f.compare(name, MissingProgram(f.facts, name), want)
	}
}

// A command must not be able to have the supervisor read a file for it.
func TestInterpreterIsReadOnlyFromVisibleFiles(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.write("outside/sdk/bin/tool", "", 0o755)
	for _, name := range []string{"ws/visible/script", "ws/hidden/script", "outside/private/script"} {
		f.write(name, "#!/usr/bin/env tool\n", 0o755)
	}
	f.facts.Policy.Hidden = append(f.facts.Policy.Hidden, f.path("ws/hidden"))
	f.symlink("ws/to-visible", "visible")
	f.symlink("ws/to-hidden", "hidden")
	f.symlink("ws/to-outside", "$DIR/outside/private")
	for name, want := range map[string]Hint{
		"to-visible/script": needsSDK("$DIR/ws/to-visible/script"),
		"hidden/script":     noHint, "to-hidden/script": noHint, "to-outside/script": noHint,
	} {
		f.compare(name, MissingProgram(f.facts, name), want)
	}
}

func TestBlockedProgram(t *testing.T) {
	t.Parallel()
	need(t, "rsync")
	f := newFixture(t)
	f.configure("commands: {blocked: [rsync]}")
	f.write("ws/plain", "", 0o644)
	f.setup += "; mount --bind plain /usr/bin/rsync"
	want := Hint{Kind: ProgramBlocked, Path: "rsync", Setting: "commands.blocked"}
	f.wantFromScripts([]row{{"rsync --version", want}, {"dash -c 'rsync --version'", want}, {"./plain", noHint}})
}
