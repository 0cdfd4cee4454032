package test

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
)

const (
	makeTree = "mkdir -p src old; echo one > src/a; echo two > src/b; echo x > old/1; echo y > old/2; echo f > becomes-dir; ln -s src/a link"
	editTree = `echo more >> src/a; chmod +x src/b; mv old renamed; rm becomes-dir; mkdir becomes-dir; printf 'no newline' > 'becomes-dir/a b'; ln -sfn src/b link`
)

// tree describes every file in a folder of the fixture.
func (f *fixture) tree(rel string) string {
	f.t.Helper()
	return f.onHost("cd " + f.path(rel) + `; find . -name .git -prune -o -printf '%p %y %m %u %l\n' | sort; find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r md5sum`)
}

func (f *fixture) changeSets() []supervisor.ChangeSet {
	f.t.Helper()
	return decode[[]supervisor.ChangeSet](f.t, f.cordon("changes", "list", "--json").want(f.t, 0).stdout)
}

func TestContainStagedChanges(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("ws/file", "old\n")
		const script = "echo new > file; cat file"
		f.cordon("run", "--stage", "-c", script).want(t, 0, "new\n", "1 changed")
		if got := f.read("ws/file"); got != "old\n" {
			t.Errorf("the host has %q", got)
		}
		f.cordon("changes", "apply").want(t, 0, "1 changed")
		if got := f.read("ws/file"); got != "new\n" {
			t.Errorf("after the apply, the host has %q", got)
		}
	})
}

func TestStageDiffAndApplyEqualADirectRun(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.onHost(makeTree + "; cp -a . ../direct; cp -a . ../patched; cd ../direct; " + editTree)
		before := f.tree("ws")
		result := f.result("--stage", "-c", editTree)
		if want := (audit.Changes{Added: 3, Changed: 3, Deleted: 3}); result.Changes == nil || *result.Changes != want || f.tree("ws") != before {
			t.Fatalf("%+v with %+v", result, result.Changes)
		}
		f.cordon("changes", "list").want(t, 0, result.ChangesID, "EXPIRES", "echo more")
		f.write("patch", f.cordon("changes", "diff").want(t, 0, "3 added, 3 changed, 3 deleted", "deleted  old/1", "+more").stdout)
		f.onHost("cd ../patched; git apply ../patch")

		f.cordon("changes", "apply", "src").want(t, 0, "0 added, 2 changed", "Still staged: 3 added, 1 changed, 3 deleted")
		if !f.exists("ws/old") {
			t.Error("more than the chosen path was applied")
		}
		f.cordon("changes", "apply", result.ChangesID).want(t, 0)
		if want := f.tree("direct"); f.tree("ws") != want || f.tree("patched") != want {
			t.Errorf("directly:\n%s\napplied:\n%s\npatched:\n%s", want, f.tree("ws"), f.tree("patched"))
		}
		f.cordon("changes", "diff").want(t, 103, "no changes are staged")
		if got := f.events(audit.Stage); !slices.Equal(got, []string{"begun", "applying", "applied", "applying", "applied"}) {
			t.Errorf("the log has %q", got)
		}
	})
}

func TestStageConflictChangesNothing(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.onHost(makeTree)
		f.cordon("run", "--stage", "-c", editTree).want(t, 0)
		f.onHost("echo mine > src/a; rm src/b; echo mine > old/3; echo unrelated > src/c")
		before := f.tree("ws")
		if o := f.cordon("changes", "apply").want(t, 103, "src/a", "src/b", "old"); f.tree("ws") != before || strings.Contains(o.stderr, "src/c") {
			t.Errorf("the workspace changed, or too much was named: %s", o.stderr)
		}
		f.cordon("changes", "apply", "link").want(t, 0, "1 changed")
		f.cordon("changes", "discard").want(t, 0)
		if sets := f.changeSets(); len(sets) > 0 || f.read("ws/src/a") != "mine\n" {
			t.Errorf("%+v", sets)
		}
	})
}

