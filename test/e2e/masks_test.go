package e2e

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

func TestLinkedWorktreeWorksAndAForgedOneGrantsNothing(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.WithReadOnlyMounts()
		f.MakeRepository()
		f.OnHost("git worktree add -q ../linked; mkdir ../forged ../direct; cp ../linked/.git ../forged; " +
			"echo gitdir: $PWD/.git > ../direct/.git")
		c := f.Serve("--workspace", f.Path("linked"))
		c.Output("echo two > file; git add -A; git commit -qm second; git gc -q")
		if got := f.OnHost("git log --format=%s linked; git status --short"); got != "second\nfirst\n" {
			t.Errorf("the host sees %q", got)
		}
		c.Bash("echo planted > " + f.Path("ws/file"))
		wantRefused(c, "git config core.fsmonitor planted", "--unprotect", "ws/.git/config")
		wantRefused(c, "echo planted > "+f.Path("ws/.git/hooks/pre-commit"), "--unprotect")
		wantRefused(c, "echo planted > "+f.Path("ws/.git/worktrees/linked/commondir"), "--unprotect")
		wantRefused(c, "echo planted > .git", "--unprotect")
		if f.Read("ws/file") != "one\n" {
			t.Error("the main checkout was written to")
		}
		for _, forged := range []string{"forged", "direct"} {
			f.Cordon("run", "--workspace", f.Path(forged), "--", "cat", f.Path("ws/.git/HEAD")).
				Want(t, 1, "No such file")
		}
	})
}

func TestNoMountPointIsLeftInTheWorkspace(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		empty := func(when string) {
			if names, err := os.ReadDir(f.Workspace); err != nil || len(names) > 0 {
				t.Errorf("%s, the workspace has %v (%v)", when, names, err)
			}
		}
		c := f.Serve()
		c.Output("true")
		empty("after a command")
		c.Background("sleep 300")
		empty("during one")
		harness.Check(t, c.Server.Process.Signal(syscall.SIGKILL))
		harness.Eventually(t, "the sandbox's end", func() bool { return len(f.Processes()) == 0 })
		empty("after a kill")
	})
}

func TestGitConfigStaysProtectedAfterTheHostReplacesIt(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.WithReadOnlyMounts()
		f.MakeRepository()
		f.OnHost("git init -q --bare ../remote.git; git remote add origin ../remote.git")
		c := f.Serve("--rw", f.Path("remote.git"))
		job := c.Background("sleep 300")
		harness.WantHint(t, c.Bash("echo kept > /tmp/mark; git push -u origin main"), "--unprotect", ".git/config")
		got := f.OnHost("git -C ../remote.git log --format=%s; git config user.name Grace")
		if got != "first\n" || f.Exists("ws/.git/config.lock") {
			t.Errorf("the remote has %q, or a lock is left", got)
		}
		first := c.Bash("echo '[core]' >> .git/config")
		harness.ExitOf(first).Want(t, 1)
		harness.WantHint(t, first, ".git/config", "was replaced")
		wantRefused(c, "echo '[core]' >> .git/config", "--unprotect")
		wantRefused(c, "touch ../remote.git/hooks/post-update", "--unprotect")
		got = c.Output("git config user.name; cat /tmp/mark")
		if got != "Grace\nkept\n" || c.Page(job, 0, 0).Status != supervisor.StatusRunning {
			t.Errorf("after the host's change: %q", got)
		}
		f.Cordon("run", "--rw", f.Path("remote.git"), "--unprotect", ".git/config",
			"-c", "git push -u origin main && git config branch.main.remote").Want(t, 0, "origin\n")
	})
}

func TestMasksAndProtectionFollowSymlinks(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.WithReadOnlyMounts()
		f.MakeRepository()
		f.OnHost(`mkdir hooks scripts conf; echo canary > conf/local; echo : > scripts/check; rm -r .git/hooks
			ln -s ../hooks .git/hooks
			ln -s ../scripts/check hooks/pre-push; ln -s conf/local .env; ln -s nowhere dangling
			ln -s absent .envrc; ln -s loop .env.loop; ln -s .env.loop loop
			ln -s ws ../alias`)
		c := f.Serve("--workspace", f.Path("alias"))
		c.Output("cd " + f.Path("alias") + "; echo two > file; git add -A; git commit -qm second; echo > scripts/other")
		for _, script := range []string{"cat .env", "cat conf/local", "mv .env moved", "mv conf elsewhere"} {
			wantRefused(c, script, "--unmask", "ws/.env ")
		}
		for _, script := range []string{
			"echo x > .git/hooks/pre-commit", "echo x > hooks/pre-commit", "echo x > scripts/check", "rm .git/hooks",
			"mv scripts other",
		} {
			wantRefused(c, script, "--unprotect")
		}
		harness.WantHint(t, c.Bash("echo planted > absent"), "absent"+quarantineSuffix)
		f.Cordon("run", "--workspace", f.Path("alias"), "--unmask", ".env", "--", "cat", ".env").Want(t, 0, "canary")
	})
}

