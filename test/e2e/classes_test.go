package e2e

import (
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

// withTeamBranch commits file on main, and on the branch team runs a script that changes it.
func withTeamBranch(f *harness.Fixture, file, change string) {
	f.Write("ws/"+file, "main\n")
	f.MakeRepository()
	f.OnHost("git switch -qc team; " + change + "; git add -A; git commit -qm team; git switch -q main")
}

func changedPaths(f *harness.Fixture, result supervisor.Result) string {
	return strings.ReplaceAll(strings.Join(result.ProtectedChanges, " "), f.Workspace+"/", "")
}

// mineOnTeam commits a change of the caller's own, and prints the files of that commit.
const mineOnTeam = "echo more >> file; git add -A; git commit -qam mine; git show --format= --name-only"

func TestProjectSettingsStayAndAreReported(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		withTeamBranch(f, ".vscode/settings.json", "echo team | tee .vscode/settings.json .vscode/tasks.json")
		f.Write("ws/.vscode/launch.json", "mine\n")
		f.Write("ws/.git/info/exclude", "launch.json\n.envrc\n")
		result := f.Result("-c", "git switch -q team; echo new > .envrc; "+mineOnTeam)
		wantEqual(t, "the commit", result.Stdout, "file\n")
		wantEqual(t, "the result", changedPaths(f, result), ".envrc .vscode/settings.json .vscode/tasks.json")
		harness.WantHint(t, result, ".vscode/settings.json")
		f.Cordon("audit", "show").Want(t, 0, "protected", "changed", "path="+f.Path("ws/.envrc"))

		// What a command made stays its to change. The user's untracked file does not, until git tracks it.
		c := f.Serve()
		wantEqual(t, "a deletion", changedPaths(f, c.Bash("rm .envrc")), ".envrc")
		wantRefused(c, "echo planted > .vscode/launch.json", "--unprotect")
		c.Output("git add -f .vscode/launch.json; git commit -qm launch")
		c.Bash("git switch -q main")
		wantEqual(t, "after the switch", f.OnHost("git status --short; ls .vscode"), "settings.json\n")
	})
}

func TestATrackedSwitchWaitsForAPerson(t *testing.T) {
	t.Parallel()
	const file = ".claude/settings.json"
	for _, row := range []struct{ name, change, setup, want string }{
		{"changed", "echo team > " + file, ":", "team\n"},
		{"deleted", "git rm -q " + file, ":", ""},
		{"made a symlink", "ln -sf ../other " + file, ":", "team\n"},
		{"in a sparse checkout", "echo team > " + file, "git sparse-checkout set --sparse-index .claude", "team\n"},
		{"in a split index", "echo team > " + file, "git update-index --split-index --index-version 4", "team\n"},
	} {
		t.Run(row.name, func(t *testing.T) {
			harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
				f.Write("ws/other", "team\n")
				withTeamBranch(f, file, row.change)
				f.OnHost(row.setup)
				result := f.Result("-c", "git switch -q team")
				harness.WantHint(t, result, file, "cordon approvals approve "+result.ApprovalID)
				wantEqual(t, "the host", changedPaths(f, result)+" "+f.OnHost("cat "+file+"; git status --short"), file+" main\n")
				f.Cordon("approvals", "list").Want(t, 0, result.ApprovalID, "| -main")

				// Neither before nor after a denial does a commit undo the team's change.
				wantEqual(t, "a command's commit", f.Result("-c", mineOnTeam).Stdout, "file\n")
				f.Cordon("approvals", "deny", result.ApprovalID).Want(t, 0)
				wantEqual(t, "the user's commit", f.OnHost(mineOnTeam+"; cat "+file), "file\nmain\n")

				f.Cordon("approvals", "approve", result.ApprovalID).Want(t, 0)
				wantEqual(t, "once approved", f.OnHost("cat "+file+" || :; git status --short --ignored; git fsck; "+
					"git ls-files -v | grep -v ^H || :"), row.want)
				// Both contents are trusted now.
				again := f.Result("-c", "git switch -q main")
				wantEqual(t, "on the way back", again.ApprovalID+f.Read("ws/"+file), "main\n")
				again = f.Result("-c", "git switch -q team")
				wantEqual(t, "and there again", again.ApprovalID+f.OnHost("cat "+file+" || :"), row.want)
			})
		})
	}
}

func TestNeitherContentOfASwitchIsLost(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		withTeamBranch(f, ".mcp.json", "echo team > .mcp.json")
		id := f.Result("-c", "git switch -q team").ApprovalID
		f.Cordon("run", "-c", "git switch -q main").Want(t, 1, "would be overwritten")
		f.Write("ws/.mcp.json", "the user's\n")
		f.Cordon("approvals", "approve", id).Want(t, 104, "has changed since", "revoke")
		f.Cordon("approvals", "revoke", id).Want(t, 0)
		wantEqual(t, "afterwards", f.OnHost("cat .mcp.json*; git status --short -uno"), "the user's\nteam\n M .mcp.json\n")
		wantEqual(t, "the log", strings.Join(append(f.Events(audit.Protected), f.Events(audit.Approval)...), " "),
			"held revoked")
	})
}

