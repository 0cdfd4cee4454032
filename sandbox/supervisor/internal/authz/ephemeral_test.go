package authz

import (
	"testing"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

// Losing an ordinary session's private home costs nothing, but an ephemeral session's home is its workspace.
func TestEphemeralHomeIsVettedAsAWorkspace(t *testing.T) {
	ordinary := testenv.New(t, "").Policy
	ephemeral, err := ordinary.ForEphemeral(policy.Ephemeral{})
	testenv.Check(t, err)
	decide := func(p *policy.Policy, script string) policy.Action {
		principal := &auth.Principal{Policy: p, Permissions: []auth.Permission{auth.Read, auth.Write}}
		return Command{Script: script}.decide(principal, policy.Grants{}).Action
	}
	for script, isAllowed := range map[string]bool{
		"rm -rf /": false, "rm -rf /home": false, "rm -rf ~": false, "rm -rf ~/*": false, "rm -rf /workspace/": false,
		"rm -rf .git":  false,
		"rm -rf build": true, "rm -rf ~/build": true, "rm -rf /workspace/build": true, "echo x > /workspace/a": true,
		"cd /workspace && rm -rf node_modules": true, "echo A=1 > .env": true, "rm -rf .venv .next": true,
		"echo 'export A=1' >> ~/.bashrc": true, "cp a .gitignore": true, "rm -f .env": true, "rm -rf ~/.cache": true,
	} {
		if got := decide(ephemeral, script); (got == policy.Allow) != isAllowed {
			t.Errorf("%s: %s", script, got)
		}
	}
}
