package test

import (
	"context"
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// flagged needs review, and does nothing but count its runs: the workspace is no repository.
const flagged = "echo >> runs; git reset --hard 2>/dev/null; true"

func (f *fixture) runs() int {
	if !f.exists("ws/runs") {
		return 0
	}
	return len(f.read("ws/runs"))
}

func (f *fixture) events(event audit.Event) []string {
	var statuses []string
	for _, r := range f.records() {
		if r.Event == event {
			statuses = append(statuses, r.Status)
		}
	}
	return statuses
}

// approveIn approves the request that a tool's text names.
func (f *fixture) approveIn(o outcome) string {
	f.t.Helper()
	found := regexp.MustCompile("`cordon approvals approve (\\w+)`").FindStringSubmatch(o.stdout + o.stderr)
	if found == nil {
		f.t.Fatalf("no request in %+v", o)
	}
	f.cordon("approvals", "approve", found[1]).want(f.t, 0, "Approved")
	return found[1]
}

func TestApprovalOfACommand(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.mkdir("ws/sub")
	first, again := f.result("-c", flagged), f.result("-c", flagged)
	if first.ApprovalID == "" || again.ApprovalID != first.ApprovalID {
		t.Fatalf("a retry got %q after %q", again.ApprovalID, first.ApprovalID)
	}
	f.cordon("approvals", "list").want(t, 0, first.ApprovalID+"  pending", "| "+flagged, "GIT.RESET_HARD")
	f.approveIn(f.cordon("run", "-c", flagged))

	// It is bound to the command, the directory, the policy and the caller.
	for _, other := range [][]string{{"-c", flagged + " "}, {"--cwd", "sub", "-c", flagged}, {"--timeout", "9m", "-c", flagged}, {"--token", f.token(), "-c", flagged}} {
		f.cordon(append([]string{"run"}, other...)...).want(t, 105, "approval required")
	}
	// And of several identical calls, one runs.
	f.finish(f.plain("bash", "-c", `for i in 1 2 3 4; do cordon run -c "$0" & done; wait`, flagged))
	if f.runs() != 1 {
		t.Errorf("it ran %d times", f.runs())
	}
	if !slices.ContainsFunc(f.records(), func(r audit.Record) bool {
		return r.Event == audit.Start && r.ApprovalID == first.ApprovalID && strings.Contains(r.ApprovedBy, "cordon approvals")
	}) {
		t.Error("the log does not say who approved it")
	}

	id := f.result("-c", flagged).ApprovalID
	f.cordon("approvals", "deny", id).want(t, 0)
	f.cordon("run", "-c", flagged).want(t, 105, "a person denied")
	f.cordon("approvals", "approve", id).want(t, 104, "already denied")
	f.cordon("approvals", "revoke", id).want(t, 0)
	f.cordon("approvals", "revoke", f.approveIn(f.cordon("run", "-c", flagged))).want(t, 0)
	f.cordon("run", "-c", flagged).want(t, 105, "approval required")
	if statuses := f.events(audit.Approval); f.runs() != 1 || !slices.Contains(statuses, "denied") || !slices.Contains(statuses, "revoked") {
		t.Errorf("%d runs, and the log has %q", f.runs(), statuses)
	}
}

func TestApprovalExpires(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	id := f.approveIn(f.cordon("run", "-c", flagged))
	listed := decode[[]supervisor.Approval](t, f.cordon("approvals", "list", "--json").stdout)
	if left := time.Until(listed[0].Expires); left > 15*time.Minute || left < 5*time.Minute {
		t.Errorf("it expires in %v", left)
	}
	files, _ := filepath.Glob(f.path("state/approvals/*.json"))
	file := "state/approvals/" + filepath.Base(files[0])
	expires, _ := json.Marshal(listed[0].Expires)
	f.write(file, strings.Replace(f.read(file), string(expires), `"2020-01-01T00:00:00Z"`, 1))
	if result := f.result("-c", flagged); f.runs() != 0 || result.ApprovalID == id {
		t.Errorf("%+v", result)
	}
}

func TestApprovalAtTheTerminal(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	answer := func(typed string) outcome {
		cmd := f.plain("script", "-qec", "cordon run --script "+f.write("script", flagged+" # \x1b[2J"), "/dev/null")
		cmd.Stdin = strings.NewReader(typed)
		return f.finish(cmd)
	}
	answer("\n").want(t, 105, "Run it? [y/N]", `\x1b[2J`, "not approved")
	if answer("y\n").want(t, 0); f.runs() != 1 {
		t.Errorf("it ran %d times", f.runs())
	}
}

// The places differ in where the mount point has to be made: /tmp, the private home, or the root.
func TestContainApprovedDirectoryInALiveSandbox(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.state = f.path("data/state")
		f.env = append(f.env, "CORDON_STATE_DIR="+f.state)
		f.mkdir("data")
		c := f.serve()
		withNeighbour(t, f, c, func() {
			for _, dir := range []string{f.path("data"), f.mkdir("home/notes"), newFixtureIn(t, "/var/tmp", f.caller).dir} {
				look := "probe create 644 " + dir + "/new"
				if got := c.output(look); got != "ENOENT\n" {
					t.Errorf("%s, before: %q", dir, got)
				}
				asked := c.raw("approve_directory", `{"directory": %q}`, dir).want(t, 0, `"success":false`)
				c.raw("approve_directory", `{"directory": %q}`, dir).want(t, 0, `"success":false`)
				f.approveIn(asked)
				if got := c.output(look); got != "ok\n" {
					t.Errorf("%s, after: %q", dir, got)
				}
				c.raw("list_directories", `{}`).want(t, 0, dir)
			}
			// What is hidden stays hidden inside it.
			if got := c.output("cd " + f.path("data") + "; probe read state/audit.key , rename state aside"); got != "EACCES\nEBUSY\n" {
				t.Errorf("cordon's state: %q", got)
			}
		})
		f.read("data/new")
		f.read("home/notes/new")
	})
}

