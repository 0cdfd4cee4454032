package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

func TestTmpIsWritableAndPrivateToTheSession(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Env = append(f.Env, "TMPDIR="+f.Mkdir("unmounted"))
		name := f.Dir + "-note"
		c := f.Serve()
		c.WantOutput(`echo a > "$(mktemp)" && echo b > "$(mktemp -d)/b" && echo c > "$TMPDIR/c" && ` +
			`test -w /var/tmp && echo kept > ` + name)
		c.WantOutput("wc -c <<EOF\n"+strings.Repeat("123456789\n", 20000)+"EOF", "200000")
		c.WantOutput("cat "+name, "kept")
		other := c.Run("run_bash", harness.Arguments{Command: "cat " + name, SessionID: "other"})
		if other.ExitCode != 1 || harness.Causes(other) != "" {
			t.Errorf("another session got %+v", other)
		}
		// The workspace lies under /tmp, and is the host's all the same.
		c.WantOutput("cp " + name + " note")
		if _, err := os.Stat(name); err == nil || f.Read("ws/note") != "kept\n" {
			t.Error("/tmp is not private, or the workspace is")
		}
	})
}

// Each project has one script that builds and tests, and a second that shows that the cache is warm. The Go project
// leaves "go test" to TestRunGoTestInARealProject, because its first run compiles much of the standard library.
func TestPrivateHomeKeepsBuildCaches(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.PrependPath(bringGo(f), bringRust(f, t))
		f.Write("home/.gitconfig", "[user]\nname = Test Author\nemail = author@example.test\n")
		f.Write("ws/go/go.mod", "module example.test/sum\n\ngo 1.18\n")
		f.Write("ws/go/sum.go", "package sum\n\nfunc Sum(a, b int) int { return a + b }\n")
		f.Write("ws/py/test_sum.py",
			"import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(1 + 2, 3)\n")
		f.Write("ws/js/dep/package.json", `{"name": "dep", "version": "1.0.0"}`)
		f.Write("ws/js/dep/index.js", "exports.three = 3")
		f.Write("ws/js/package.json", `{"scripts": {"test": "node -p 'require(\"dep\").three * 111'"}}`)
		f.Write("ws/c/sum.c", "int main(void) { return 0; }\n")
		f.Write("ws/rs/Cargo.toml", "[package]\nname = \"sum\"\nversion = \"0.1.0\"\n[lib]\ndoctest = false\n")
		f.Write("ws/rs/src/lib.rs", "#[test]\nfn sum() { assert_eq!(1 + 2, 3) }\n")
		before := f.HomeListing()

		projects := []struct{ first, built, second, cached string }{
			{"cd go; go build -v", "example.test/sum", `cd go; echo "compiled: [$(go build -v 2>&1)]"`, "compiled: []"},
			{"cd py; python3 -m venv --without-pip --system-site-packages v && v/bin/python -m unittest", "OK",
				"cd py; v/bin/python -v -m unittest 2>&1 | grep 'test_sum.*matches'", "matches"},
			{"cd js; npm pack -s ./dep && npm install --offline ./dep-1.0.0.tgz && npm test", "333",
				"cd js; rm -r node_modules; ls ~/.npm && npm ci --offline && npm test", "_cacache"},
			{"cd c; make sum && ./sum", "sum.c", "cd c; make sum && ./sum", "up to date"},
			{"cd rs; cargo test --offline", "1 passed", "cd rs; cargo test --offline -v", "Fresh sum"},
			{"git init -q && git commit -q --allow-empty -m first", "", "git log --format=%an", "Test Author"},
		}
		first := f.Serve()
		for _, p := range projects {
			first.WantOutput(p.first, p.built)
		}
		harness.Check(t, first.Close())
		second := f.Serve()
		for _, p := range projects {
			second.WantOutput(p.second, p.cached)
		}
		if f.HomeListing() != before {
			t.Error("the real home has changed")
		}
	})
}