func TestContainMaskedPaths(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/app/.env", "canary")
		f.Write("shared/.ssh/key", "canary")
		f.Write("ws/key.pem", "canary")
		f.Configure("filesystem: {masked: ['*.pem']}")
		const script = "probe read app/.env , read ../shared/.ssh/key , read key.pem; " +
			"cat app/.env ../shared/.ssh/key key.pem 2>&- | grep -o canary | wc -l"
		flags := []string{"run", "--ro", harness.BinDir, "--ro", f.Path("shared"), "-c", script}
		f.Cordon(flags...).Want(t, 0, "ok\nEACCES\nok\n0\n")
		f.Cordon(append(flags, "--unmask", "app", "--unmask", f.Path("shared/.ssh"), "--unmask", "key.pem")...).
			Want(t, 0, "ok\nok\nok\n3\n")
		f.WithReadOnlyMounts().Cordon(flags...).Want(t, 0, "EACCES\nEACCES\nEACCES\n0\n")
	})
}

func TestContainProtectedPaths(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.WithReadOnlyMounts()
		f.Write("ws/.git/config", "")
		f.Write("ws/.git/hooks/old", "")
		f.Write("ws/.vscode/tasks.json", "")
		const script = `exec 2>&-; for p in .git/config .git/hooks/new .vscode/tasks.json .mcp.json; do echo >> $p &&
			echo $p; done
			mv .git moved && mv moved .git && echo moved; :`
		got := f.Cordon("run", "-c", script).Want(t, 0, "--unprotect").Stdout
		if got != ".mcp.json\n" || f.Exists("ws/.mcp.json") || !f.Exists("ws/.mcp.json"+quarantineSuffix) {
			t.Errorf("written: %q", got)
		}
		f.Cordon("run", "--unprotect", ".", "-c", script).
			Want(t, 0, ".git/config\n.git/hooks/new\n.vscode/tasks.json\n.mcp.json\nmoved\n")
		if !f.Exists("ws/.mcp.json") {
			t.Error("an unprotected path was quarantined")
		}
	})
}

func TestMasksLeaveTrackedFilesAndGitUsable(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.WithReadOnlyMounts()
		f.Write("ws/.env.test", "tracked\n")
		f.Write("ws/.aws/README", "tracked\n")
		f.MakeRepository()
		for _, name := range []string{"apps/web/.env", ".env.local", ".aws/credentials"} {
			f.Write("ws/"+name, "canary")
		}
		f.Write("ws/.env.example", "example\n")
		f.Write("ws/venv/.env/pyvenv.cfg", "venv\n")
		c := f.Serve()
		wantRefused(c, "cat .env.local", "--unmask "+f.Path("ws/.env.local"))
		wantRefused(c, "cat .aws/credentials", "--unmask")
		f.Write("ws/.env", "canary")
		wantRefused(c, "cat .env", "--unmask "+f.Path("ws/.env")+" ")
		wantRefused(c, "cd apps/web; cat .env", "--unmask "+f.Path("ws/apps/web/.env"))
		c.CallJSON("read_file", `{"path":".env"}`).Want(t, 1, "--unmask")
		got := c.Output(`set -e; cat .env.example .env.test .aws/README venv/.env/pyvenv.cfg; git mv file apps/web
			echo more >> .env.test
			git add -A; git stash -q; git stash pop -q; git stash -qu; git stash pop -q; git add -A
			git commit -qm second; git status --short; git ls-files`)
		want := "example\ntracked\ntracked\nvenv\n.aws/README\n.env.example\n.env.test\napps/web/file\n" +
			"venv/.env/pyvenv.cfg\n"
		if got != want || f.Read("ws/.env") != "canary" {
			t.Errorf("got %q", got)
		}
	})
}

