package e2e

import (
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

func TestApprovalOfACommand(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Mkdir("ws/sub")
	first, again := f.Result("-c", needsApproval), f.Result("-c", needsApproval)
	if first.ApprovalID == "" || again.ApprovalID != first.ApprovalID {
		t.Fatalf("a retry got %q after %q", again.ApprovalID, first.ApprovalID)
	}
	f.Cordon("approvals", "list").Want(t, 0, first.ApprovalID+"  pending", "| "+needsApproval, "GIT.RESET_HARD")
	f.ApproveIn(f.Cordon("run", "-c", needsApproval))

	// The approval is bound to the command, the directory, the policy and the caller.
	for _, other := range [][]string{
		{"-c", needsApproval + " "}, {"--cwd", "sub", "-c", needsApproval}, {"--timeout", "9m", "-c", needsApproval},
		{"--token", f.CreateToken(), "-c", needsApproval},
	} {
		f.Cordon(append([]string{"run"}, other...)...).Want(t, 105, "approval required")
	}
	// Of several identical calls, only one runs.
	f.Finish(f.Unconfined("bash", "-c", `for i in 1 2 3 4; do cordon run -c "$0" & done; wait`, needsApproval))
	if runCount(f) != 1 {
		t.Errorf("it ran %d times", runCount(f))
	}
	if !slices.ContainsFunc(f.Records(), func(r audit.Record) bool {
		return r.Event == audit.Start && r.ApprovalID == first.ApprovalID &&
			strings.Contains(r.ApprovedBy, "cordon approvals")
	}) {
		t.Error("the log does not say who approved it")
	}

	id := f.Result("-c", needsApproval).ApprovalID
	f.Cordon("approvals", "deny", id).Want(t, 0)
	f.Cordon("run", "-c", needsApproval).Want(t, 105, "a person denied")
	f.Cordon("approvals", "approve", id).Want(t, 104, "already denied")
	f.Cordon("approvals", "revoke", id).Want(t, 0)
	f.Cordon("approvals", "revoke", f.ApproveIn(f.Cordon("run", "-c", needsApproval))).Want(t, 0)
	f.Cordon("run", "-c", needsApproval).Want(t, 105, "approval required")
	statuses := f.Events(audit.Approval)
	if runCount(f) != 1 || !slices.Contains(statuses, "denied") || !slices.Contains(statuses, "revoked") {
		t.Errorf("%d runs, and the log has %q", runCount(f), statuses)
	}
}

func TestApprovalExpires(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	id := f.ApproveIn(f.Cordon("run", "-c", needsApproval))
	listed := harness.Decode[[]supervisor.Approval](t, f.Cordon("approvals", "list", "--json").Stdout)
	if left := time.Until(listed[0].Expires); left > 15*time.Minute || left < 5*time.Minute {
		t.Errorf("it expires in %v", left)
	}
	files, _ := filepath.Glob(f.Path("state/approvals/*.json"))
	file := "state/approvals/" + filepath.Base(files[0])
	expires, _ := json.Marshal(listed[0].Expires)
	f.Write(file, strings.Replace(f.Read(file), string(expires), `"2020-01-01T00:00:00Z"`, 1))
	if result := f.Result("-c", needsApproval); runCount(f) != 0 || result.ApprovalID == id {
		t.Errorf("%+v", result)
	}
}

func TestApprovalAtTheTerminal(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	answer := func(typed string) harness.Outcome {
		cmd := f.Unconfined("script", "-qec", "cordon run --script "+f.Write("script", needsApproval+" # \x1b[2J"),
			"/dev/null")
		cmd.Stdin = strings.NewReader(typed)
		return f.Finish(cmd)
	}
	answer("\n").Want(t, 105, "Run it? [y/N]", `\x1b[2J`, "not approved")
	answer("y\n").Want(t, 0)
	if runCount(f) != 1 {
		t.Errorf("it ran %d times", runCount(f))
	}
}

// The directories differ in where cordon must make the mount point: in /tmp, the private home, or the root.
func TestContainApprovedDirectoryInALiveSandbox(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.State = f.Path("data/state")
		f.Env = append(f.Env, "CORDON_STATE_DIR="+f.State)
		f.Mkdir("data")
		c := f.Serve()
		withNeighbour(t, f, c, func() {
			for _, dir := range []string{
				f.Path("data"), f.Mkdir("home/notes"), harness.NewFixtureIn(t, "/var/tmp", f.Caller).Dir,
			} {
				look := "probe create 644 " + dir + "/new"
				if got := c.Output(look); got != "ENOENT\n" {
					t.Errorf("%s, before: %q", dir, got)
				}
				asked := c.CallJSON("approve_directory", `{"directory": %q}`, dir).Want(t, 0, `"success":false`)
				c.CallJSON("approve_directory", `{"directory": %q}`, dir).Want(t, 0, `"success":false`)
				f.ApproveIn(asked)
				if got := c.Output(look); got != "ok\n" {
					t.Errorf("%s, after: %q", dir, got)
				}
				c.CallJSON("list_directories", `{}`).Want(t, 0, dir)
			}
			// Cordon's state stays hidden inside an approved directory.
			got := c.Output("cd " + f.Path("data") + "; probe read state/audit.key , rename state aside")
			if got != "EACCES\nEBUSY\n" {
				t.Errorf("cordon's state: %q", got)
			}
		})
		f.Read("data/new")
		f.Read("home/notes/new")
	})
}

