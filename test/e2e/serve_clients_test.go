package e2e

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/cordon/cordon/test/internal/harness"
)

// Some clients give a model the whole list with every request.
func TestServeKeepsTheToolListSmall(t *testing.T) {
	t.Parallel()
	const limit = 12_000
	list, err := harness.NewFixture(t, harness.Self()).Serve().ListTools(context.Background(), nil)
	harness.Check(t, err)
	published, err := json.Marshal(list)
	harness.Check(t, err)
	if len(list.Tools) < 16 || len(published) > limit {
		t.Errorf("the default list has %d tools in %d bytes; the limit is %d", len(list.Tools), len(published), limit)
	}
}

func TestServeFitsWhatClientsAddAndDemand(t *testing.T) {
	t.Parallel()
	c := harness.NewFixture(t, harness.Self()).Serve("--tools", "all")
	for tool, err := range c.Tools(context.Background(), nil) {
		harness.Check(t, err)
		published, err := json.Marshal(tool.InputSchema)
		harness.Check(t, err)
		if harness.Decode[jsonschema.Schema](t, string(published)).Properties == nil {
			t.Errorf("OpenAI's API would refuse %s, whose schema has no properties: %s", tool.Name, published)
		}
		// Gemini CLI's argument is dropped. The other is not, so the call is refused before it does anything.
		refusal := c.CallJSON(tool.Name, `{"wait_for_previous": true, "cwd": "/"}`).Want(t, 1, "cwd")
		if strings.Contains(refusal.Stdout, "wait_for_previous") {
			t.Errorf("%s: %s", tool.Name, refusal.Stdout)
		}
	}
	c.CallJSON("run_bash", `{"command": "echo $((6 * 7))", "wait_for_previous": false}`).Want(t, 0, "42")
}

func TestServeSaysAStandingHintOncePerSession(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.UnprivilegedUser())
	standing := []string{"audit log is off"}
	if !f.HasCgroups() {
		standing = append(standing, "limits are not enforced")
	}
	f.Configure("audit: {enabled: false}")
	c := f.Serve()
	// This tool shows no hints, and so must not use them up.
	c.CallJSON("list_workspace", "{}").Want(t, 0)
	for _, session := range []string{"", "other"} {
		failing := harness.Arguments{Command: "touch /usr/file", SessionID: session}
		first, second := c.Run("run_bash", failing), c.Run("run_bash", failing)
		for _, text := range standing {
			harness.WantHint(t, first, text)
		}
		// The hint about the command's own failure comes each time.
		if len(second.Hints) == 0 || len(second.Hints) != len(first.Hints)-len(standing) {
			t.Errorf("first %q, then %q", first.Hints, second.Hints)
		}
	}

	f.Configure("{audit: {enabled: false}, output: {repeat_hints: true}}")
	c = f.Serve()
	for range 2 {
		harness.WantHint(t, c.Run("run_bash", harness.Arguments{Command: "true"}), standing[0])
	}
}
