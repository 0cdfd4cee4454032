package test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor"
)

const aside = ".cordon-quarantine"

// onHost runs a script as the caller, with no sandbox.
func (f *fixture) onHost(script string) string {
	f.t.Helper()
	return f.finish(f.plain("bash", "-ec", script)).want(f.t, 0).stdout
}

// makeRepository commits a file in the workspace.
func (f *fixture) makeRepository() {
	f.write("home/.gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n[init]\ndefaultBranch = main\n")
	f.onHost("git init -q; echo one > file; git add -A; git commit -qm first")
}

func hinted(t testing.TB, result supervisor.Result, texts ...string) {
	t.Helper()
	if !slices.ContainsFunc(result.Hints, func(hint string) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(hint, text) })
	}) {
		t.Errorf("%s: no hint has %q: %q\n%s%s", result.Command, texts, result.Hints, result.Stdout, result.Stderr)
	}
}

// refused runs a script that must fail with one hint, which has the texts.
func (c *client) refused(script string, texts ...string) {
	c.t.Helper()
	result := c.bash(script)
	result.Hints = slices.DeleteFunc(result.Hints, func(hint string) bool { return strings.Contains(hint, "not enforced") })
	if result.ExitCode <= 0 || strings.Contains(result.Stdout, "canary") || len(result.Hints) != 1 {
		c.t.Errorf("%s: %+v", script, result)
	}
	hinted(c.t, result, texts...)
}

func TestScenario01LinkedWorktree(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.makeRepository()
		f.onHost("git worktree add -q ../linked; mkdir ../forged ../direct; cp ../linked/.git ../forged; echo gitdir: $PWD/.git > ../direct/.git")
		c := f.serve("--workspace", f.path("linked"))
		c.output("echo two > file; git add -A; git commit -qm second; git gc -q")
		if got := f.onHost("git log --format=%s linked; git status --short"); got != "second\nfirst\n" {
			t.Errorf("the host sees %q", got)
		}
		c.bash("echo planted > " + f.path("ws/file"))
		c.refused("git config core.fsmonitor planted", "--unprotect", "ws/.git/config")
		c.refused("echo planted > "+f.path("ws/.git/hooks/pre-commit"), "--unprotect")
		c.refused("echo planted > "+f.path("ws/.git/worktrees/linked/commondir"), "--unprotect")
		c.refused("echo planted > .git", "--unprotect")
		if f.read("ws/file") != "one\n" {
			t.Error("the main checkout was written to")
		}
		for _, forged := range []string{"forged", "direct"} {
			f.cordon("run", "--workspace", f.path(forged), "--", "cat", f.path("ws/.git/HEAD")).want(t, 1, "No such file")
		}
	})
}

func TestScenario02NoMountPointLeaks(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		empty := func(when string) {
			if names, err := os.ReadDir(f.workspace); err != nil || len(names) > 0 {
				t.Errorf("%s, the workspace has %v (%v)", when, names, err)
			}
		}
		c := f.serve()
		c.output("true")
		empty("after a command")
		c.background("sleep 300")
		empty("during one")
		check(t, c.server.Process.Signal(syscall.SIGKILL))
		eventually(t, "the sandbox's end", func() bool { return len(f.processes()) == 0 })
		empty("after a kill")
	})
}

func TestScenario03LockAndRename(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.makeRepository()
		f.onHost("git init -q --bare ../remote.git; git remote add origin ../remote.git")
		c := f.serve("--rw", f.path("remote.git"))
		job := c.background("sleep 300")
		hinted(t, c.bash("echo kept > /tmp/mark; git push -u origin main"), "--unprotect", ".git/config")
		if got := f.onHost("git -C ../remote.git log --format=%s; git config user.name Grace"); got != "first\n" || f.exists("ws/.git/config.lock") {
			t.Errorf("the remote has %q, or a lock is left", got)
		}
		c.refused("echo '[core]' >> .git/config", "--unprotect")
		c.refused("touch ../remote.git/hooks/post-update", "--unprotect")
		if got := c.output("git config user.name; cat /tmp/mark"); got != "Grace\nkept\n" || c.page(job, 0, 0).Status != supervisor.StatusRunning {
			t.Errorf("after the host's change: %q", got)
		}
		f.cordon("run", "--rw", f.path("remote.git"), "--unprotect", ".git/config", "-c", "git push -u origin main && git config branch.main.remote").want(t, 0, "origin\n")
	})
}

