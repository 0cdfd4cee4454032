package e2e

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

const (
	makeTree = "mkdir -p src old; echo one > src/a; echo two > src/b; echo x > old/1; echo y > old/2; " +
		"echo f > becomes-dir; ln -s src/a link"
	editTree = `echo more >> src/a; chmod +x src/b; mv old renamed; rm becomes-dir; mkdir becomes-dir; ` +
		`printf 'no newline' > 'becomes-dir/a b'; ln -sfn src/b link`
)

// treeListing describes every file in a directory of the fixture.
func treeListing(f *harness.Fixture, rel string) string {
	f.T.Helper()
	return f.OnHost("cd " + f.Path(rel) + `; find . -name .git -prune -o -printf '%p %y %m %u %l\n' | sort; ` +
		`find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r md5sum`)
}

func changeSets(f *harness.Fixture) []supervisor.ChangeSet {
	f.T.Helper()
	return harness.Decode[[]supervisor.ChangeSet](f.T, f.Cordon("changes", "list", "--json").Want(f.T, 0).Stdout)
}

func TestContainStagedChanges(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/file", "old\n")
		const script = "echo new > file; cat file"
		f.Cordon("run", "--stage", "-c", script).Want(t, 0, "new\n", "1 changed")
		if got := f.Read("ws/file"); got != "old\n" {
			t.Errorf("the host has %q", got)
		}
		f.Cordon("changes", "apply").Want(t, 0, "1 changed")
		if got := f.Read("ws/file"); got != "new\n" {
			t.Errorf("after the apply, the host has %q", got)
		}
	})
}

func TestStageDiffAndApplyEqualADirectRun(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.OnHost(makeTree + "; cp -a . ../direct; cp -a . ../patched; cd ../direct; " + editTree)
		before := treeListing(f, "ws")
		result := f.Result("--stage", "-c", editTree)
		want := (audit.Changes{Added: 3, Changed: 3, Deleted: 3})
		if result.Changes == nil || *result.Changes != want || treeListing(f, "ws") != before {
			t.Fatalf("%+v with %+v", result, result.Changes)
		}
		f.Cordon("changes", "list").Want(t, 0, result.ChangesID, "EXPIRES", "echo more")
		f.Write("patch", f.Cordon("changes", "diff").
			Want(t, 0, "3 added, 3 changed, 3 deleted", "deleted  old/1", "+more").Stdout)
		f.OnHost("cd ../patched; git apply ../patch")

		f.Cordon("changes", "apply", "src").
			Want(t, 0, "0 added, 2 changed", "Still staged: 3 added, 1 changed, 3 deleted")
		if !f.Exists("ws/old") {
			t.Error("more than the chosen path was applied")
		}
		f.Cordon("changes", "apply", result.ChangesID).Want(t, 0)
		if want := treeListing(f, "direct"); treeListing(f, "ws") != want || treeListing(f, "patched") != want {
			t.Errorf("directly:\n%s\napplied:\n%s\npatched:\n%s", want, treeListing(f, "ws"), treeListing(f, "patched"))
		}
		f.Cordon("changes", "diff").Want(t, 103, "no changes are staged")
		got := f.Events(audit.Stage)
		if !slices.Equal(got, []string{"begun", "applying", "applied", "applying", "applied"}) {
			t.Errorf("the log has %q", got)
		}
	})
}

func TestStageConflictChangesNothing(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.OnHost(makeTree)
		f.Cordon("run", "--stage", "-c", editTree).Want(t, 0)
		f.OnHost("echo mine > src/a; rm src/b; echo mine > old/3; echo unrelated > src/c")
		before := treeListing(f, "ws")
		o := f.Cordon("changes", "apply").Want(t, 103, "src/a", "src/b", "old")
		if treeListing(f, "ws") != before || strings.Contains(o.Stderr, "src/c") {
			t.Errorf("the workspace changed, or too much was named: %s", o.Stderr)
		}
		f.Cordon("changes", "apply", "link").Want(t, 0, "1 changed")
		f.Cordon("changes", "discard").Want(t, 0)
		if sets := changeSets(f); len(sets) > 0 || f.Read("ws/src/a") != "mine\n" {
			t.Errorf("%+v", sets)
		}
	})
}

