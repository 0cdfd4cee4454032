package test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// program writes an executable file.
func (f *fixture) program(rel, text string) string {
	f.t.Helper()
	path := f.write(rel, text)
	check(f.t, os.Chmod(path, 0o755))
	return path
}

func (f *fixture) searchFirst(dirs ...string) {
	f.env = append(f.env, "PATH="+strings.Join(dirs, ":")+":"+binDir+":/usr/bin:/bin:/usr/sbin:/sbin")
}

// homeListing describes every file of the real home.
func (f *fixture) homeListing() string {
	f.t.Helper()
	var listing strings.Builder
	check(f.t, filepath.WalkDir(f.home, func(path string, entry fs.DirEntry, err error) error {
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

// prints runs a script that must succeed, with each of the texts in its output.
func (c *client) prints(script string, texts ...string) {
	c.t.Helper()
	result := c.bash(script)
	if result.Error != nil {
		c.t.Fatalf("%s: %v", script, result.Error)
	}
	outcome{result.Stdout, result.Stderr, result.ExitCode}.want(c.t, 0, texts...)
}

func TestScenario06ScratchSpace(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.env = append(f.env, "TMPDIR="+f.mkdir("unmounted"))
		name := f.dir + "-note"
		c := f.serve()
		c.prints(`echo a > "$(mktemp)" && echo b > "$(mktemp -d)/b" && echo c > "$TMPDIR/c" && test -w /var/tmp && echo kept > ` + name)
		c.prints("wc -c <<EOF\n"+strings.Repeat("123456789\n", 20000)+"EOF", "200000")
		c.prints("cat "+name, "kept")
		if other := c.run("run_bash", arguments{Command: "cat " + name, SessionID: "other"}); other.ExitCode != 1 || causes(other) != "" {
			t.Errorf("another session got %+v", other)
		}
		// The workspace lies under /tmp, and is the host's all the same.
		c.prints("cp " + name + " note")
		if _, err := os.Stat(name); err == nil || f.read("ws/note") != "kept\n" {
			t.Error("/tmp is not private, or the workspace is")
		}
	})
}

// Each project has a script that builds and tests, and then one that also shows the cache to be warm.
// TestRunGoTestInARealProject has "go test", whose first run compiles half the standard library.
func TestScenario07UsableHome(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.searchFirst(f.bringGo(), f.bringRust(t))
		f.write("home/.gitconfig", "[user]\nname = Test Author\nemail = author@example.test\n")
		f.write("ws/go/go.mod", "module example.test/sum\n\ngo 1.18\n")
		f.write("ws/go/sum.go", "package sum\n\nfunc Sum(a, b int) int { return a + b }\n")
		f.write("ws/py/test_sum.py", "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(1 + 2, 3)\n")
		f.write("ws/js/dep/package.json", `{"name": "dep", "version": "1.0.0"}`)
		f.write("ws/js/dep/index.js", "exports.three = 3")
		f.write("ws/js/package.json", `{"scripts": {"test": "node -p 'require(\"dep\").three * 111'"}}`)
		f.write("ws/c/sum.c", "int main(void) { return 0; }\n")
		f.write("ws/rs/Cargo.toml", "[package]\nname = \"sum\"\nversion = \"0.1.0\"\n[lib]\ndoctest = false\n")
		f.write("ws/rs/src/lib.rs", "#[test]\nfn sum() { assert_eq!(1 + 2, 3) }\n")
		before := f.homeListing()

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
		first := f.serve()
		for _, p := range projects {
			first.prints(p.first, p.built)
		}
		check(t, first.Close())
		second := f.serve()
		for _, p := range projects {
			second.prints(p.second, p.cached)
		}
		if f.homeListing() != before {
			t.Error("the real home has changed")
		}
	})
}

func TestScenario08ToolchainUnderTheHome(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		// Each is a program that needs a file beside its folder.
		const tool = "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../lib/word\"\n"
		install := func(root, name string) string {
			f.write("home/"+root+"/lib/word", name+" works\n")
			return f.program("home/"+root+"/bin/"+name, tool)
		}
		link := func(target, rel string) {
			check(t, os.Symlink(target, f.mkdir(filepath.Dir(rel))+"/"+filepath.Base(rel)))
		}
		link(install(".local/share/pipx/venvs/a", "from-pipx"), "home/.local/bin/from-pipx")
		odd := install("odd sdk", "odd")
		link(install("apps/linked-1.0", "linked"), "home/.local/bin/linked")
		install("versions/2", "current")
		link(f.path("home/versions/2"), "home/current")
		f.program("ws/script", "#!"+install("lang", "lang")+"\n")
		f.program("ws/by-env", "#!/usr/bin/env odd\n")
		link(install("snake", "snake"), "ws/venv/bin/snake")
		f.write("ws/Makefile", "all:\n\t@odd\n")
		f.searchFirst(filepath.Dir(install(".nvm/versions/node/v1", "from-nvm")), filepath.Dir(install(".pyenv", "from-pyenv")),
			f.path("home/.local/bin"), filepath.Dir(odd), f.path("home/current/bin"), f.path("ws/venv/bin"))
		f.cordon("run", "-c", "from-nvm; from-pyenv; from-pipx").want(t, 0, "from-nvm works", "from-pyenv works", "from-pipx works")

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
			result := f.result(row.args...)
			root := f.path("home/" + row.root)
			if named := flag.FindAllStringSubmatch(causes(result), -1); len(named) != 1 || strings.Trim(named[0][1], "'") != root {
				t.Errorf("%q: want one --ro %s, got %q after %q", row.args, root, result.Hints, result.Stderr)
			}
			f.cordon(append([]string{"run", "--ro", root}, row.args...)...).want(t, 0, " works")
		}
	})
}

