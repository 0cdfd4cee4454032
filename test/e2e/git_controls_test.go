package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/test/internal/harness"
)

func wantEqual(t testing.TB, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

// whileAJobRuns runs a script on the host in the middle of a command, and returns that command's hints.
func whileAJobRuns(f *harness.Fixture, script string) string {
	f.T.Helper()
	c := f.Serve()
	job := c.Background("echo started; read -r")
	c.Await(job, "started")
	f.OnHost(script)
	c.Send(job, "\n")
	return strings.Join(c.Finished(job).Hints, "\n")
}

func TestOnlyHarmlessGitSettingsReachTheHost(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		f.OnHost("git config core.pager less; echo '# mine' >> .git/config")
		before, inode := f.Read("ws/.git/config"), f.OnHost("stat -c %i .git/config")
		result := f.Result("--yes", "-c", `git remote add up https://example.com/r; git config core.fsmonitor planted
			git config --unset core.pager; git config core.hooksPath /dev/null; git remote add x 'ext::sh -c planted'
			git config extensions.refStorage files:///tmp/elsewhere`)
		harness.WantHint(t, result, "core.fsmonitor", "holds for commands only", "--unprotect "+f.Path("ws/.git/config"))
		wantEqual(t, "the host's file", f.Read("ws/.git/config"), before+
			"[remote \"up\"]\n\turl = https://example.com/r\n\tfetch = +refs/heads/*:refs/remotes/up/*\n"+
			"[remote \"x\"]\n\tfetch = +refs/heads/*:refs/remotes/x/*\n")
		// A rename would have dropped the mount of every other session.
		wantEqual(t, "its inode", f.OnHost("stat -c %i .git/config"), inode)
		wantEqual(t, "the log", strings.Join(f.Events(audit.Protected), " "), "copied private")

		// The rest holds for later commands, with no more hints, and the host's own changes reach them.
		f.OnHost("git config user.name Grace; git remote remove up")
		later := f.Result("-c", "git config -f .git/config core.fsmonitor; git config user.name; git config remote.up.url; :")
		wantEqual(t, "a later command", later.Stdout+harness.Causes(later), "planted\nGrace\n")

		f.Write("ws/replace", "rm .git/config || mv .git/config x || mv .git x || mv file .git/config")
		f.Cordon("run", "--", "bash", "replace").Want(t, 1, "busy")
		f.Cordon("run", "--yes", "--unprotect", ".git/config", "--", "git", "config", "core.editor", "planted").Want(t, 0)
		wantEqual(t, "without protection", f.OnHost("git config core.editor"), "planted\n")
	})
}

func TestACopyOfARepositoryHasItsOwnConfiguration(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		f.OnHost("git config user.name Grace")
		before := f.Read("ws/.git/config")
		const change = "git config user.name; git config user.name Scratch; git remote add x https://example.com/x"
		f.Cordon("run", "-c", "cp -r . /tmp/a; cp -a /tmp/a backup; cd /tmp/a; "+change).Want(t, 0, "Grace")
		wantEqual(t, "the original", f.Read("ws/.git/config"), before)
		wantEqual(t, "a copy, on the host", f.OnHost("git -C backup config user.name"), "Grace\n")
		f.Cordon("run", "-c", "git -C backup config user.name").Want(t, 0, "Grace")
	})
}

func TestAPrivateGitConfigurationRecovers(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		before := f.Read("ws/.git/config")
		c := f.Serve()
		c.Output("git init -q")
		wantEqual(t, "after a second git init", c.Output("git config core.filemode")+f.Read("ws/.git/config"),
			"true\n"+before)

		harness.WantHint(t, c.Bash("echo '[broken' >> .git/config"), "was not valid")
		for _, damage := range []string{
			`rm "$copy"`, `rm "$copy"; mkdir "$copy"`, `rm "$copy"; ln -s ` + f.Write("canary", before) + ` "$copy"`,
			`rm "$copy"; mkfifo "$copy"`, `touch "$copy.lock"`, `chmod 0 "$copy" "${copy%/*}" "${copy%/*/*}"`,
		} {
			c.Bash("copy=$(readlink -f .git/config); " + damage)
			f.OnHost("git config user.name \"$RANDOM\"")
			wantEqual(t, damage, c.Bash("git config user.name").Stdout, f.OnHost("git config user.name"))
		}
		wantEqual(t, "the canary", f.Read("canary"), before)

		f.OnHost("rm -rf .git; git init -q; touch .git/config.lock")
		harness.WantHint(t, f.Result("-c", "git config user.name Later"), "config.lock", "tries again")
		f.OnHost("rm .git/config.lock")
		f.Cordon("run", "--", "true").Want(t, 0)
		wantEqual(t, "once the lock has gone", f.OnHost("git config user.name"), "Later\n")
	})
}