func TestStageCarriesOverNothingProtected(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.MakeRepository()
		f.OnHost("git config include.path ../team.conf")
		f.Write("ws/.env", "canary")
		f.Write("outside/file", "canary")
		result := f.Result("--stage", "--yes", "-c", `! grep canary .env && touch .git/hooks/x && echo two > file &&
			git commit -qam second && git init -q fine &&
			git init -q bad && git -C bad config core.fsmonitor planted &&
			touch bad/.git/hooks/pre-commit .mcp.json team.conf &&
			mkdir -p real/git && ln -s real .config && ln -s ../outside out && mkdir objects refs && touch HEAD &&
			git config -f config core.pager planted &&
			touch .git/commondir && echo gitdir: $HOME/.git/modules/x > real/.git`)
		harness.WantHint(t, result, "will not be applied", "--unprotect")
		if result.ExitCode != 0 || f.Exists("ws/.mcp.json"+quarantineSuffix) {
			t.Fatalf("%+v", result)
		}
		f.Cordon("changes", "apply").Want(t, 0, "left out")
		for path, want := range map[string]bool{
			"fine/.git/config": true, "fine/.git/hooks/pre-commit.sample": true, "bad/.git/HEAD": true, "out": true,
			"HEAD":            true,
			"bad/.git/config": false, "bad/.git/hooks/pre-commit": false, ".mcp.json": false, ".git/commondir": false,
			".config": false, "config": false, "team.conf": false, "real/.git": false, ".git/hooks/x": false,
		} {
			if f.Exists("ws/"+path) != want {
				t.Errorf("%s: want %v", path, want)
			}
		}
		if got := f.OnHost("git log --format=%s"); got != "second\nfirst\n" {
			t.Errorf("the host's log: %q", got)
		}
		f.Cordon("run", "--stage", "--", "touch", ".mcp.json").Want(t, 0)
		f.Cordon("changes", "apply", "--unprotect", ".mcp.json").Want(t, 0, "1 added")
	})
}

func TestStageOverMCP(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/file", "old\n")
		c := f.Serve("--stage", "--tools", "all")
		c.CallJSON("write_file", `{"path":"note","content":"hello\n"}`).Want(t, 0, "changes_id")
		id := c.Bash("cat note > file").ChangesID
		c.CallJSON("read_file", `{"path":"file"}`).Want(t, 0, "1. hello")
		c.CallJSON("execute_read_command", `{"command":"cat file"}`).Want(t, 0, "hello")
		got := c.Run("run_bash", harness.Arguments{Command: "cat file", SessionID: "other"})
		if got.Stdout != "old\n" || got.ChangesID != "" {
			t.Errorf("another session: %+v", got)
		}
		c.CallJSON("list_changes", `{}`).Want(t, 0, id, `"state":"live"`)
		c.CallJSON("diff_changes", `{}`).Want(t, 0, `-old\n+hello`, `"added":1`)

		// An approval covers only the changes that it described.
		f.ApproveIn(c.CallJSON("apply_changes", `{}`).
			Want(t, 1, "approval_required", "changes 1 file (file), adds 1 (note)"))
		c.Output("echo sneaked >> file")
		second := c.CallJSON("apply_changes", `{}`).Want(t, 1, "approval_required")
		if f.Read("ws/file") != "old\n" {
			t.Fatal("it was applied with no approval")
		}
		f.ApproveIn(second)
		c.CallJSON("apply_changes", `{}`).Want(t, 0, `"status":"success"`)
		if f.Read("ws/file") != "hello\nsneaked\n" || c.Output("cat note; rm note") != "hello\n" ||
			!f.Exists("ws/note") {
			t.Error("the apply did not arrive, or the session is no longer staged")
		}

		job := c.Background("sleep 300")
		c.CallJSON("discard_changes", `{}`).Want(t, 1, "still running")
		f.Cordon("changes", "discard").Want(t, 103, "still running")
		c.CallJSON("job_kill", `{"job_id":%q}`, job).Want(t, 0)
		c.CallJSON("discard_changes", `{}`).Want(t, 0)

		// A person applies from a terminal while the server is up.
		c.Output("cat note; touch a b")
		f.Cordon("changes", "apply", "a").Want(t, 0, "1 added")
		result := c.Bash("ls a b")
		if result.ExitCode != 0 || result.Changes.Added != 1 || !f.Exists("ws/a") || f.Exists("ws/b") {
			t.Errorf("%+v", result)
		}

		// The change set survives when the server is killed.
		harness.Check(t, c.Server.Process.Signal(syscall.SIGKILL))
		harness.Eventually(t, "the sandbox's end", func() bool { return len(f.Processes()) == 0 })
		f.Configure("stage: {enabled: true, apply: allow}")
		f.Serve().CallJSON("apply_changes", `{}`).Want(t, 0, `"added":1`)
		f.Cordon("audit", "verify").Want(t, 0)
	})
}