func TestScenario09LocalIPC(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("ws/ipc.py", `import asyncio, multiprocessing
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
		f.write("ws/ipc.js", `const cp = require("child_process");
if (process.send) process.send("forked", () => process.disconnect());
else {
  console.log(cp.execFileSync("cat", {input: "piped"}).toString());
  cp.fork(__filename).on("message", message => console.log(message));
}`)
		const script = "python3 ipc.py && node ipc.js"
		f.finish(f.plain("bash", "-c", script)).want(t, 0, "SOCKET", "child", "[1, 2]", "piped", "forked").
			equals(t, "MCP", outcomeOf(t, f.serve().bash("rm -f app.sock; "+script)))
	})
}

func TestScenario11Identity(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.finish(f.plain("git", "init", "-q")).want(t, 0)
		c := f.serve()
		c.prints(`test "$(whoami)" = "$USER" && test "$(getent passwd "$USER" | cut -d: -f6)" = ~ && id -gn && id`, fmt.Sprintf("uid=%d(", f.uid), fmt.Sprintf("gid=%d(", f.gid))
		c.prints("echo to-out > /dev/stdout && echo to-err > /dev/stderr", "to-out", "to-err")
		c.prints("mkdir dir && touch dir/file && test -O dir/file && git add dir && git status --short", "A  dir/file")
		if o := f.finish(f.plain("find", ".", "!", "-uid", fmt.Sprint(f.uid), "-o", "!", "-gid", fmt.Sprint(f.gid))); o != (outcome{}) {
			t.Errorf("not the caller's: %+v", o)
		}
	})
}

func TestScenario15Ceiling(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		flags := []string{"--pids", "32", "--memory", "64M"}
		if refusesLimit(t, f, flags...) {
			return
		}
		c := f.serve(flags...)
		// Not bash's own "&", which retries a refused fork for half a minute.
		f.write("ws/sleepers.pl", `for (1..100) { my $p = fork // next; $p or exec "sleep", 60; push @all, $p } kill 9, @all; 1 while wait > 0`)
		for _, row := range []struct{ script, limit, hint string }{
			{"perl sleepers.pl; true", "pids", "32 (--pids"},
			{"probe allocate 200; true", "memory", "64M (--memory"},
		} {
			result := c.bash(row.script)
			if wantLimit(t, result, row.limit, "", row.hint); result.ExitCode != 0 {
				t.Errorf("%s: %+v", row.script, result)
			}
			wantLimit(t, c.bash("echo on"), "", "on\n", "")
		}
	})
}

func TestScenario17SetUp(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.configure("filesystem: {read_only: [~/absent]}")
		f.cordon("run", "--", "echo", "it ran").want(t, 0, "it ran", "~/absent does not exist")
		f.serve().prints("echo it ran", "it ran")

		f.configure("filesystem:\n  readonly: [/opt]")
		f.cordon("run", "--", "touch", "ran").want(t, 104, "readonly", "config.yaml:2")
		f.cordon("serve").want(t, 104, "readonly")
		if f.exists("ws/ran") {
			t.Error("the command ran")
		}
	})
}

func TestScenario18RightExplanation(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("ws/file", "Read-only file system\n")
		data := f.mkdir("data")
		f.cordon("run", "--ro", data, "--", "touch", data+"/new").want(t, 1, "hint: "+data+"/new", "--rw "+data)
		f.cordon("run", "--rw", data, "--", "touch", data+"/new").want(t, 0)
		if result := f.result("--ro", data, "--", "grep", "absent", "file", data+"/new"); result.ExitCode != 1 || causes(result) != "" {
			t.Errorf("%+v", result)
		}
	})
}

func TestScenario19Matching(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.program("home/go/bin/go", "#!/bin/sh\necho \"go $*\"\n")
		f.searchFirst(f.path("home/go/bin"))
		f.configure("commands: {write: [go test]}")
		c := f.serve()
		for _, script := range []string{
			"go test", "CI=1 go test ./... 2>&1", "timeout 60 go test", "cd . && env CI=1 nice -n 5 go 'test' -run 'A|B' >log", "(time go test) 2>/dev/null || exit 1",
		} {
			c.prints(script)
		}
		for script, refused := range map[string]string{
			"go test && touch ran": `"touch"`, "timeout 60 go test | tee ran": `"tee"`, "go test $(touch ran)": `"touch"`, "go test; go run .": `"go run"`,
		} {
			if result := c.bash(script); result.Status != supervisor.StatusDenied || !strings.Contains(result.Error.Message, refused) ||
				strings.Contains(result.Error.Message, "go test") || f.exists("ws/ran") {
				t.Errorf("%s: %+v (%v)", script, result, result.Error)
			}
		}
	})
}

// causes returns a result's hints, but for the one that every command gets where there is no cgroup.
func causes(result supervisor.Result) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(result.Hints), func(hint string) bool { return strings.Contains(hint, "limits are not enforced") }), "\n")
}