func TestApprovalOfADirectoryLastsForItsSession(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	file := f.Write("data/file", "there")
	c := f.Serve()
	if hints := strings.Join(c.Bash("cat "+file).Hints, " "); !strings.Contains(hints, "--ro "+f.Path("data")) {
		t.Errorf("the hints are %q", hints)
	}
	id := f.ApproveIn(c.CallJSON("run_bash", `{"command": "true", "working_dir": %q}`, f.Path("data")).
		Want(t, 1, `"code":102`))
	c.Output("cat " + file)
	c.CallJSON("run_bash", `{"command": "cat %s", "session_id": "other"}`, file).Want(t, 0, "No such file")
	f.Cordon("approvals", "list").Want(t, 0, id+"  active")
	if !slices.ContainsFunc(f.Records(), func(r audit.Record) bool {
		return r.Event == audit.Start && r.ApprovalID == id
	}) {
		t.Error("the log does not say which approval the command had")
	}
	// A write beneath a directory of the real home is refused, and not redirected to the private home.
	c.CallJSON("write_file", `{"path": %q, "content": ""}`, f.Mkdir("home/project")+"/new/file").Want(t, 1, "error 102")

	wait := c.Start(context.Background(), harness.Arguments{Command: "echo > ready; sleep 300"})
	harness.Eventually(t, "the command", func() bool { return f.Exists("ws/ready") })
	f.Cordon("approvals", "revoke", id).Want(t, 0)
	if result := wait(); result.Error == nil || c.Bash("cat "+file).ExitCode != 1 {
		t.Errorf("after the revocation: %+v", result)
	}

	for _, never := range []string{"/", "/proc", "/etc", "~", "/tmp", f.Dir, f.State} {
		o := c.CallJSON("approve_directory", `{"directory": %q}`, never).Want(t, 0, "cannot be approved")
		if strings.Contains(o.Stdout, "approval_id") {
			t.Errorf("%s was put to a person", never)
		}
	}
}

func TestApprovalByElicitation(t *testing.T) {
	for _, revision := range []string{"2026-07-28", "2025-11-25"} {
		t.Run(revision, func(t *testing.T) {
			t.Parallel()
			f := harness.NewFixture(t, harness.Self())
			answers := make(chan string, 1)
			connect := func() *harness.Client {
				cmd := f.ServeCommand()
				return f.Connect(&mcp.CommandTransport{Command: cmd}, cmd, &mcp.ClientOptions{
					ElicitationHandler: func(_ context.Context, request *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
						if !strings.Contains(request.Params.Message, "| "+needsApproval) || len(answers) == 0 {
							t.Errorf("the person was asked %q", request.Params.Message)
							return &mcp.ElicitResult{Action: "cancel"}, nil
						}
						return new(harness.Decode[mcp.ElicitResult](t, <-answers)), nil
					},
				}, revision)
			}
			c := connect()
			for _, test := range []struct {
				answer string
				status supervisor.Status
			}{
				{`{"action": "cancel"}`, "approval_required"},
				{`{"action": "accept", "content": {"approve": true}}`, "success"},
				{`{"action": "accept", "content": {"approve": false}}`, "denied"},
			} {
				answers <- test.answer
				if result := c.Bash(needsApproval); result.Status != test.status {
					t.Errorf("%s gave %+v", test.answer, result)
				}
			}

			f.Configure("security: {client_approval: false}")
			result := connect().Bash(needsApproval)
			if result.Status != supervisor.StatusApprovalRequired || runCount(f) != 1 {
				t.Errorf("where the client is not trusted: %+v", result)
			}
		})
	}
}

func TestApprovalCannotBeMadeUpByTheCaller(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	c := f.Serve()
	id := c.Bash(needsApproval).ApprovalID
	for _, state := range []string{"", id, id + "." + strings.Repeat("0", 64)} {
		result, err := c.CallTool(context.Background(), &mcp.CallToolParams{
			Name: "run_bash", Arguments: harness.Arguments{Command: needsApproval}, RequestState: state,
			InputResponses: mcp.InputResponseMap{
				"approval": new(harness.Decode[mcp.ElicitResult](t,
					`{"action": "accept", "content": {"approve": true}}`)),
			},
		})
		harness.Check(t, err)
		if !strings.Contains(harness.TextOf(t, result), "approval_required") || runCount(f) != 0 {
			t.Errorf("the state %q gave %s", state, harness.TextOf(t, result))
		}
	}
	// A command can run cordon, but cannot reach the stored requests.
	result := c.Bash("CORDON_STATE_DIR=" + f.State + " cordon approvals approve " + id)
	if !strings.Contains(result.Stderr, "there is no approval") {
		t.Errorf("%+v", result)
	}
}

func TestApprovalCoversTheInput(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	c := f.Serve()
	asked := harness.Arguments{Command: needsApproval, Stdin: "shown"}
	f.Cordon("approvals", "approve", c.Run("run_bash", asked).ApprovalID).Want(t, 0, "Input:     | shown")
	c.Run("run_bash", harness.Arguments{Command: needsApproval, Stdin: "other"})
	if runCount(f) != 0 || c.Run("run_bash", asked).Status != supervisor.StatusSuccess {
		t.Error("the approval went to a call with other input")
	}
}