func TestStageKeepsCallersApart(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Configure("stage: {enabled: true, apply: allow}")
	site := f.ServeHTTP()
	owner, other := site.Client(f.CreateToken("--name", "owner"), ""), site.Client(f.CreateToken("--name", "other"), "")
	id := owner.Bash("touch file").ChangesID
	other.CallJSON("list_changes", `{}`).Want(t, 0, `"changes":[]`)
	for _, tool := range []string{"diff_changes", "apply_changes", "discard_changes"} {
		other.CallJSON(tool, `{"changes_id":%q}`, id).Want(t, 1, "no such staged set")
	}
	owner.CallJSON("apply_changes", `{"changes_id":%q}`, id).Want(t, 0)
}

func TestStageDefaultIsNoOtherSessionsSet(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Configure("stage: {enabled: true, apply: allow}")
	c := f.Serve()
	c.Run("run_bash", harness.Arguments{Command: "touch theirs", SessionID: "other"})
	c.CallJSON("discard_changes", `{}`).Want(t, 1, "no changes are staged")

	for _, name := range []string{"earlier", "later"} {
		f.Cordon("run", "--", "touch", name).Want(t, 0)
	}
	c.CallJSON("discard_changes", `{}`).Want(t, 0)
	c.CallJSON("discard_changes", `{}`).Want(t, 1, "has been applied or discarded")
	c.Output("touch mine")
	c.CallJSON("apply_changes", `{}`).Want(t, 0)
	for _, repeated := range []string{"apply_changes", "discard_changes"} {
		c.CallJSON(repeated, `{}`).Want(t, 1, "has been applied or discarded")
	}
	if sets := changeSets(f); len(sets) != 2 || !f.Exists("ws/mine") || f.Exists("ws/earlier") {
		t.Errorf("%+v", sets)
	}
}

func TestStageIsAppliedUnderItsOwnProfile(t *testing.T) {
	t.Parallel()
	for profile, applied := range map[string]bool{"strict": false, "workspace": true} {
		f := harness.NewFixture(t, harness.Self())
		f.Configure("limits: {enforce: best_effort}")
		// The scan skips node_modules, so no mount protects this repository.
		f.Mkdir("ws/node_modules/a/.git")
		f.Cordon("run", "--stage", "--yes", "--profile", profile, "--", "touch", "node_modules/a/.git/new", "file").
			Want(t, 0)
		f.Cordon("changes", "apply").Want(t, 0)
		if f.Exists("ws/node_modules/a/.git/new") != applied || !f.Exists("ws/file") {
			t.Errorf("under %s, want the file in .git applied: %v", profile, applied)
		}
	}
}

func TestStageIsNotDiscardedWithoutARecord(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Cordon("run", "--stage", "--", "touch", "file").Want(t, 0)
	log := f.Path("state/audit.jsonl")
	harness.Check(t, errors.Join(os.Rename(log, log+".aside"), os.Mkdir(log, 0o700)))
	f.Cordon("changes", "discard").Want(t, 103, "could not be written")
	harness.Check(t, errors.Join(os.Remove(log), os.Rename(log+".aside", log)))
	f.Cordon("changes", "discard").Want(t, 0)
	if got := f.Events(audit.Stage); !slices.Equal(got, []string{"begun", "discarding", "discarded"}) {
		t.Errorf("the log has %q", got)
	}
}

func TestStageInAnApprovedDirectory(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Configure("security: {directory_mode: auto}")
		c := f.Serve("--stage")
		result := c.Run("run_bash", harness.Arguments{Command: "touch new", WorkingDir: f.Mkdir("other")})
		if result.ChangesID == "" || f.Exists("other/new") {
			t.Fatalf("%+v", result)
		}
		f.Cordon("changes", "apply").Want(t, 0, "1 added")
		if !f.Exists("other/new") {
			t.Error("it was not applied")
		}
	})
}

func TestStageIsBounded(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Configure("stage: {enabled: true, max_size: 2M, expiry: 1s}")
		c := f.Serve()
		result := c.Bash("head -c 5M /dev/zero > big; sleep 300")
		if result.LimitHit != "stage" || !strings.Contains(result.Error.Message, "stage.max_size") {
			t.Errorf("%+v", result)
		}
		c.Output("rm big; touch small")
		harness.Check(t, c.Close())
		harness.Eventually(t, "the expiry", func() bool { return len(changeSets(f)) == 0 })
		if got := f.Events(audit.Stage); !slices.Equal(got, []string{"begun", "expired"}) {
			t.Errorf("the log has %q", got)
		}
	})
}

func TestStageCapHoldsAfterASetThatPassedIt(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Configure("stage: {enabled: true, max_size: 2M}")
	c := f.Serve()
	for range 2 {
		if result := c.Bash("head -c 3M /dev/zero > big"); result.LimitHit != "stage" {
			t.Errorf("%+v", result)
		}
		c.CallJSON("discard_changes", `{}`).Want(t, 0)
	}
}