func TestHooksThatACommandInstallsRunOnlyInside(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		const install = `printf '#!/bin/sh\nexit 1\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit`
		const commit = "git commit -qm more --allow-empty"
		f.MakeRepository()
		harness.WantHint(t, f.Result("-c", install), "pre-commit", "holds for commands only")
		f.Cordon("run", "-c", commit).Want(t, 1)
		f.OnHost(commit)

		// The host's own hook replaces it, and goes on following the host's.
		f.WriteProgram("ws/.git/hooks/pre-commit", "#!/bin/sh\necho the host says no; exit 1\n")
		f.Cordon("run", "-c", commit).Want(t, 1, "the host says no")
		c := f.Serve()
		harness.WantHint(t, c.Bash("rm .git/hooks/pre-commit"), "later commands get it again")
		for _, damage := range []string{":", "chmod 555 .git/hooks", "mkfifo .git/hooks/pipe"} {
			c.Bash(damage)
			harness.ExitOf(c.Bash(commit)).Want(t, 1, "the host says no")
		}
		f.OnHost("rm .git/hooks/pre-commit")
		f.Cordon("run", "-c", commit).Want(t, 0)

		// The same holds in a repository that the command has only just made.
		f.OnHost("rm -rf .git")
		harness.WantHint(t, f.Result("-c", "git init -q; git config core.editor planted; "+install), "private copy")
		f.Cordon("run", "-c", "git config core.editor; "+commit).Want(t, 1, "planted")
		wantEqual(t, "on the host", f.OnHost(commit+"; git config core.editor || :"), "")
	})
}

// Each row makes git run a program, which a command then writes. later is what the user does afterwards.
func TestTheHostRunsNoProgramThatACommandPlanted(t *testing.T) {
	t.Parallel()
	const commit = "git commit -qm more --allow-empty"
	const submodule = "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib sub"
	for _, row := range []struct{ name, setup, plant, later string }{
		{"global hooks", "git config --global core.hooksPath hk", "put hk/pre-commit", commit},
		{"global absolute hooks", "git config --global core.hooksPath $PWD/a/hk", "put a/hk/pre-commit", commit},
		{"hooks behind a symlink", "git config core.hooksPath a/hk", "put b/hk/pre-commit; ln -s b a", commit},
		{"a hook's target", "ln -s ../../a/lint .git/hooks/pre-commit", "put b/lint; ln -s b a", commit},
		{"tracked hooks", "put hk/post-merge :; git add -A; git config core.hooksPath hk", "put hk/pre-commit", commit},
		{"fsmonitor", "put tools/fsm :; git config core.fsmonitor tools/fsm", "put tools/fsm", "git status"},
		{"a tracked script", "put lint.sh :; git add -A; git config alias.l '!sh -e lint.sh'", "put lint.sh", "git l"},
		{"a filter", `git config filter.f.clean '"$(git rev-parse --show-toplevel)"/bin/f'; echo 'n filter=f' > .gitattributes`,
			"put bin/f", "echo > n; git add n"},
		{"an old header", `printf '[branch.release.1]\n[core]\nhooksPath = hk\n' >> .git/config`, "put hk/pre-commit", commit},
		{"a form feed", `printf '# \f \r \n[core]\nhooksPath = hk\n' >> .git/config`, "put hk/pre-commit", commit},
		{"a tracked include", "echo > team; git add -A; git config include.path ../team",
			"put deep/p; git config -f team core.fsmonitor deep/p", "git status"},
		{"a global include", "git config --global include.path $PWD/mine",
			"put deep/p; git config -f mine core.fsmonitor deep/p", "git status"},
		{"a local remote", ":", "git init -q --bare a/b/r; put a/b/r/hooks/pre-receive; git remote add origin a/b/r",
			"git push origin main"},
		{"a local remote, later", "git init -q --bare a/b/r; git remote add origin a/b/r",
			"put a/b/r/hooks/pre-receive", "git push origin main"},
		{"a submodule's remote", submodule, "git init -q --bare sub/up; put sub/up/hooks/pre-receive; " +
			"git -C sub remote set-url origin up", "git -C sub push origin HEAD:refs/heads/x"},
		{"a worktree's commondir", "git worktree add -q tree", "git clone -q . a/b; put a/b/.git/hooks/pre-commit; " +
			"echo $PWD/a/b/.git > .git/worktrees/tree/commondir", "cd tree; " + commit},
	} {
		t.Run(row.name, func(t *testing.T) {
			t.Parallel()
			callers := harness.Callers()
			for _, flag := range []string{"--yes", "--stage", "--unprotect=."} {
				isProtected := flag != "--unprotect=."
				f := harness.NewFixture(t, callers[len(row.name)%len(callers)])
				put := fmt.Sprintf(`put() { mkdir -p "$(dirname $1)"; printf '#!/bin/sh\n%%s\n' "${2-touch %s}" > $1
					chmod +x $1; }; `, f.Path("ran"))
				f.MakeRepository()
				f.OnHost(put + row.setup)
				result := f.Result("--yes", flag, "-c", put+"touch other; "+row.plant)
				if flag == "--stage" {
					f.Cordon("changes", "apply", result.ChangesID).Want(t, 0)
				}
				f.OnHost("set +e; " + row.later + "; :")
				if f.Exists("ran") == isProtected || (harness.Causes(result) != "") != isProtected {
					t.Errorf("with %s, the program ran: %t; %+v", flag, f.Exists("ran"), result)
				}
			}
		})
	}
}