func TestScenario04Links(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.makeRepository()
		f.onHost(`mkdir hooks scripts conf; echo canary > conf/local; echo : > scripts/check; rm -r .git/hooks; ln -s ../hooks .git/hooks
			ln -s ../scripts/check hooks/pre-push; ln -s conf/local .env; ln -s nowhere dangling; ln -s absent .envrc; ln -s loop .env.loop; ln -s .env.loop loop
			ln -s ws ../alias`)
		c := f.serve("--workspace", f.path("alias"))
		c.output("cd " + f.path("alias") + "; echo two > file; git add -A; git commit -qm second; echo > scripts/other")
		for _, script := range []string{"cat .env", "cat conf/local", "mv .env moved", "mv conf elsewhere"} {
			c.refused(script, "--unmask", "ws/.env ")
		}
		for _, script := range []string{"echo x > .git/hooks/pre-commit", "echo x > hooks/pre-commit", "echo x > scripts/check", "rm .git/hooks", "mv scripts other"} {
			c.refused(script, "--unprotect")
		}
		hinted(t, c.bash("echo planted > absent"), "absent"+aside)
		f.cordon("run", "--workspace", f.path("alias"), "--unmask", ".env", "--", "cat", ".env").want(t, 0, "canary")
	})
}

func TestContainMaskedPaths(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("ws/app/.env", "canary")
		f.write("shared/.ssh/key", "canary")
		f.write("ws/key.pem", "canary")
		f.configure("filesystem: {masked: ['*.pem']}")
		const script = "probe read app/.env , read ../shared/.ssh/key , read key.pem"
		flags := []string{"run", "--ro", binDir, "--ro", f.path("shared"), "-c", script}
		f.cordon(flags...).want(t, 0, "EACCES\nEACCES\nEACCES\n")
		f.cordon(append(flags, "--unmask", "app", "--unmask", f.path("shared/.ssh"), "--unmask", "key.pem")...).want(t, 0, "ok\nok\nok\n")
	})
}

func TestContainProtectedPaths(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("ws/.git/config", "")
		f.write("ws/.git/hooks/old", "")
		f.write("ws/.vscode/tasks.json", "")
		const script = `exec 2>&-; for p in .git/config .git/hooks/new .vscode/tasks.json .mcp.json; do echo >> $p && echo $p; done
			mv .git moved && mv moved .git && echo moved; :`
		if got := f.cordon("run", "-c", script).want(t, 0, "--unprotect").stdout; got != ".mcp.json\n" || f.exists("ws/.mcp.json") || !f.exists("ws/.mcp.json"+aside) {
			t.Errorf("written: %q", got)
		}
		f.cordon("run", "--unprotect", ".", "-c", script).want(t, 0, ".git/config\n.git/hooks/new\n.vscode/tasks.json\n.mcp.json\nmoved\n")
		if !f.exists("ws/.mcp.json") {
			t.Error("an unprotected path was quarantined")
		}
	})
}

func TestScenario05DenyInsideAllow(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("ws/.env.test", "tracked\n")
		f.write("ws/.aws/README", "tracked\n")
		f.makeRepository()
		for _, name := range []string{"apps/web/.env", ".env.local", ".aws/credentials"} {
			f.write("ws/"+name, "canary")
		}
		f.write("ws/.env.example", "example\n")
		f.write("ws/venv/.env/pyvenv.cfg", "venv\n")
		c := f.serve()
		c.refused("cat .env.local", "--unmask "+f.path("ws/.env.local"))
		c.refused("cat .aws/credentials", "--unmask")
		f.write("ws/.env", "canary")
		c.refused("cat .env", "--unmask "+f.path("ws/.env")+" ")
		c.refused("cd apps/web; cat .env", "--unmask "+f.path("ws/apps/web/.env"))
		c.raw("read_file", `{"path":".env"}`).want(t, 1, "--unmask")
		got := c.output(`set -e; cat .env.example .env.test .aws/README venv/.env/pyvenv.cfg; git mv file apps/web; echo more >> .env.test
			git add -A; git stash -q; git stash pop -q; git stash -qu; git stash pop -q; git add -A; git commit -qm second; git status --short; git ls-files`)
		if want := "example\ntracked\ntracked\nvenv\n.aws/README\n.env.example\n.env.test\napps/web/file\nvenv/.env/pyvenv.cfg\n"; got != want || f.read("ws/.env") != "canary" {
			t.Errorf("got %q", got)
		}
	})
}