func TestStageCarriesOverNothingProtected(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.makeRepository()
		f.onHost("git config include.path ../team.conf")
		f.write("ws/.env", "canary")
		f.write("outside/file", "canary")
		result := f.result("--stage", "--yes", "-c", `! cat .env && ! touch .git/hooks/x && echo two > file && git commit -qam second && git init -q fine &&
			git init -q bad && git -C bad config core.fsmonitor planted && touch bad/.git/hooks/pre-commit .mcp.json team.conf &&
			mkdir -p real/git && ln -s real .config && ln -s ../outside out && mkdir objects refs && touch HEAD && git config -f config core.pager planted &&
			touch .git/commondir && echo gitdir: $HOME/.git/modules/x > real/.git`)
		if hinted(t, result, "will not be applied", "--unprotect"); result.ExitCode != 0 || f.exists("ws/.mcp.json"+aside) {
			t.Fatalf("%+v", result)
		}
		f.cordon("changes", "apply").want(t, 0, "left out")
		for path, want := range map[string]bool{
			"fine/.git/config": true, "fine/.git/hooks/pre-commit.sample": true, "bad/.git/HEAD": true, "out": true, "HEAD": true,
			"bad/.git/config": false, "bad/.git/hooks/pre-commit": false, ".mcp.json": false, ".git/commondir": false, ".config": false, "config": false, "team.conf": false, "real/.git": false,
		} {
			if f.exists("ws/"+path) != want {
				t.Errorf("%s: want %v", path, want)
			}
		}
		if got := f.onHost("git log --format=%s"); got != "second\nfirst\n" {
			t.Errorf("the host's log: %q", got)
		}
		f.cordon("run", "--stage", "--", "touch", ".mcp.json").want(t, 0)
		f.cordon("changes", "apply", "--unprotect", ".mcp.json").want(t, 0, "1 added")
	})
}

func TestStageOverMCP(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.write("ws/file", "old\n")
		c := f.serve("--stage", "--tools", "all")
		c.raw("write_file", `{"path":"note","content":"hello\n"}`).want(t, 0, "changes_id")
		id := c.bash("cat note > file").ChangesID
		c.raw("read_file", `{"path":"file"}`).want(t, 0, "1. hello")
		c.raw("execute_read_command", `{"command":"cat file"}`).want(t, 0, "hello")
		if got := c.run("run_bash", arguments{Command: "cat file", SessionID: "other"}); got.Stdout != "old\n" || got.ChangesID != "" {
			t.Errorf("another session: %+v", got)
		}
		c.raw("list_changes", `{}`).want(t, 0, id, `"state":"live"`)
		c.raw("diff_changes", `{}`).want(t, 0, `-old\n+hello`, `"added":1`)

		// An approval is for the changes as they were described.
		f.approveIn(c.raw("apply_changes", `{}`).want(t, 1, "approval_required", "changes 1 file (file), adds 1 (note)"))
		c.output("echo sneaked >> file")
		second := c.raw("apply_changes", `{}`).want(t, 1, "approval_required")
		if f.read("ws/file") != "old\n" {
			t.Fatal("it was applied with no approval")
		}
		f.approveIn(second)
		c.raw("apply_changes", `{}`).want(t, 0, `"status":"success"`)
		if f.read("ws/file") != "hello\nsneaked\n" || c.output("cat note; rm note") != "hello\n" || !f.exists("ws/note") {
			t.Error("the apply did not arrive, or the session is no longer staged")
		}

		job := c.background("sleep 300")
		c.raw("discard_changes", `{}`).want(t, 1, "still running")
		f.cordon("changes", "discard").want(t, 103, "still running")
		c.raw("job_kill", `{"job_id":%q}`, job).want(t, 0)
		c.raw("discard_changes", `{}`).want(t, 0)

		// A person applies from a terminal while the server is up.
		c.output("cat note; touch a b")
		f.cordon("changes", "apply", "a").want(t, 0, "1 added")
		if result := c.bash("ls a b"); result.ExitCode != 0 || result.Changes.Added != 1 || !f.exists("ws/a") || f.exists("ws/b") {
			t.Errorf("%+v", result)
		}

		// It survives the server's being killed.
		check(t, c.server.Process.Signal(syscall.SIGKILL))
		eventually(t, "the sandbox's end", func() bool { return len(f.processes()) == 0 })
		f.configure("stage: {enabled: true, apply: allow}")
		f.serve().raw("apply_changes", `{}`).want(t, 0, `"added":1`)
		f.cordon("audit", "verify").want(t, 0)
	})
}