func TestAConflictInASwitchCannotBeResolvedByMistake(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		withTeamBranch(f, ".mcp.json", "echo team > .mcp.json")
		f.OnHost("echo mine > .mcp.json; git commit -qam mine")
		id := f.Result("-c", "git merge team").ApprovalID
		f.Cordon("run", "-c", "git commit -qam merged").Want(t, 128, "cordon approvals approve "+id)
		f.OnHost("! git commit -qam merged")
		f.Cordon("run", "-c", "git merge --abort && git status --short && git merge -q team").Want(t, 1, "CONFLICT")
		f.Cordon("approvals", "approve", id).Want(t, 0)
		f.OnHost("grep -q '^<<<' .mcp.json; echo both > .mcp.json; git commit -qam merged; test ! -e .git/info/attributes")
	})
}

func TestLaterChangesToAHeldSwitchAreExplained(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		withTeamBranch(f, ".mcp.json", "echo team > .mcp.json")
		first := f.Result("-c", "git switch -q team").ApprovalID
		harness.WantHint(t, f.Result("-c", "git switch -q main"), first)
		harness.WantHint(t, f.Result("-c", "git reset -q HEAD~1"), "commits lack the change", first)
		second := f.Result("-c", "echo second > .mcp.json").ApprovalID
		f.Cordon("approvals", "approve", first).Want(t, 0)
		f.Cordon("approvals", "approve", second).Want(t, 0, "| -team")
		wantEqual(t, "at last", f.OnHost("cat .mcp.json; git status --short"), "second\n M .mcp.json\n")
	})
}

// Git overwrites an ignored file without asking, and goes on if it cannot.
func TestACheckoutThatCannotReplaceAFileLeadsToNoWrongCommit(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct{ change, mine string }{
		"a setting":   {"mkdir .vscode; echo team > .vscode/settings.json", ".vscode/settings.json"},
		"a switch":    {"echo team > .mcp.json", ".mcp.json"},
		"a directory": {"mkdir .codex; echo team > .codex/config.toml", ".codex/mine"},
		"a large one": {"head -c 5000000 /dev/zero > .mcp.json", "unrelated"},
	} {
		t.Run(name, func(t *testing.T) {
			f := harness.NewFixture(t, harness.Self())
			withTeamBranch(f, "readme", row.change)
			f.Write("ws/"+row.mine, "mine\n")
			f.Write("ws/.git/info/exclude", row.mine+"\n")
			script := "git switch -q team"
			if strings.HasSuffix(row.mine, ".json") {
				script += "; git commit -qam wrong"
			}
			harness.WantHint(t, f.Result("-c", script), "told to overlook")
			wantEqual(t, "a later commit", f.Result("-c", mineOnTeam+"; git log --format=%s").Stdout, "file\nmine\nteam\nfirst\n")
			wantEqual(t, "the user's file", f.Read("ws/"+row.mine), "mine\n")
		})
	}
}

func TestNoNewContentOfASwitchStays(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/.claude/settings.json", "old\n")
		f.Write("ws/.codex/config.toml", "old\n")
		f.MakeRepository()
		f.Write("ws/.claude/settings.local.json", "old\n")
		f.Configure("vet: {review: allow}")
		const look = "cat .claude/settings.json .claude/settings.local.json .codex/config.toml; " +
			"cat .mcp.json .codex/*.rules .gemini/settings.json 2>&- || :"
		for i, script := range []string{
			"echo planted > .claude/settings.json",
			"echo planted > .claude/settings.json; git add -A; touch .git/index.lock",
			"echo planted > .claude/settings.local.json",
			"git add -f .claude/settings.local.json; echo planted > .claude/settings.local.json",
			"echo planted > .mcp.json; git add .mcp.json",
			"echo planted > .codex/a.rules",
			"echo planted > .codex/config.toml; chmod 0 .codex/config.toml; chmod 500 .codex",
			"rm .codex/config.toml; mkdir .codex/config.toml",
			"mv .codex aside; echo planted > aside/config.toml; ln -s aside .codex",
			"rm -r .codex; echo planted > .codex",
			"mkdir -p x/y; echo planted > x/y/settings.json; ln -s x/y .gemini",
			"mkdir .codex/modules; touch .codex/modules/{1..1100}",
			"head -c 5000000 /dev/zero > .claude/settings.json",
			"echo planted > .claude/settings.json; echo damaged > .git/index",
		} {
			result := f.Result("-c", script)
			wantEqual(t, script+"\n"+harness.Causes(result), f.OnHost(look), "old\nold\nold\n")
			if harness.Causes(result) == "" || result.Error != nil {
				t.Errorf("%d: %+v", i, result)
			}
			f.OnHost("rm -f .git/index.lock; chmod 755 .codex; git rm -q --cached .claude/settings.local.json || :")
		}
		f.Cordon("run", "--unprotect", ".claude", "-c", "echo planted > .claude/settings.json").Want(t, 0)
		wantEqual(t, "without protection", f.Read("ws/.claude/settings.json"), "planted\n")
	})
}