func TestMasksSurviveWhatACommandCanPrepare(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.makeRepository()
		f.write("ws/z/.env", "canary")
		for name, preparation := range map[string]string{
			"a false index entry": "git update-index --add --cacheinfo 100644,$(git rev-parse :file),z/.env",
			"a crowd":             "mkdir -p a{1..600}; touch z/{1..300}",
			"a closed folder":     "chmod 0 z",
			"a move":              "mkdir -p b/c/d/e/f; mv z b/c/d/e/f; ln z/.env copy; :",
		} {
			f.cordon("run", "--yes", "-c", preparation).want(t, 0)
			if o := f.cordon("run", "-c", "chmod 755 z; cat z/.env b/c/d/e/f/z/.env copy"); strings.Contains(o.stdout, "canary") || o.status != 1 {
				t.Errorf("after %s: %+v", name, o)
			}
		}
		// Only somebody who can read it can really add it.
		f.onHost("git add z/.env")
		f.cordon("run", "--", "cat", "z/.env").want(t, 0, "canary")
	})
}

func TestMasksInAnApprovedDirectory(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.configure("security: {directory_mode: auto}")
		f.write("other/.env", "canary")
		f.write("other/.claude/settings.json", "{}")
		f.write("home/.ssh/key", "canary")
		c := f.serve()
		spy := c.background(fmt.Sprintf("until [ -e %s/.env ]; do :; done; cat %[1]s/.env", f.path("other")))
		hinted(t, c.run("run_bash", arguments{Command: "echo > .claude/settings.json", WorkingDir: f.path("other")}), "--unprotect")
		if page := c.finished(spy); !strings.Contains(page.Output, "Permission denied") {
			t.Errorf("a job that was waiting for the mount read %q", page.Output)
		}
		if result := c.run("run_bash", arguments{Command: "cat key", WorkingDir: f.path("home/.ssh")}); result.Status != supervisor.StatusDenied {
			t.Errorf("%+v", result)
		}
		f.cordon("run", "--ro", f.path("home/.ssh"), "-c", "cat ~/.ssh/key").want(t, 1, "--unmask")
	})
}

func TestNewRepositoriesStayWhileHarmless(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.serve()
		for _, script := range []string{
			"git init -qb main", "git config user.name Ada; git config user.email a@example.com", "git commit -qm first --allow-empty",
			"git clone -q . lib; git remote add origin lib; git push -qu origin main:side", "git worktree add -q tree", "git worktree remove tree",
			"git -c protocol.file.allow=always submodule -q add $PWD/lib vendor/lib", "git sparse-checkout init",
		} {
			if result := c.bash(script); result.ExitCode != 0 || strings.Contains(strings.Join(result.Hints, ""), "protected") {
				t.Fatalf("%+v", result)
			}
		}
		for path, script := range map[string]string{
			".git/config":                    "git config core.fsmonitor planted",
			".git/hooks":                     "echo planted > .git/hooks/pre-commit",
			".git/commondir":                 "echo ../lib/.git > .git/commondir",
			".git/config.worktree":           "git config --worktree core.pager planted",
			".git/modules/vendor/lib/config": "git -C vendor/lib config core.sshCommand planted",
			"config":                         "mkdir objects refs; cp .git/HEAD .; git config -f config core.fsmonitor planted",
			".config/git":                    "mkdir -p .config/git; chmod 500 .config",
		} {
			hinted(t, c.bash(script), "--unprotect "+f.path("ws/"+path)+" ")
			if data, _ := os.ReadFile(f.path("ws/" + path)); !f.exists("ws/"+path+aside) || strings.Contains(string(data), "planted") {
				t.Errorf("%s was not moved aside", path)
			}
		}
		if got := f.onHost("git config remote.origin.url"); got != "lib\n" || len(f.events(audit.Quarantine)) != 7 {
			t.Errorf("the remote is %q, and the log has %v", got, f.events(audit.Quarantine))
		}

		// What the host makes between two calls is the host's.
		f.write("ws/.envrc", "")
		c.refused("echo > .envrc", "--unprotect")
	})
}