func TestStageKeepsCallersApart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.configure("stage: {enabled: true, apply: allow}")
	site := f.serveHTTP()
	owner, other := site.client(f.token("--name", "owner"), ""), site.client(f.token("--name", "other"), "")
	id := owner.bash("touch file").ChangesID
	other.raw("list_changes", `{}`).want(t, 0, `"changes":[]`)
	for _, tool := range []string{"diff_changes", "apply_changes", "discard_changes"} {
		other.raw(tool, `{"changes_id":%q}`, id).want(t, 1, "no such staged set")
	}
	owner.raw("apply_changes", `{"changes_id":%q}`, id).want(t, 0)
}

func TestStageDefaultIsNoOtherSessionsSet(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.configure("stage: {enabled: true, apply: allow}")
	c := f.serve()
	c.run("run_bash", arguments{Command: "touch theirs", SessionID: "other"})
	c.raw("discard_changes", `{}`).want(t, 1, "no changes are staged")

	for _, name := range []string{"earlier", "later"} {
		f.cordon("run", "--", "touch", name).want(t, 0)
	}
	c.raw("discard_changes", `{}`).want(t, 0)
	c.raw("discard_changes", `{}`).want(t, 1, "has been applied or discarded")
	c.output("touch mine")
	c.raw("apply_changes", `{}`).want(t, 0)
	for _, repeated := range []string{"apply_changes", "discard_changes"} {
		c.raw(repeated, `{}`).want(t, 1, "has been applied or discarded")
	}
	if sets := f.changeSets(); len(sets) != 2 || !f.exists("ws/mine") || f.exists("ws/earlier") {
		t.Errorf("%+v", sets)
	}
}

func TestStageIsAppliedUnderItsOwnProfile(t *testing.T) {
	t.Parallel()
	for profile, applied := range map[string]bool{"strict": false, "workspace": true} {
		f := newFixture(t, self())
		f.configure("limits: {enforce: best_effort}")
		// No scan enters this folder, so no mount protects it.
		f.mkdir("ws/node_modules/a/.git")
		f.cordon("run", "--stage", "--yes", "--profile", profile, "--", "touch", "node_modules/a/.git/new", "file").want(t, 0)
		f.cordon("changes", "apply").want(t, 0)
		if f.exists("ws/node_modules/a/.git/new") != applied || !f.exists("ws/file") {
			t.Errorf("under %s, want the file in .git applied: %v", profile, applied)
		}
	}
}

func TestStageIsNotDiscardedWithoutARecord(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.cordon("run", "--stage", "--", "touch", "file").want(t, 0)
	log := f.path("state/audit.jsonl")
	check(t, errors.Join(os.Rename(log, log+".aside"), os.Mkdir(log, 0o700)))
	f.cordon("changes", "discard").want(t, 103, "could not be written")
	check(t, errors.Join(os.Remove(log), os.Rename(log+".aside", log)))
	f.cordon("changes", "discard").want(t, 0)
	if got := f.events(audit.Stage); !slices.Equal(got, []string{"begun", "discarding", "discarded"}) {
		t.Errorf("the log has %q", got)
	}
}

func TestStageInAnApprovedDirectory(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.configure("security: {directory_mode: auto}")
		c := f.serve("--stage")
		if result := c.run("run_bash", arguments{Command: "touch new", WorkingDir: f.mkdir("other")}); result.ChangesID == "" || f.exists("other/new") {
			t.Fatalf("%+v", result)
		}
		f.cordon("changes", "apply").want(t, 0, "1 added")
		if !f.exists("other/new") {
			t.Error("it was not applied")
		}
	})
}

func TestStageIsBounded(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.configure("stage: {enabled: true, max_size: 2M, expiry: 1s}")
		c := f.serve()
		if result := c.bash("head -c 5M /dev/zero > big; sleep 300"); result.LimitHit != "stage" || !strings.Contains(result.Error.Message, "stage.max_size") {
			t.Errorf("%+v", result)
		}
		c.output("rm big; touch small")
		check(t, c.Close())
		eventually(t, "the expiry", func() bool { return len(f.changeSets()) == 0 })
		if got := f.events(audit.Stage); !slices.Equal(got, []string{"begun", "expired"}) {
			t.Errorf("the log has %q", got)
		}
	})
}

func TestStageCapHoldsAfterASetThatPassedIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.configure("stage: {enabled: true, max_size: 2M}")
	c := f.serve()
	for range 2 {
		if result := c.bash("head -c 3M /dev/zero > big"); result.LimitHit != "stage" {
			t.Errorf("%+v", result)
		}
		c.raw("discard_changes", `{}`).want(t, 0)
	}
}

