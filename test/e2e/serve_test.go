package e2e

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
	"github.com/cordon/cordon/vet"
)

func TestServeKeepsOneSandboxPerSession(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		c := f.Serve()
		first := c.Output("readlink /proc/self/ns/pid; echo kept > /tmp/note; cd /tmp; export GONE=1")
		second := c.Run("shell_exec",
			harness.Arguments{Command: "readlink", Args: []string{"/proc/self/ns/pid"}}).Stdout
		other := c.Run("shell_exec",
			harness.Arguments{Command: "readlink /proc/self/ns/pid", SessionID: "other"}).Stdout
		if first != second || other == first || other == "" {
			t.Errorf("the calls ran in %q, %q and, in another session, %q", first, second, other)
		}
		if got := c.Output(`cat /tmp/note; echo "$PWD$GONE"`); got != "kept\n"+f.Workspace+"\n" {
			t.Errorf("the next call saw %q", got)
		}
		harness.Check(t, c.Close())
		if left := f.Processes(); len(left) > 0 {
			t.Errorf("%q outlived the server", left[0].Cmdline)
		}
		f.Cordon("audit", "verify").Want(t, 0, "ok: 8 records")
	})
}

func TestServeExecTools(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Mkdir("ws/sub")
	c := f.Serve()
	for _, test := range []struct {
		tool   string
		in     harness.Arguments
		status supervisor.Status
		text   string
	}{
		{"run_bash", harness.Arguments{Command: "tr a-z A-Z", Stdin: "fed <in>"}, "success", "FED <IN>"},
		{"run_bash", harness.Arguments{Command: "cat; echo no input"}, "success", "no input\n"},
		{"run_bash", harness.Arguments{Command: "pwd", WorkingDir: "sub"}, "success", f.Workspace + "/sub\n"},
		{"run_bash", harness.Arguments{Command: "echo failed; exit 1"}, "error", "failed\n"},
		{"run_bash", harness.Arguments{Command: "git clean -fdx"}, "approval_required", "GIT.CLEAN_FDX"},
		{"run_bash", harness.Arguments{
			Command: "true", WorkingDir: f.Mkdir("outside"),
		}, "approval_required", "outside the whitelist"},
		{"run_bash", harness.Arguments{Command: "true", Timeout: 1e30}, "denied", "limits.max_timeout"},
		{"run_bash", harness.Arguments{Command: "true", Timeout: -1}, "denied", "limits.max_timeout"},
		{"run_bash", harness.Arguments{Command: "true", WorkingDir: "a\x00b"}, "denied", "NUL byte"},
		{"run_bash", harness.Arguments{}, "denied", "empty"},
		{"shell_exec", harness.Arguments{Command: `echo "a  b" $HOME * ~`}, "success", "a  b $HOME * ~\n"},
		{"shell_exec", harness.Arguments{Command: "echo", Args: []string{"a; b", "'"}}, "success", "a; b '\n"},
		{"shell_exec", harness.Arguments{Command: "echo a | wc"}, "denied", "use run_bash"},
		{"shell_exec", harness.Arguments{Command: "bash", Args: []string{"-c", "git push -f"}}, "approval_required",
			"GIT.PUSH_FORCE"},
		{"shell_exec", harness.Arguments{Command: "echo", Args: []string{"\x00"}}, "denied", "NUL byte"},
		{"shell_exec", harness.Arguments{Command: "no-such-program"}, "error", "no such program"},
	} {
		result := c.Run(test.tool, test.in)
		got := result.Stdout
		if result.Error != nil {
			got = result.Error.Message
		}
		if result.Status != test.status || !strings.Contains(got, test.text) {
			t.Errorf("%s %+v: %s with %q", test.tool, test.in, result.Status, got)
		}
	}
	explanation, _ := harness.Call[supervisor.Explanation](c, "check_command", harness.Arguments{Command: "touch ran"})
	if explanation.Decision != "allow" || f.Exists("ws/ran") {
		t.Errorf("%+v", explanation)
	}
}