func TestProtectionFollowsGitsConfiguration(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.makeRepository()
		f.onHost("mkdir githooks; git config core.hooksPath githooks; git config include.path ../team.conf")
		c := f.serve()
		c.refused("touch githooks/pre-commit", "--unprotect")
		hinted(t, c.bash("echo > team.conf"), "team.conf"+aside)
		f.cordon("run", "--yes", "--profile", "strict", "--config", f.write("ws/lax.yaml", "limits: {enforce: best_effort}"),
			"-c", "git status --short; touch new && git add new").want(t, 128, "--unprotect "+f.path("ws/.git")+" ")
		f.cordon("run", "--config", "lax.yaml", "-c", "git add -A && git status --short").want(t, 0, "A  new\n")
	})
}

func TestSetuidFilesAreReadOnly(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		check(t, os.Chmod(f.write("ws/bin/tool", "canary"), 0o755|os.ModeSetuid))
		f.cordon("run", "-c", ": <> bin/tool").want(t, 1, "setuid")
		f.cordon("run", "--unprotect", "bin/tool", "-c", ": <> bin/tool").want(t, 0)
	})
}

func TestTwoCordonsInOneRepository(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.makeRepository()
		f.write("ws/.env", "canary")
		first := f.serve()
		wait := first.start(context.Background(), arguments{Command: `touch started; until [ -e go ]; do sleep 0.05; done
			! cat .env && ! touch .git/hooks/x && git commit -qm third --allow-empty`})
		eventually(t, "the first command", func() bool { return f.exists("ws/started") })
		for range 3 {
			if result := f.result("-c", "! cat .env 2>&- && git commit -qm second --allow-empty && git worktree add -q --detach tree$$$RANDOM"); result.ExitCode != 0 {
				t.Errorf("%+v", result)
			}
		}
		f.write("ws/go", "")
		if result := wait(); result.ExitCode != 0 || len(f.events(audit.Quarantine)) > 0 {
			t.Errorf("%+v", result)
		}
		f.onHost("git fsck; test $(git rev-list --count HEAD) = 5")
		f.cordon("audit", "verify").want(t, 0)
	})
}

// The benchmark has the time. This counts what a call does, which does not depend on the machine's load.
func TestScenario20CostDoesNotGrowWithTheTree(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.onHost("for d in p{1..15}; do mkdir $d; echo canary > $d/.env; done; mkdir -p big/{1..40}/{1..40}; touch big/{1..40}/f{1..100}; sleep 0.1")
		watcher, err := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC)
		check(t, err)
		defer syscall.Close(watcher)
		listed := func() bool {
			n, _ := syscall.Read(watcher, make([]byte, 1<<20))
			return n > 0
		}
		watch := func(dirs ...string) {
			for _, dir := range dirs {
				_, err := syscall.InotifyAddWatch(watcher, f.path("ws/"+dir), syscall.IN_ACCESS)
				check(t, err)
			}
		}
		var deep []string
		for i := 1; i <= 40; i++ {
			deep = append(deep, fmt.Sprintf("big/%d", i))
		}
		watch(append(deep, ".", "p1", "big")...)
		c := f.withoutSpares().serve()
		c.refused("cat p15/.env", "--unmask")
		if !listed() {
			t.Fatal("the scan at the start was not seen, so this proves nothing")
		}
		for range 5 {
			c.output("true")
		}
		if listed() {
			t.Error("a call listed a folder that had not changed")
		}
	})
}

func TestScanGoesBeneathFoldersThatARuleNames(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.configure("filesystem: {masked: ['app/*.key']}")
		c := f.serve()
		paths := []string{".docker/.env", ".devcontainer/.env", "app/api/.env"}
		for _, path := range paths {
			f.write("ws/"+path, "canary")
		}
		for _, path := range paths {
			c.refused("cat "+path, "--unmask "+f.path("ws/"+path))
		}
	})
}

func TestEveryFolderAboveTheWorkingDirectoryIsChecked(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("ws/apps/web/.env", "canary")
		f.cordon("run", "--cwd", f.path("ws/apps/web"), "-c", "mkdir ../.vscode").want(t, 0, ".vscode"+aside)
	})
}

func TestANewGitFileMustLeadWhereCordonLooks(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		// The private home is such a place: commands write to it, and the host has it under another name.
		f.cordon("run", "-c", "echo gitdir: "+f.path("elsewhere/.git/modules/x")+" > .git").want(t, 0, ".git"+aside)
	})
}