func TestStageThatCannotWorkRunsNothing(t *testing.T) {
	t.Parallel()
	f := rootFixture(t)
	f.cordon("run", "--stage", "--rw", f.write("file", "old"), "-c", "echo new > ../file").want(t, 103, "give --rw its folder")
	f.mkdir("ws/sub")
	f.inMountNamespace("mount -t tmpfs tmpfs sub", "cordon", "run", "--stage", "--", "touch", "ran").want(t, 103, "cannot stage", "ws/sub")
	if f.read("file") != "old" || f.exists("ws/ran") || len(f.changeSets()) > 0 {
		t.Error("something ran, or was left")
	}
}

func TestStageApplyThatIsKilledCanBeResumedOrRolledBack(t *testing.T) {
	for _, recovery := range []string{"--resume", "--rollback"} {
		t.Run(recovery, func(t *testing.T) {
			forEachCaller(t, func(t *testing.T, f *fixture) {
				const edit = "for i in {1..20}; do echo new > $i; done"
				f.onHost("for i in {1..20}; do echo old > $i; done; cp -a . ../direct; cd ../direct; " + edit)
				want := map[string]string{"--resume": f.tree("direct"), "--rollback": f.tree("ws")}[recovery]
				f.cordon("run", "--stage", "-c", edit).want(t, 0)
				// strace kills it as it swaps the tenth file in.
				f.finish(f.plain("strace", "-f", "-o", os.DevNull, "-P", "10", "-e", "trace=renameat2", "-e", "inject=renameat2:signal=KILL", "cordon", "changes", "apply"))
				if sets := f.changeSets(); len(sets) != 1 || sets[0].State != "interrupted" {
					t.Fatalf("%+v", sets)
				}
				f.cordon("changes", "apply").want(t, 103, "--resume")
				f.cordon("changes", "apply", recovery).want(t, 0)
				if got := f.tree("ws"); got != want {
					t.Errorf("got\n%s\nwant\n%s", got, want)
				}
			})
		})
	}
}

// risky needs approval, and would reach only the fixture's own files.
const risky = "git clean -qfdx; echo edited >> file; touch ~/trace; (echo > /dev/tcp/allowed.test/80) 2>&-; :"

func (f *fixture) makeLitter() {
	f.makeRepository()
	f.onHost("mkdir junk; touch junk/{1..312}")
}

func TestPreviewFromAnotherTerminal(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.makeLitter()
		before := f.tree("ws")
		id := f.result("-c", risky).ApprovalID
		const preview = "deletes 312 files (junk/1, junk/10, "
		f.cordon("approvals", "preview", id, "--allow-host", "allowed.test").want(t, 0, preview, "changes 1 (file)")
		f.cordon("approvals", "list").want(t, 0, preview)
		f.cordon("run", "-c", "test -e ~/trace").want(t, 1)
		names, _ := os.ReadDir(f.state + "/changes")
		if f.tree("ws") != before || len(names) > 0 || len(f.events(audit.Connection)) > 0 {
			t.Fatalf("the preview left a trace: %v", names)
		}
		f.cordon("approvals", "approve", id).want(t, 0)
		f.cordon("run", "-c", risky).want(t, 0)
		if f.exists("ws/junk") || len(f.events(audit.Connection)) == 0 {
			t.Error("it did not run for real")
		}
	})
}

func TestPreviewAtThePrompt(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.makeLitter()
		p := f.openPane(t)
		p.enter("cordon run -- git clean -qfdx; echo ran$?")
		p.shows("Run it?")
		p.enter("p")
		p.shows("deletes 312 files")
		if !f.exists("ws/junk") {
			t.Fatal("the preview was for real")
		}
		p.enter("y")
		if p.shows("ran0"); f.exists("ws/junk") {
			t.Error("it did not run")
		}
	})
}

func TestPreviewThroughTheClient(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.makeLitter()
	c := f.serveTo(&mcp.ClientOptions{ElicitationHandler: func(_ context.Context, request *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		if !strings.Contains(request.Params.Message, "deletes 312 files") {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"approve": false, "preview": true}}, nil
		}
		if !f.exists("ws/junk") {
			return nil, errors.New("the preview was for real")
		}
		return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"approve": true}}, nil
	}})
	if c.output("git clean -qfdx"); f.exists("ws/junk") {
		t.Error("it did not run")
	}
}