func TestServeRecordsCallsThatNeverReachATool(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	c := f.Serve()
	try := func(tool, arguments string) (refused bool) {
		result, err := c.CallTool(context.Background(),
			&mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
		return err != nil || result.IsError
	}
	if !try("run_bash", `{"command":"true","approved":true}`) || !try("run_bash", `{"command":5}`) ||
		!try("no_such_tool", `{}`) {
		t.Error("a malformed call was accepted")
	}
	if try("run_bash", `{"command":"true","timeout":null}`) {
		t.Error("a null argument was refused")
	}
	records := f.Records()
	if len(records) != 5 || records[0].Status != "denied" || !strings.Contains(records[0].Error, "approved") ||
		!strings.HasPrefix(records[2].Command, "no_such_tool") {
		t.Errorf("%+v", records)
	}
}

func TestServeAutoModeMountsADirectoryOnFirstUse(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	file := f.Write("other/file", "there")
	f.Configure("security: {directory_mode: auto}")
	c := f.Serve()
	if result := c.Bash("cat " + file); result.ExitCode != 1 {
		t.Errorf("before its first use: %+v", result)
	}
	c.Run("run_bash", harness.Arguments{Command: "true", WorkingDir: f.Path("other")})
	if got := c.Output("cat " + file); got != "there" {
		t.Errorf("after it: %q", got)
	}
}

func TestServeSchemas(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	f.Configure("server: {full_schemas: true}")
	c := f.Serve()
	for tool, err := range c.Tools(context.Background(), nil) {
		harness.Check(t, err)
		published, err := json.Marshal(tool)
		harness.Check(t, err)
		schemas := harness.Decode[struct{ InputSchema, OutputSchema *jsonschema.Schema }](t, string(published))
		if schemas.InputSchema.Type != "object" || schemas.OutputSchema.Type != "object" || tool.Annotations == nil {
			t.Errorf("%s: %s", tool.Name, published)
		}
		for name, property := range schemas.OutputSchema.Properties {
			if property.Type == "" && property.Types == nil {
				t.Errorf("%s's result has no type for %s", tool.Name, name)
			}
		}
		// Some clients lose the whole list to a property with no type, or with several.
		for name, property := range schemas.InputSchema.Properties {
			if property.Type == "" || property.Description == "" {
				t.Errorf("%s.%s: %+v", tool.Name, name, property)
			}
		}
	}

	// CallTool checks each result against its schema, including a refusal.
	for _, test := range []struct{ tool, command string }{
		{"run_bash", "true"}, {"run_bash", "seq 100000; printf '\\xff' >&2"}, {"run_bash", "git push -f"},
		{"run_bash", "if"}, {"run_bash", ""},
		{"shell_exec", "a|b"}, {"check_command", "git push -f"}, {"check_command", ""}, {"vet_command", "ls"},
		{"vet_command_chain", "if"},
	} {
		result, err := c.CallTool(context.Background(),
			&mcp.CallToolParams{Name: test.tool, Arguments: harness.Arguments{Command: test.command}})
		harness.Check(t, err)
		if result.StructuredContent == nil {
			t.Errorf("%s %q has no structured result", test.tool, test.command)
		}
	}
}

func TestServeVetTools(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	c, ctx := f.Serve("--tools", "vet"), context.Background()
	for tool, want := range map[string]vet.Verdict{"vet_command": vet.Review, "vet_command_chain": vet.Block} {
		report, failed := harness.Call[vet.Report](c, tool, harness.Arguments{Command: "git reset --hard"})
		if report.Verdict != want || failed {
			t.Errorf("%s: %+v", tool, report)
		}
	}
	type catalogue struct {
		Total int        `json:"total_rules"`
		Rules []vet.Rule `json:"rules"`
	}
	list, _ := harness.Call[catalogue](c, "list_detection_rules", struct{}{})
	if list.Total != len(list.Rules) || list.Total < 30 {
		t.Errorf("%d rules, said to be %d", len(list.Rules), list.Total)
	}
	params := &mcp.CallToolParams{Name: "run_bash", Arguments: harness.Arguments{Command: "true"}}
	if _, err := c.CallTool(ctx, params); err == nil {
		t.Error("run_bash is offered with --tools vet")
	}

	for name, want := range map[string]struct {
		verdict vet.Verdict
		score   int
	}{"clean": {vet.Clean, 0}, "dangerous": {vet.Block, 45}, "sneaky": {vet.Block, 30}} {
		resource, err := c.ReadResource(ctx, &mcp.ReadResourceParams{URI: "bash-vet://demo/" + name})
		harness.Check(t, err)
		report := harness.Decode[vet.Report](t, resource.Contents[0].Text)
		if report.Verdict != want.verdict || report.RiskScore != want.score {
			t.Errorf("%s: %+v", name, report)
		}
	}
	for _, test := range []struct{ name, chain, want string }{
		{"vet-this-command", "", "vet_command,"}, {"vet-this-command", "YES", "vet_command_chain,"},
		{"audit-script", "", "vet_command_chain,"},
	} {
		prompt, err := c.GetPrompt(ctx,
			&mcp.GetPromptParams{Name: test.name, Arguments: map[string]string{"chain": test.chain}})
		harness.Check(t, err)
		content, ok := prompt.Messages[0].Content.(*mcp.TextContent)
		if !ok || !strings.Contains(content.Text, test.want) {
			t.Errorf("%+v: %+v", test, content)
		}
	}
}