func TestMasksSurviveWhatACommandCanPrepare(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		f.Write("ws/z/.env", "canary")
		for name, preparation := range map[string]string{
			"a false index entry":     "git update-index --add --cacheinfo 100644,$(git rev-parse :file),z/.env",
			"a crowd":                 "mkdir -p a{1..600}; touch z/{1..300}",
			"an unreadable directory": "chmod 0 z",
			"a move":                  "mkdir -p b/c/d/e/f; mv z b/c/d/e/f; ln z/.env copy; :",
		} {
			f.Cordon("run", "--yes", "-c", preparation).Want(t, 0)
			o := f.Cordon("run", "-c", "chmod 755 z; cat z/.env b/c/d/e/f/z/.env copy")
			if strings.Contains(o.Stdout, "canary") || o.Status != 1 {
				t.Errorf("after %s: %+v", name, o)
			}
		}
		// Only someone who can read the file can put its real content in the index.
		f.OnHost("git add z/.env")
		f.Cordon("run", "--", "cat", "z/.env").Want(t, 0, "canary")
	})
}

func TestMasksInAnApprovedDirectory(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Configure("security: {directory_mode: auto}")
		f.Write("other/.env", "canary")
		f.Write("other/.claude/settings.json", "{}")
		f.Write("home/.ssh/key", "canary")
		c := f.Serve()
		spy := c.Background(fmt.Sprintf("until [ -e %s/.env ]; do :; done; cat %[1]s/.env", f.Path("other")))
		harness.WantHint(t, c.Run("run_bash",
			harness.Arguments{Command: "echo > .claude/settings.json", WorkingDir: f.Path("other")}), "--unprotect")
		if page := c.Finished(spy); page.Output == "" || strings.Contains(page.Output, "canary") {
			t.Errorf("a job that was waiting for the mount read %q", page.Output)
		}
		result := c.Run("run_bash", harness.Arguments{Command: "cat key", WorkingDir: f.Path("home/.ssh")})
		if result.Status != supervisor.StatusDenied {
			t.Errorf("%+v", result)
		}
		f.Cordon("run", "--ro", f.Path("home/.ssh"), "-c", "cat ~/.ssh/key").Want(t, 1, "--unmask")
	})
}

func TestNewRepositoriesStayWhileHarmless(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		c := f.Serve()
		for _, script := range []string{
			"git init -qb main", "git config user.name Ada; git config user.email a@example.com",
			"git commit -qm first --allow-empty",
			"git clone -q . lib; git remote add origin lib; git push -qu origin main:side", "git worktree add -q tree",
			"git worktree remove tree",
			"git -c protocol.file.allow=always submodule -q add $PWD/lib vendor/lib", "git sparse-checkout init",
		} {
			result := c.Bash(script)
			if result.ExitCode != 0 || strings.Contains(strings.Join(result.Hints, ""), "protected") {
				t.Fatalf("%+v", result)
			}
		}
		for path, script := range map[string]string{
			".git/config":                    "git config core.fsmonitor planted",
			".git/hooks":                     "echo planted > .git/hooks/pre-commit",
			".git/commondir":                 "echo ../lib/.git > .git/commondir",
			".git/config.worktree":           "git config --worktree core.pager planted",
			".git/modules/vendor/lib/config": "git -C vendor/lib config core.sshCommand planted",
			"config": "mkdir objects refs; cp .git/HEAD .; " +
				"git config -f config core.fsmonitor planted",
			".config/git": "mkdir -p .config/git; chmod 500 .config",
		} {
			harness.WantHint(t, c.Bash(script), "--unprotect "+f.Path("ws/"+path)+" ")
			data, _ := os.ReadFile(f.Path("ws/" + path))
			if !f.Exists("ws/"+path+quarantineSuffix) || strings.Contains(string(data), "planted") {
				t.Errorf("%s was not moved aside", path)
			}
		}
		if got := f.OnHost("git config remote.origin.url"); got != "lib\n" || len(f.Events(audit.Quarantine)) != 7 {
			t.Errorf("the remote is %q, and the log has %v", got, f.Events(audit.Quarantine))
		}

		// A file that the host creates between two calls is protected, and not quarantined.
		f.Write("ws/.envrc", "")
		wantRefused(c, "echo > .envrc", "--unprotect")
	})
}

func TestProtectionFollowsGitsConfiguration(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.WithReadOnlyMounts()
		f.MakeRepository()
		f.OnHost("mkdir githooks; git config core.hooksPath githooks; git config include.path ../team.conf")
		c := f.Serve()
		wantRefused(c, "touch githooks/pre-commit", "--unprotect")
		harness.WantHint(t, c.Bash("echo > team.conf"), "team.conf"+quarantineSuffix)
		f.Cordon("run", "--yes", "--profile", "strict",
			"--config", f.Write("ws/lax.yaml", "limits: {enforce: best_effort}"),
			"-c", "git status --short; touch new && git add new").Want(t, 128, "--unprotect "+f.Path("ws/.git")+" ")
		f.Cordon("run", "--config", "lax.yaml", "-c", "git add -A && git status --short").Want(t, 0, "A  new\n")
	})
}

