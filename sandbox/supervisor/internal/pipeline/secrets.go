package pipeline

import (
	"context"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/sandbox/supervisor/internal/secrets"
)

// CheckSecrets is session.Manager.CheckSecrets.
func (p *Pipeline) CheckSecrets(ctx context.Context) error { return p.sessions.CheckSecrets(ctx) }

// withSecrets returns the program with the session's placeholders in its environment, if there are any.
func (r *request) withSecrets(prog program) program {
	set := r.session.Secrets()
	if set == nil {
		return prog
	}
	prog.env = set.Env(prog.env)
	var exposed []string
	// The command runs as it was checked, but a result may go to a file or to a model.
	r.result.Command, exposed = set.Keyring.Scrub(r.result.Command)
	r.result.Hints = append(r.result.Hints, hint.SecretsInText(exposed)...)
	return prog
}

// withoutSecretValues drops each variable that holds the value of a secret under another name. It is for a preview,
// which has no placeholders, and for which no secret's command is run.
func withoutSecretValues(env []string, p *policy.Policy) []string {
	for _, secret := range p.Config.Secrets {
		origin, _ := p.FindSecret(secret) // A preview needs no secret, and one that cannot be read has no text.
		if value := secrets.Trim(origin.Text); value != "" {
			env = slices.DeleteFunc(slices.Clone(env), func(variable string) bool { return strings.Contains(variable, value) })
		}
	}
	return env
}

// unsentSecretHints explains a failure to log in that comes from where the job sent a placeholder, or from the CA.
func (e *execution) unsentSecretHints(facts hint.Facts) []hint.Hint {
	if e.session.Secrets() == nil {
		return nil
	}
	out := strings.Join([]string{facts.Stderr, facts.Stdout}, "\n")
	unsent := e.refusals.Unsent()
	hints := hint.UnsentSecrets(facts.Policy, unsent, out, facts.Exit.Code != 0)
	return append(hints, hint.UntrustedCA(facts, unsent, out)...)
}