func TestAGitConfigurationThatCannotBeParsedStopsTheCommand(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		// No git reads this one.
		f.Write("ws/testdata/.gitconfig", "{{ if }}\n")
		f.Cordon("run", "--", "true").Want(t, 0)
		f.OnHost(`printf '[broken\n[core]\nhooksPath = hk\n' >> .git/config`)
		f.Cordon("run", "-c", "touch ran").Want(t, 103, ".git/config, line 6", "--unprotect")
		f.Cordon("run", "--unprotect", ".git/config", "-c", "test ! -e ran").Want(t, 0)
	})
}

func TestTheUsersOwnFilesAreNeverMoved(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		for _, name := range []string{".githooks/pre-commit", "scripts/lint", "config/db", "hooks/use", "refs/a",
			"objects/o"} {
			f.Write("ws/"+name, "mine\n")
		}
		f.MakeRepository()
		f.Write("ws/scripts/untracked", "mine\n")
		hints := whileAJobRuns(f, `git config core.hooksPath .githooks; ln -s ../../scripts/lint .git/hooks/pre-push
			ln -s ../../scripts/untracked .git/hooks/post-merge; mkdir .vscode; echo mine > .vscode/mine; echo mine > .envrc`)
		hints += harness.Causes(f.Result("-c", "echo 'ref: refs/heads/main' > HEAD"))
		wantEqual(t, hints, f.OnHost("git status --short; ls .git/hooks | grep -v sample"),
			"?? .envrc\n?? .vscode/\n?? HEAD"+quarantineSuffix+"\n?? scripts/untracked\npost-merge\npre-push\n")
	})
}

func TestWorktreesAndClonesCanBeRemovedByALaterCommand(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/.mcp.json", "{}\n")
		f.Write("ws/.vscode/settings.json", "{}\n")
		f.MakeRepository()
		f.OnHost("git worktree add -q tree; git -C tree sparse-checkout set .vscode; git clone -q . users")
		f.Cordon("run", "-c", "git clone -q . commands").Want(t, 0)
		result := f.Result("--yes", "-c", "git worktree remove tree && rm -rf commands")
		if result.ExitCode != 0 || result.ApprovalID != "" || f.Exists("ws/tree") || f.Exists("ws/.git/worktrees") {
			t.Errorf("%+v", result)
		}
		if result := f.Result("--yes", "-c", "mv users moved"); result.ExitCode == 0 ||
			!slices.ContainsFunc(result.Hints, func(h string) bool { return strings.Contains(h, "--unprotect") }) {
			t.Errorf("the user's own clone: %+v", result)
		}
	})
}