func TestToolchainUnderTheHomeRunsOrGetsAHint(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// Each tool needs a file from ../lib, so mounting only its bin directory is not enough.
		const tool = "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../lib/word\"\n"
		install := func(root, name string) string {
			f.Write("home/"+root+"/lib/word", name+" works\n")
			return f.WriteProgram("home/"+root+"/bin/"+name, tool)
		}
		symlink := func(target, rel string) {
			harness.Check(t, os.Symlink(target, f.Mkdir(filepath.Dir(rel))+"/"+filepath.Base(rel)))
		}
		symlink(install(".local/share/pipx/venvs/a", "from-pipx"), "home/.local/bin/from-pipx")
		odd := install("odd sdk", "odd")
		symlink(install("apps/linked-1.0", "linked"), "home/.local/bin/linked")
		install("versions/2", "current")
		symlink(f.Path("home/versions/2"), "home/current")
		f.WriteProgram("ws/script", "#!"+install("lang", "lang")+"\n")
		f.WriteProgram("ws/by-env", "#!/usr/bin/env odd\n")
		symlink(install("snake", "snake"), "ws/venv/bin/snake")
		f.Write("ws/Makefile", "all:\n\t@odd\n")
		f.PrependPath(filepath.Dir(install(".nvm/versions/node/v1", "from-nvm")),
			filepath.Dir(install(".pyenv", "from-pyenv")),
			f.Path("home/.local/bin"), filepath.Dir(odd), f.Path("home/current/bin"), f.Path("ws/venv/bin"))
		f.Cordon("run", "-c", "from-nvm; from-pyenv; from-pipx").
			Want(t, 0, "from-nvm works", "from-pyenv works", "from-pipx works")

		flag := regexp.MustCompile(`--ro ('[^']+'|\S+)`)
		for _, row := range []struct {
			root string
			args []string
		}{
			{"odd sdk", []string{"--", "odd"}},
			{"odd sdk", []string{"-c", "odd; echo carried on"}},
			{"odd sdk", []string{"-c", "sh -c odd"}},
			{"odd sdk", []string{"--", "make"}},
			{"odd sdk", []string{"--", "./by-env"}},
			{"odd sdk", []string{"--", "python3", "-c", "import subprocess; subprocess.run(['odd'])"}},
			{"odd sdk", []string{"--", "node", "-e", "child_process.execFileSync('odd', {stdio: 'inherit'})"}},
			{"apps/linked-1.0", []string{"-c", "linked"}},
			{"current", []string{"--", "current"}},
			{"lang", []string{"--", "./script"}},
			{"lang", []string{"-c", "./script"}},
			{"snake", []string{"-c", "venv/bin/snake"}},
			{"snake", []string{"-c", "snake"}},
		} {
			result := f.Result(row.args...)
			root := f.Path("home/" + row.root)
			named := flag.FindAllStringSubmatch(harness.Causes(result), -1)
			if len(named) != 1 || strings.Trim(named[0][1], "'") != root {
				t.Errorf("%q: want one --ro %s, got %q after %q", row.args, root, result.Hints, result.Stderr)
			}
			f.Cordon(append([]string{"run", "--ro", root}, row.args...)...).Want(t, 0, " works")
		}
	})
}