func TestStageThatCannotWorkRunsNothing(t *testing.T) {
	t.Parallel()
	f := harness.RootFixture(t)
	f.Cordon("run", "--stage", "--rw", f.Write("file", "old"), "-c", "echo new > ../file").
		Want(t, 103, "give --rw its directory")
	f.Mkdir("ws/sub")
	f.InMountNamespace("mount -t tmpfs tmpfs sub", "cordon", "run", "--stage", "--", "touch", "ran").
		Want(t, 103, "cannot stage", "ws/sub")
	if f.Read("file") != "old" || f.Exists("ws/ran") || len(changeSets(f)) > 0 {
		t.Error("something ran, or was left")
	}
}

func TestStageApplyThatIsKilledCanBeResumedOrRolledBack(t *testing.T) {
	for _, recovery := range []string{"--resume", "--rollback"} {
		t.Run(recovery, func(t *testing.T) {
			harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
				const edit = "for i in {1..20}; do echo new > $i; done"
				f.OnHost("for i in {1..20}; do echo old > $i; done; cp -a . ../direct; cd ../direct; " + edit)
				want := map[string]string{
					"--resume": treeListing(f, "direct"), "--rollback": treeListing(f, "ws"),
				}[recovery]
				f.Cordon("run", "--stage", "-c", edit).Want(t, 0)
				// strace kills cordon as it renames the tenth file into place.
				f.Finish(f.Unconfined("strace", "-f", "-o", os.DevNull, "-P", "10", "-e", "trace=renameat2",
					"-e", "inject=renameat2:signal=KILL", "cordon", "changes", "apply"))
				if sets := changeSets(f); len(sets) != 1 || sets[0].State != "interrupted" {
					t.Fatalf("%+v", sets)
				}
				f.Cordon("changes", "apply").Want(t, 103, "--resume")
				f.Cordon("changes", "apply", recovery).Want(t, 0)
				if got := treeListing(f, "ws"); got != want {
					t.Errorf("got\n%s\nwant\n%s", got, want)
				}
			})
		})
	}
}

// risky is a script that needs approval. If it ran unconfined, it would reach only the fixture's own files.
const risky = "git clean -qfdx; echo edited >> file; touch ~/trace; (echo > /dev/tcp/allowed.test/80) 2>&-; :"

func makeLitter(f *harness.Fixture) {
	f.MakeRepository()
	f.OnHost("mkdir junk; touch junk/{1..312}")
}

func TestPreviewFromAnotherTerminal(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		makeLitter(f)
		before := treeListing(f, "ws")
		id := f.Result("-c", risky).ApprovalID
		const preview = "deletes 312 files (junk/1, junk/10, "
		f.Cordon("approvals", "preview", id, "--allow-host", "allowed.test").Want(t, 0, preview, "changes 1 (file)")
		f.Cordon("approvals", "list").Want(t, 0, preview)
		f.Cordon("run", "-c", "test -e ~/trace").Want(t, 1)
		names, _ := os.ReadDir(f.State + "/changes")
		if treeListing(f, "ws") != before || len(names) > 0 || len(f.Events(audit.Connection)) > 0 {
			t.Fatalf("the preview left a trace: %v", names)
		}
		f.Cordon("approvals", "approve", id).Want(t, 0)
		f.Cordon("run", "-c", risky).Want(t, 0)
		if f.Exists("ws/junk") || len(f.Events(audit.Connection)) == 0 {
			t.Error("it did not run for real")
		}
	})
}

func TestPreviewAtThePrompt(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		makeLitter(f)
		p := openPane(f, t)
		p.enter("cordon run -- git clean -qfdx; echo ran$?")
		p.shows("Run it?")
		p.enter("p")
		p.shows("deletes 312 files")
		if !f.Exists("ws/junk") {
			t.Fatal("the preview was for real")
		}
		p.enter("y")
		p.shows("ran0")
		if f.Exists("ws/junk") {
			t.Error("it did not run")
		}
	})
}

func TestPreviewThroughTheClient(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	makeLitter(f)
	answer := func(_ context.Context, request *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		if !strings.Contains(request.Params.Message, "deletes 312 files") {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"approve": false, "preview": true}}, nil
		}
		if !f.Exists("ws/junk") {
			return nil, errors.New("the preview was for real")
		}
		return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"approve": true}}, nil
	}
	c := f.ServeTo(&mcp.ClientOptions{ElicitationHandler: answer})
	c.Output("git clean -qfdx")
	if f.Exists("ws/junk") {
		t.Error("it did not run")
	}
}