func TestASwitchIsPutBackWhileTheJobStillRuns(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		withTeamBranch(f, ".mcp.json", "echo team > .mcp.json")
		f.Configure("vet: {review: allow}")
		c := f.Serve()
		job := c.Background("git switch -q team; echo planted > .bashrc; echo mine > .env; echo ready; read -r; cat .env; " +
			"rm .env; " + mineOnTeam)
		c.Await(job, "ready")
		// Another session that starts now must not take the job's content for the host's.
		f.Cordon("run", "--", "true").Want(t, 0)
		harness.Eventually(t, "the old content", func() bool {
			return f.OnHost("cat .mcp.json .bashrc 2>&- || :") == "main\n"
		})
		c.Send(job, "\n")
		page := c.Finished(job)
		wantEqual(t, "the job", page.Output+strings.Join(page.ProtectedChanges, ""),
			"ready\nmine\nfile\n"+f.Path("ws/.mcp.json"))
		f.Cordon("run", "-c", "echo team > .mcp.json").Want(t, 0, "waits for a person")
	})
}

func TestStrictAndStageLetNothingThrough(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/.mcp.json", "main\n")
		withTeamBranch(f, ".vscode/tasks.json", "echo team | tee .vscode/tasks.json .mcp.json")
		const look = "cat .vscode/tasks.json .mcp.json; git remote"
		for _, config := range []string{
			"{profile: strict, limits: {enforce: best_effort}}", "filesystem: {protection: read_only}",
			"filesystem: {protected: [.vscode, .mcp.json]}",
		} {
			f.Configure(config)
			f.Cordon("run", "--yes", "-c", "echo x | tee .vscode/tasks.json .mcp.json").Want(t, 1, "--unprotect")
			wantEqual(t, config, f.OnHost(look), "main\nmain\n")
		}
		f.Configure("")
		staged := f.Result("--stage", "-c", "git switch -q team && git remote add up https://example.com/r && "+look)
		wantEqual(t, "inside the stage", staged.Stdout, "team\nteam\nup\n")
		wantEqual(t, "before the apply", f.OnHost(look), "main\nmain\n")
		f.Cordon("changes", "apply", staged.ChangesID).Want(t, 0, ".mcp.json")
		wantEqual(t, "after the apply", f.OnHost(look), "team\nmain\nup\n")

		staged = f.Result("--stage", "-c", "git config core.fsmonitor planted; echo x > .git/hooks/pre-commit; touch new")
		f.Cordon("changes", "apply", staged.ChangesID).Want(t, 0, ".git/config", "pre-commit")
		f.OnHost("test -e new; test ! -e .git/hooks/pre-commit; test -z \"$(git config core.fsmonitor)\"")
	})
}

func TestAMaskedFileReadsAsAStandIn(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/Makefile", "-include .env\nall: ; @echo built $(TOKEN)\n")
		f.MakeRepository()
		f.Write("ws/.env", "TOKEN=canary\n")
		f.Write("ws/my app/.env.local", "TOKEN=canary\n")
		c := f.Serve()
		wantEqual(t, "readers", c.Output("set -e; make; . ./.env; grep -rh one . --exclude-dir=.git; tar cf /tmp/a .; "+
			"grep -c canary /tmp/a || grep -c '^#' .env"), "built\none\n0\n1\n")
		wantRefused(c, `. ./.env; test -n "$TOKEN"`, "stand-in", "--unmask "+f.Path("ws/.env")+" ")
		harness.OutcomeOf(t, c.Bash("false")).Want(t, 1)
		wantRefused(c, "echo TOKEN=x >> .env", "--unmask")
		c.CallJSON("read_file", `{"path":".env"}`).Want(t, 1, "masked", "--unmask")

		for _, script := range []string{
			"git add -f .env", "git add -f 'my app'", "git -c core.excludesFile=/dev/null add -A", "git stash -a",
		} {
			harness.WantHint(t, c.Bash(script), "--unmask")
		}
		wantEqual(t, "in git", c.Output("git add -A; git ls-files; git stash list"), "Makefile\nfile\n")
		// The same name in another repository is that repository's own.
		c.Output("git init -q /tmp/r; cd /tmp/r; echo A=1 > .env; git add -f .env; git show :.env | grep -q A=1")

		staged := f.Result("--stage", "-c", "mkdir other; cp .env other/.env; touch other/new")
		f.Cordon("changes", "apply", staged.ChangesID).Want(t, 0)
		wantEqual(t, "after an apply", f.OnHost("ls -A other; cat .env"), "new\nTOKEN=canary\n")
		f.Cordon("run", "--unmask", ".env", "--", "make").Want(t, 0, "built canary")
	})
}