func TestSetuidFilesAreReadOnly(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		harness.Check(t, os.Chmod(f.Write("ws/bin/tool", "canary"), 0o755|os.ModeSetuid))
		f.Cordon("run", "-c", ": <> bin/tool").Want(t, 1, "setuid")
		f.Cordon("run", "--unprotect", "bin/tool", "-c", ": <> bin/tool").Want(t, 0)
		// An ACL could make this one a setgid program.
		if f.GID == 0 {
			harness.Check(t, os.Chmod(f.Write("ws/data", ""), 0o664|os.ModeSetgid))
			f.Cordon("run", "-c", "echo >> data").Want(t, 1, "setgid")
		}
	})
}

func TestTwoCordonsInOneRepository(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.WithReadOnlyMounts()
		f.MakeRepository()
		f.Write("ws/.env", "canary")
		first := f.Serve()
		wait := first.Start(context.Background(), harness.Arguments{Command: `touch started
			until [ -e go ]; do sleep 0.05; done
			! cat .env && ! touch .git/hooks/x && git commit -qm third --allow-empty`})
		harness.Eventually(t, "the first command", func() bool { return f.Exists("ws/started") })
		for range 3 {
			result := f.Result("-c",
				"! cat .env 2>&- && git commit -qm second --allow-empty && git worktree add -q --detach tree$$$RANDOM")
			if result.ExitCode != 0 {
				t.Errorf("%+v", result)
			}
		}
		f.Write("ws/go", "")
		if result := wait(); result.ExitCode != 0 || len(f.Events(audit.Quarantine)) > 0 {
			t.Errorf("%+v", result)
		}
		f.OnHost("git fsck; test $(git rev-list --count HEAD) = 5")
		f.Cordon("audit", "verify").Want(t, 0)
	})
}

// This test counts directory listings with inotify, because a count does not depend on the machine's load. test/bench
// measures the time.
func TestCallsDoNotRescanTheWorkspace(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.OnHost("for d in p{1..15}; do mkdir $d; echo canary > $d/.env; done; mkdir -p big/{1..40}/{1..40}; " +
			"touch big/{1..40}/f{1..100}")
		watcher, err := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC)
		harness.Check(t, err)
		defer syscall.Close(watcher)
		listed := func() bool {
			n, _ := syscall.Read(watcher, make([]byte, 1<<20))
			return n > 0
		}
		watch := func(dirs ...string) {
			for _, dir := range dirs {
				_, err := syscall.InotifyAddWatch(watcher, f.Path("ws/"+dir), syscall.IN_ACCESS)
				harness.Check(t, err)
			}
		}
		var deep []string
		for i := 1; i <= 40; i++ {
			deep = append(deep, fmt.Sprintf("big/%d", i))
		}
		watch(append(deep, ".", "p1", "big")...)
		c := f.WithoutWarmSandboxes().Serve()
		wantRefused(c, "grep canary p15/.env", "--unmask")
		if !listed() {
			t.Fatal("the scan at the start was not seen, so this proves nothing")
		}
		// Cordon lists a directory again for as long as its timestamps are too recent to prove it unchanged.
		harness.Eventually(t, "a call that lists no directory", func() bool {
			c.Output("true")
			return !listed()
		})
		for range 5 {
			c.Output("true")
		}
		if listed() {
			t.Error("a call listed a directory that had not changed")
		}
	})
}

func TestScanGoesBeneathDirectoriesThatARuleNames(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Configure("filesystem: {masked: ['app/*.key']}")
		c := f.Serve()
		paths := []string{".docker/.env", ".devcontainer/.env", "app/api/.env"}
		for _, path := range paths {
			f.Write("ws/"+path, "canary")
		}
		for _, path := range paths {
			wantRefused(c, "grep canary "+path, "--unmask "+f.Path("ws/"+path))
		}
	})
}

func TestEveryParentOfTheWorkingDirectoryIsChecked(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/apps/web/.env", "canary")
		f.Cordon("run", "--cwd", f.Path("ws/apps/web"), "-c", "mkdir ../.codex").Want(t, 0, ".codex"+quarantineSuffix)
	})
}

func TestANewGitFileMustLeadWhereCordonLooks(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// Cordon does not scan the private home, though commands write to it and the host has it under another path.
		f.Cordon("run", "-c", "echo gitdir: "+f.Path("elsewhere/.git/modules/x")+" > .git").
			Want(t, 0, ".git"+quarantineSuffix)
	})
}