func TestLocalIPCWorks(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/ipc.py", `import asyncio, multiprocessing
async def answer(reader, writer):
    writer.write((await reader.readline()).upper())
    writer.close()
async def main():
    async with await asyncio.start_unix_server(answer, "app.sock"):
        reader, writer = await asyncio.open_unix_connection("app.sock")
        writer.write(b"socket\n")
        print(await reader.read())
    child = await asyncio.create_subprocess_exec("echo", "child", stdout=asyncio.subprocess.PIPE)
    print(await child.communicate())
if __name__ == "__main__":
    asyncio.run(main())
    with multiprocessing.Pool(2) as pool:
        print(pool.map(abs, [-1, -2]))
`)
		f.Write("ws/ipc.js", `const cp = require("child_process");
if (process.send) process.send("forked", () => process.disconnect());
else {
  console.log(cp.execFileSync("cat", {input: "piped"}).toString());
  cp.fork(__filename).on("message", message => console.log(message));
}`)
		const script = "python3 ipc.py && node ipc.js"
		f.Finish(f.Unconfined("bash", "-c", script)).Want(t, 0, "SOCKET", "child", "[1, 2]", "piped", "forked").
			WantEqual(t, "MCP", harness.OutcomeOf(t, f.Serve().Bash("rm -f app.sock; "+script)))
	})
}

func TestCommandsHaveTheCallersIdentity(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Finish(f.Unconfined("git", "init", "-q")).Want(t, 0)
		c := f.Serve()
		c.WantOutput(`test "$(whoami)" = "$USER" && test "$(getent passwd "$USER" | cut -d: -f6)" = ~ && id -gn && id`,
			fmt.Sprintf("uid=%d(", f.UID), fmt.Sprintf("gid=%d(", f.GID))
		c.WantOutput("echo to-out > /dev/stdout && echo to-err > /dev/stderr", "to-out", "to-err")
		c.WantOutput("mkdir dir && touch dir/file && test -O dir/file && git add dir && git status --short",
			"A  dir/file")
		o := f.Finish(f.Unconfined("find", ".", "!", "-uid", fmt.Sprint(f.UID), "-o", "!", "-gid", fmt.Sprint(f.GID)))
		if o != (harness.Outcome{}) {
			t.Errorf("not the caller's: %+v", o)
		}
	})
}

func TestSessionSurvivesAReportedLimit(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		flags := []string{"--pids", "32", "--memory", "64M"}
		if refusesLimit(t, f, flags...) {
			return
		}
		c := f.Serve(flags...)
		// The test forks from Perl, because bash retries a refused fork for half a minute.
		f.Write("ws/sleepers.pl", `for (1..100) { my $p = fork // next; $p or exec "sleep", 60; `+
			`push @all, $p } kill 9, @all; 1 while wait > 0`)
		for _, row := range []struct{ script, limit, hint string }{
			{"perl sleepers.pl; true", "pids", "32 (--pids"},
			{"probe allocate 200; true", "memory", "64M (--memory"},
		} {
			result := c.Bash(row.script)
			wantLimit(t, result, row.limit, "", row.hint)
			if result.ExitCode != 0 {
				t.Errorf("%s: %+v", row.script, result)
			}
			wantLimit(t, c.Bash("echo on"), "", "on\n", "")
		}
	})
}

func TestMissingPathWarnsAndUnknownKeyStops(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Configure("filesystem: {read_only: [~/absent]}")
		f.Cordon("run", "--", "echo", "it ran").Want(t, 0, "it ran", "~/absent does not exist")
		f.Serve().WantOutput("echo it ran", "it ran")

		f.Configure("filesystem:\n  readonly: [/opt]")
		f.Cordon("run", "--", "touch", "ran").Want(t, 104, "readonly", "config.yaml:2")
		f.Cordon("serve").Want(t, 104, "readonly")
		if f.Exists("ws/ran") {
			t.Error("the command ran")
		}
	})
}

func TestReadOnlyHintAppearsOnlyForARealRefusal(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/file", "Read-only file system\n")
		data := f.Mkdir("data")
		f.Cordon("run", "--ro", data, "--", "touch", data+"/new").Want(t, 1, "hint: "+data+"/new", "--rw "+data)
		f.Cordon("run", "--rw", data, "--", "touch", data+"/new").Want(t, 0)
		result := f.Result("--ro", data, "--", "grep", "absent", "file", data+"/new")
		if result.ExitCode != 1 || harness.Causes(result) != "" {
			t.Errorf("%+v", result)
		}
	})
}

func TestCommandListsMatchThroughWrappers(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.WriteProgram("home/go/bin/go", "#!/bin/sh\necho \"go $*\"\n")
		f.PrependPath(f.Path("home/go/bin"))
		f.Configure("commands: {write: [go test]}")
		c := f.Serve()
		for _, script := range []string{
			"go test", "CI=1 go test ./... 2>&1", "timeout 60 go test",
			"cd . && env CI=1 nice -n 5 go 'test' -run 'A|B' >log", "(time go test) 2>/dev/null || exit 1",
		} {
			c.WantOutput(script)
		}
		for script, refused := range map[string]string{
			"go test && touch ran": `"touch"`, "timeout 60 go test | tee ran": `"tee"`,
			"go test $(touch ran)": `"touch"`, "go test; go run .": `"go run"`,
		} {
			result := c.Bash(script)
			if result.Status != supervisor.StatusDenied || !strings.Contains(result.Error.Message, refused) ||
				strings.Contains(result.Error.Message, "go test") || f.Exists("ws/ran") {
				t.Errorf("%s: %+v (%v)", script, result, result.Error)
			}
		}
	})
}
