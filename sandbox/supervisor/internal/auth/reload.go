package auth

import (
	"encoding/json"
	"sync"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// A generation is the server's policy from one reload to the next, with the tokens' variants of it.
type generation struct {
	number int
	server *policy.Policy
	// policies maps the JSON of a whole policy.Scope to its *policy.Policy. So two tokens share a policy only if their
	// hosts, secrets and all else are the same.
	policies sync.Map
	// images maps an imageKey to the *policy.Policy of commands in that image.
	images sync.Map
}

// policyFor returns the same policy for a scope each time.
func (g *generation) policyFor(scope policy.Scope) (*policy.Policy, error) {
	key, err := json.Marshal(scope)
	if err != nil {
		return nil, err
	}
	known, isKnown := g.policies.Load(string(key))
	if !isKnown {
		loaded, err := g.server.ForToken(scope)
		if err != nil {
			return nil, err
		}
		known, _ = g.policies.LoadOrStore(string(key), loaded)
	}
	p, _ := known.(*policy.Policy) // The map holds nothing else.
	return p, nil
}

// Server returns the server's policy.
func (a *Authenticator) Server() *policy.Policy { return a.current.Load().server }

// IsStale reports whether there has been a reload since the principal was authenticated.
func (a *Authenticator) IsStale(p *Principal) bool { return p.Generation < a.current.Load().number }

// Reload reads and checks the policy's server.tokens_file, and then puts both in force. After an error nothing has
// changed. Calls must not overlap.
func (a *Authenticator) Reload(server *policy.Policy) error {
	tokens, err := readTokensFile(server.Config)
	if err != nil {
		return err
	}
	next := &generation{number: a.current.Load().number + 1, server: server}
	if err := a.checkFileTokens(next, tokens); err != nil {
		return err
	}
	// The tokens come first, so whoever sees the new generation sees its tokens too.
	a.tokens.config.Store(server.Config)
	a.tokens.file.Store(&tokens)
	a.current.Store(next)
	return nil
}

func (a *Authenticator) checkFileTokens(g *generation, tokens fileTokens) error {
	if len(tokens) == 0 {
		return nil
	}
	// A stored token that cannot be read cannot be used either, so its name is free.
	stored, _, err := a.tokens.listStored()
	if err != nil {
		return err
	}
	taken := map[string]bool{}
	for _, t := range stored {
		_, hasMoved := tokens[t.hash]
		taken[t.Name] = !hasMoved && a.tokens.checkExpiry(t) == nil
	}
	for _, t := range tokens {
		if taken[t.Name] {
			return failure.New(failure.Config,
				"%s: the token %s: `cordon token create` has made one of that name", t.File, t.Name)
		}
		err := g.server.Config.CheckGrants(t.scope())
		if err == nil {
			_, err = g.policyFor(t.scope())
		}
		if err != nil {
			return failure.New(failure.Config, "%s: the token %s: %w", t.File, t.Name, err)
		}
	}
	return nil
}