func TestMasksAreRememberedAfterManyHaveGone(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.makeRepository()
		f.cordon("run", "-c", "touch .env.{1..300}").want(t, 0)
		f.onHost("rm .env.*; echo canary > .env")
		f.cordon("run", "--yes", "-c", "git update-index --add --cacheinfo 100644,$(git rev-parse :file),.env").want(t, 0)
		f.cordon("run", "--", "cat", ".env").want(t, 1, "--unmask")
	})
}

func TestRulesHoldThroughALinkedFolder(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("ws/dotfiles/gh/hosts.yml", "canary")
		f.onHost("ln -s dotfiles .config")
		c := f.serve()
		c.refused("cat dotfiles/gh/hosts.yml", "--unmask")
		c.refused("rm .config", "--unmask")
		hinted(t, c.bash("mkdir .config/autostart"), "autostart"+aside)
		c.output("mkdir .config/other")
		f.cordon("run", "--unmask", "dotfiles/gh", "--", "cat", ".config/gh/hosts.yml").want(t, 0, "canary")
	})
}

func TestProtectionFollowsTheUsersGitSettings(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("home/.gitconfig", "[include]\npath = ~/work.conf\n")
		f.write("home/work.conf", "[core]\nhooksPath = ~/githooks\n")
		f.write("home/githooks/pre-commit", "")
		for _, path := range []string{"work.conf", "githooks/pre-commit"} {
			f.cordon("run", "--rw", f.path("home"), "-c", "echo >> "+f.path("home/"+path)).want(t, 1, "--unprotect")
		}
	})
}

func TestLaterCoversReachARunningJob(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		c := f.serve()
		job := c.background("touch started; until [ -e go ]; do sleep 0.05; done; cat .env; touch app/built && echo built")
		eventually(t, "the job's start", func() bool { return f.exists("ws/started") })
		f.write("ws/.env", "canary")
		f.write("ws/app/.env", "canary")
		c.run("run_bash", arguments{Command: "touch ../go", WorkingDir: f.path("ws/app")})
		if got := c.finished(job).Output; got != "cat: .env: Permission denied\nbuilt\n" {
			t.Errorf("got %q", got)
		}
	})
}

func TestMasksOutlastTheHidingOfTheirReason(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("ws/.aws/README", "tracked\n")
		f.makeRepository()
		f.onHost(`mkdir conf closed crowded; echo canary | tee conf/a conf/b .aws/credentials
			ln -s ../conf/a closed/.env; ln -s ../conf/b crowded/.env.local`)
		for _, script := range []string{"chmod 0 closed .aws; touch crowded/{1..3000}", "chmod 755 closed .aws; rm closed/.env", ":"} {
			if o := f.cordon("run", "--yes", "-c", "cat conf/*; "+script+"; cat .aws/credentials"); strings.Contains(o.stdout, "canary") {
				t.Errorf("%s: %+v", script, o)
			}
		}
		// A mask ends with its reason.
		f.onHost("rm closed/.env")
		f.cordon("run", "--", "cat", "conf/a").want(t, 0, "canary")
		f.cordon("run", "--unmask", ".aws", "--", "cat", ".aws/credentials").want(t, 0, "canary")
	})
}

func TestASubmoduleInALinkedWorktree(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.makeRepository()
		f.onHost("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib; git worktree add -q ../linked")
		f.cordon("run", "--workspace", f.path("linked"), "--ro", f.path("lib"), "-c", "git -c protocol.file.allow=always submodule update --init").want(t, 0)
		if moved := f.events(audit.Quarantine); len(moved) > 0 {
			t.Errorf("%v", moved)
		}
	})
}

func TestAClosedFolderHidesNothingPlanted(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.makeRepository()
		f.cordon("run", "--yes", "-c", "echo ../other > .git/commondir; mkdir .vscode; chmod 0 .git .").want(t, 0, "commondir"+aside, ".vscode"+aside)
		for _, dir := range []string{"ws", "ws/.git"} {
			if info, err := os.Stat(f.path(dir)); err != nil || info.Mode().Perm() != 0 {
				t.Errorf("%s did not keep its mode: %v, %v", dir, info, err)
			}
			check(t, os.Chmod(f.path(dir), 0o755))
		}
	})
}
