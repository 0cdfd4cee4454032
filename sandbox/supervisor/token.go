package supervisor

import (
	"context"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/image"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// A Permission is something that a token may do.
type Permission string

// The permissions. Either of the last two includes reading.
const (
	// PermitVet allows questions about commands.
	PermitVet Permission = "vet"
	// PermitRead allows commands and file tools, on read-only mounts.
	PermitRead   Permission = "read"
	PermitWrite  Permission = "write"
	PermitSystem Permission = "system"
)

// Forever is the TTL of a token that does not expire.
const Forever time.Duration = -1

// A Token describes a caller. Only a hash of its secret is stored.
type Token struct {
	// Name is the user in the log. A token without one is given one.
	Name        string       `json:"name"`
	Permissions []Permission `json:"permissions"`
	// Workspace and Profile replace the server's.
	Workspace string `json:"workspace,omitempty"`
	Profile   string `json:"profile,omitempty"`
	// Image replaces the server's filesystem.image.
	Image string `json:"image,omitempty"`
	// TTL is the lifetime. With zero, the token expires when it has been idle for security.session_timeout.
	TTL time.Duration `json:"ttl_ns"`
	// AllowHosts adds to network.allow.
	AllowHosts []string `json:"allow_hosts,omitempty"`
	// Secrets names those of the configured secrets that the token gets, and SSHAgent those of network.ssh_agent.
	// It gets no others.
	Secrets  []string `json:"secrets,omitempty"`
	SSHAgent []string `json:"ssh_agent,omitempty"`
	// Each of Limits that is not zero replaces the one in limits.per_token.
	Limits policy.Share `json:"limits,omitzero"`

	// The registry sets the rest. Expires is zero for never.
	Created time.Time `json:"created"`
	// IdleLimit is the session timeout when the token was made. Raising the timeout later does not extend it.
	IdleLimit time.Duration `json:"idle_limit_ns,omitempty"`
	LastUsed  time.Time     `json:"last_used,omitzero"`
	Expires   time.Time     `json:"expires,omitzero"`
	// File is server.tokens_file, if the token is one of that file's.
	File string `json:"file,omitempty"`
}

// Expired reports whether the token no longer works.
func (t Token) Expired() bool { return !t.Expires.IsZero() && time.Now().After(t.Expires) }

func newToken(t auth.Token) Token {
	return Token{
		Name: t.Name, Permissions: convert(t.Permissions, func(p auth.Permission) Permission { return Permission(p) }),
		Workspace: t.Workspace, Profile: t.Profile, Image: t.Image, TTL: t.TTL,
		AllowHosts: t.AllowHosts, Secrets: t.Secrets, SSHAgent: t.SSHAgent, Limits: t.Limits,
		Created: t.Created, IdleLimit: t.IdleLimit, LastUsed: t.LastUsed, Expires: t.Expires, File: t.File,
	}
}

// CreateToken stores a token and returns its secret, which cannot be had again.
func (g *Registry) CreateToken(t Token) (secret string, err error) {
	if t.Image != "" {
		if _, err := image.ParseReference(t.Image); err != nil {
			return "", operatorError(failure.From(err, failure.Invalid))
		}
	}
	secret, err = g.stores.Tokens.Create(context.Background(), auth.Token{
		Name: t.Name, Permissions: convert(t.Permissions, func(p Permission) auth.Permission { return auth.Permission(p) }),
		Workspace: t.Workspace, Profile: t.Profile, Image: t.Image, TTL: t.TTL,
		AllowHosts: t.AllowHosts, Secrets: t.Secrets, SSHAgent: t.SSHAgent, Limits: t.Limits,
	})
	return secret, operatorError(err)
}

// Tokens lists the tokens, expired ones too, oldest first. It logs and skips a record that cannot be read.
func (g *Registry) Tokens() ([]Token, error) {
	tokens, unreadable, err := g.stores.Tokens.List()
	for _, skipped := range unreadable {
		g.stores.Logger.Warn("a token's record was skipped", "error", skipped)
	}
	return convert(tokens, newToken), operatorError(err)
}

// RevokeToken deletes the token with the given name or secret, and its approvals. Its
// next request fails, and its running commands end within about a second.
func (g *Registry) RevokeToken(name string) error {
	return operatorError(g.stores.RevokeToken(context.Background(), name))
}

// LookUpToken describes the token with this secret, if it is valid.
func (g *Registry) LookUpToken(secret string) (Token, error) {
	t, err := g.stores.Tokens.Get(auth.Hash(secret))
	return newToken(t), operatorError(err)
}
