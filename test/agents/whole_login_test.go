//go:build agents

package agents

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// A login is the file in which an agent keeps one, and that file's text for a token.
type login struct{ path, format string }

var logins = map[*agent]login{
	claude: {".claude/.credentials.json", `{"claudeAiOauth": {"accessToken": %q, "refreshToken": "made-up",
		"expiresAt": 99999999999999, "scopes": ["user:inference"], "subscriptionType": "pro"}}`},
	codex:    {".codex/auth.json", `{"auth_mode": "apikey", "OPENAI_API_KEY": %q}`},
	gemini:   {".gemini/.env", "GEMINI_API_KEY=%s\n"},
	opencode: {".local/share/opencode/auth.json", `{"anthropic": {"type": "api", "key": %q}}`},
}

func TestWholeAgentKeepsItsOwnLogin(t *testing.T) {
	const hosts, own = "made-up-login-on-the-host", "made-up-login-of-the-agent"
	forEachAgent(t, func(t *testing.T, a *agent) {
		f, file := newFixture(t, a, harness.UnprivilegedUser()), logins[a]
		f.Env = slices.DeleteFunc(f.Env, func(variable string) bool { return strings.HasPrefix(variable, a.keyVariable) })
		f.Write("home/"+file.path, fmt.Sprintf(file.format, hosts))
		f.confine("--workspace", f.Mkdir("another"))

		// This first run, in another project, makes the agent's home.
		if a == codex {
			f.Write("home/.codex/config.toml", strings.Replace(f.Read("home/.codex/config.toml"),
				`env_key = "OPENAI_API_KEY"`, "requires_openai_auth = true", 1))
			signIn := f.command("login", "--with-api-key")
			signIn.Stdin = strings.NewReader(own)
			f.Finish(signIn).Want(t, 0)
		} else {
			// Their sign-in needs a browser and the maker's own hosts, so the test writes what it would.
			f.Finish(f.command("--version")).Want(t, 0)
		}
		homes, _ := filepath.Glob(f.State + "/agents/" + a.name + "/????????????????????????") // The pattern is well-formed.
		if len(homes) != 1 || f.Finish(f.Unconfined("grep", "-rls", hosts, f.State)).Stdout != "" {
			t.Fatalf("the host's login was copied, or the homes are %q", homes)
		}
		if a != codex {
			f.Write(strings.TrimPrefix(homes[0], f.Dir)+"/"+file.path, fmt.Sprintf(file.format, own))
		}

		f.confine()
		// In a script, these paths do not make the agent ask.
		f.Write("ws/look", fmt.Sprintf("cat ~/%s %s/%[1]s; env; cat /proc/*/environ; echo end", file.path, homes[0]))
		f.carryOut(f.shell("sh look | tr -d '\\0'")).wantResult(0, "end")
		if keys := f.model.Keys(); !slices.Equal(keys, []string{own}) || f.modelGot("made-up-login") {
			t.Errorf("the model got the keys %q, or a command read a login", keys)
		}
	})
}