func TestApprovalOfADirectoryLastsForItsSession(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	file := f.write("data/file", "there")
	c := f.serve()
	if hints := strings.Join(c.bash("cat "+file).Hints, " "); !strings.Contains(hints, "--ro "+f.path("data")) {
		t.Errorf("the hints are %q", hints)
	}
	id := f.approveIn(c.raw("run_bash", `{"command": "true", "working_dir": %q}`, f.path("data")).want(t, 1, `"code":102`))
	c.output("cat " + file)
	c.raw("run_bash", `{"command": "cat %s", "session_id": "other"}`, file).want(t, 0, "No such file")
	f.cordon("approvals", "list").want(t, 0, id+"  active")
	if !slices.ContainsFunc(f.records(), func(r audit.Record) bool { return r.Event == audit.Start && r.ApprovalID == id }) {
		t.Error("the log does not say which approval the command had")
	}
	// A new folder in a real one is not quietly made in the private home.
	c.raw("write_file", `{"path": %q, "content": ""}`, f.mkdir("home/project")+"/new/file").want(t, 1, "error 102")

	wait := c.start(context.Background(), arguments{Command: "echo > ready; sleep 300"})
	eventually(t, "the command", func() bool { return f.exists("ws/ready") })
	f.cordon("approvals", "revoke", id).want(t, 0)
	if result := wait(); result.Error == nil || c.bash("cat "+file).ExitCode != 1 {
		t.Errorf("after the revocation: %+v", result)
	}

	for _, never := range []string{"/", "/proc", "/etc", "~", "/tmp", f.dir, f.state} {
		if o := c.raw("approve_directory", `{"directory": %q}`, never).want(t, 0, "cannot be approved"); strings.Contains(o.stdout, "approval_id") {
			t.Errorf("%s was put to a person", never)
		}
	}
}

func TestApprovalByElicitation(t *testing.T) {
	for _, revision := range []string{"2026-07-28", "2025-11-25"} {
		t.Run(revision, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, self())
			answers := make(chan string, 1)
			connect := func() *client {
				cmd := f.serveCommand()
				return f.connect(&mcp.CommandTransport{Command: cmd}, cmd, &mcp.ClientOptions{
					ElicitationHandler: func(_ context.Context, request *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
						if !strings.Contains(request.Params.Message, "| "+flagged) || len(answers) == 0 {
							t.Errorf("the person was asked %q", request.Params.Message)
							return &mcp.ElicitResult{Action: "cancel"}, nil
						}
						return new(decode[mcp.ElicitResult](t, <-answers)), nil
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
				if result := c.bash(flagged); result.Status != test.status {
					t.Errorf("%s gave %+v", test.answer, result)
				}
			}

			f.configure("security: {client_approval: false}")
			if result := connect().bash(flagged); result.Status != supervisor.StatusApprovalRequired || f.runs() != 1 {
				t.Errorf("where the client is not trusted: %+v", result)
			}
		})
	}
}

func TestApprovalCannotBeMadeUpByTheCaller(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	c := f.serve()
	id := c.bash(flagged).ApprovalID
	for _, state := range []string{"", id, id + "." + strings.Repeat("0", 64)} {
		result, err := c.CallTool(context.Background(), &mcp.CallToolParams{
			Name: "run_bash", Arguments: arguments{Command: flagged}, RequestState: state,
			InputResponses: mcp.InputResponseMap{"approval": new(decode[mcp.ElicitResult](t, `{"action": "accept", "content": {"approve": true}}`))},
		})
		if check(t, err); !strings.Contains(text(t, result), "approval_required") || f.runs() != 0 {
			t.Errorf("the state %q gave %s", state, text(t, result))
		}
	}
	// Nor can a command reach the requests, although it can run cordon.
	if result := c.bash("CORDON_STATE_DIR=" + f.state + " cordon approvals approve " + id); !strings.Contains(result.Stderr, "there is no approval") {
		t.Errorf("%+v", result)
	}
}

func TestApprovalCoversTheInput(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	c := f.serve()
	asked := arguments{Command: flagged, Stdin: "shown"}
	f.cordon("approvals", "approve", c.run("run_bash", asked).ApprovalID).want(t, 0, "Input:     | shown")
	if c.run("run_bash", arguments{Command: flagged, Stdin: "other"}); f.runs() != 0 || c.run("run_bash", asked).Status != supervisor.StatusSuccess {
		t.Error("the approval went to a call with other input")
	}
}