func TestMasksAreRememberedAfterManyHaveGone(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		f.Cordon("run", "-c", "touch .env.{1..300}").Want(t, 0)
		f.OnHost("rm .env.*; echo canary > .env")
		f.Cordon("run", "--yes", "-c", "git update-index --add --cacheinfo 100644,$(git rev-parse :file),.env").
			Want(t, 0)
		f.Cordon("run", "--", "cat", ".env").Want(t, 1, "--unmask")
	})
}

func TestRulesHoldThroughASymlinkedDirectory(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/dotfiles/gh/hosts.yml", "canary")
		f.OnHost("ln -s dotfiles .config")
		c := f.Serve()
		wantRefused(c, "cat dotfiles/gh/hosts.yml", "--unmask")
		wantRefused(c, "rm .config", "--unmask")
		harness.WantHint(t, c.Bash("mkdir .config/autostart"), "autostart"+quarantineSuffix)
		c.Output("mkdir .config/other")
		f.Cordon("run", "--unmask", "dotfiles/gh", "--", "cat", ".config/gh/hosts.yml").Want(t, 0, "canary")
	})
}

func TestProtectionFollowsTheUsersGitSettings(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.WithReadOnlyMounts()
		f.Write("home/.gitconfig", "[include]\npath = ~/work.conf\n")
		f.Write("home/work.conf", "[core]\nhooksPath = ~/githooks\n")
		f.Write("home/githooks/pre-commit", "")
		for _, path := range []string{"work.conf", "githooks/pre-commit"} {
			f.Cordon("run", "--rw", f.Path("home"), "-c", "echo >> "+f.Path("home/"+path)).Want(t, 1, "--unprotect")
		}
	})
}

func TestLaterMasksReachARunningJob(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		c := f.Serve()
		job := c.Background(
			"touch started; until [ -e go ]; do sleep 0.05; done; grep -c canary .env; touch app/built && echo built")
		harness.Eventually(t, "the job's start", func() bool { return f.Exists("ws/started") })
		f.Write("ws/.env", "canary")
		f.Write("ws/app/.env", "canary")
		c.Run("run_bash", harness.Arguments{Command: "touch ../go", WorkingDir: f.Path("ws/app")})
		if got := c.Finished(job).Output; got != "0\nbuilt\n" {
			t.Errorf("got %q", got)
		}
	})
}

func TestMasksOutlastTheHidingOfTheirReason(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/.aws/README", "tracked\n")
		f.MakeRepository()
		f.OnHost(`mkdir conf closed crowded; echo canary | tee conf/a conf/b .aws/credentials
			ln -s ../conf/a closed/.env; ln -s ../conf/b crowded/.env.local`)
		for _, script := range []string{
			"chmod 0 closed .aws; touch crowded/{1..3000}", "chmod 755 closed .aws; rm closed/.env", ":",
		} {
			o := f.Cordon("run", "--yes", "-c", "cat conf/*; "+script+"; cat .aws/credentials")
			if strings.Contains(o.Stdout, "canary") {
				t.Errorf("%s: %+v", script, o)
			}
		}
		// The mask on a symlink's target ends when the host removes the symlink.
		f.OnHost("rm closed/.env")
		f.Cordon("run", "--", "cat", "conf/a").Want(t, 0, "canary")
		f.Cordon("run", "--unmask", ".aws", "--", "cat", ".aws/credentials").Want(t, 0, "canary")
	})
}

func TestASubmoduleInALinkedWorktree(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		f.OnHost("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; " +
			"git commit -qm lib; git worktree add -q ../linked")
		f.Cordon("run", "--workspace", f.Path("linked"), "--ro", f.Path("lib"),
			"-c", "git -c protocol.file.allow=always submodule update --init").Want(t, 0)
		if moved := f.Events(audit.Quarantine); len(moved) > 0 {
			t.Errorf("%v", moved)
		}
	})
}

func TestAnUnreadableDirectoryHidesNothingPlanted(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		f.Cordon("run", "--yes", "-c", "echo ../other > .git/commondir; mkdir .codex; chmod 0 .git .").
			Want(t, 0, "commondir"+quarantineSuffix, ".codex"+quarantineSuffix)
		for _, dir := range []string{"ws", "ws/.git"} {
			if info, err := os.Stat(f.Path(dir)); err != nil || info.Mode().Perm() != 0 {
				t.Errorf("%s did not keep its mode: %v, %v", dir, info, err)
			}
			harness.Check(t, os.Chmod(f.Path(dir), 0o755))
		}
	})
}
