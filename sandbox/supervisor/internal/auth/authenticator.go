package auth

import (
	"context"
	"crypto/subtle"
	"errors"
	"strings"
	"sync"
	"syscall"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

const (
	// keyUser is the id and the name of whoever presents the key given to AcceptKey.
	keyUser = "api-key"
	// operatorPrefix starts the operator's id. It cannot start a token's, which is a hash.
	operatorPrefix = "user "
)

// A Credential is what a caller presents. The zero value is refused.
type Credential struct {
	isOperator bool
	// hash is that of the token's secret, which is not kept.
	hash string
}

// Operator returns the credential of the user that this program runs as.
func Operator() Credential { return Credential{isOperator: true} }

// Bearer returns the credential of a token's holder. For an empty secret that is the zero Credential.
func Bearer(secret string) Credential {
	if secret == "" {
		return Credential{}
	}
	return Credential{hash: Hash(secret)}
}

// A scope is what a token's policy can differ in from the server's.
type scope struct{ workspace, profile string }

// An Authenticator checks credentials. It is safe for concurrent use.
type Authenticator struct {
	server *policy.Policy
	tokens *TokenStore

	// mu is never held while a policy is loaded, which reads the disk.
	mu       sync.Mutex
	keyHash  string
	policies map[scope]*policy.Policy
}

// NewAuthenticator returns an authenticator for a server with the given policy.
func NewAuthenticator(server *policy.Policy, tokens *TokenStore) *Authenticator {
	return &Authenticator{server: server, tokens: tokens, policies: map[scope]*policy.Policy{}}
}

// AcceptKey makes key a credential with every permission. It ignores the secret of a
// stored token, which must keep its own permissions and stay revocable.
func (a *Authenticator) AcceptKey(key string) {
	if key == "" || strings.HasPrefix(key, tokenPrefix) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.keyHash = Hash(key)
}

func (a *Authenticator) isKey(hash string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return subtle.ConstantTimeCompare([]byte(hash), []byte(a.keyHash)) == 1
}

// Authenticate returns the principal of a credential. For a token, this counts as a use.
func (a *Authenticator) Authenticate(ctx context.Context, c Credential) (*Principal, error) {
	switch {
	case c.isOperator:
		return a.unrestricted(operatorPrefix+a.server.User, a.server.User), nil
	case c.hash == "":
		return nil, failure.New(failure.Unauthenticated, "a token is required")
	case a.isKey(c.hash):
		return a.unrestricted(keyUser, keyUser), nil
	}
	t, err := a.tokens.Use(ctx, c.hash)
	if err != nil {
		return nil, err
	}
	return a.holderOf(c.hash, t)
}

// Lookup returns the principal with a stored id, on whose behalf the operator is to
// act. It fails if that is a token which is no longer valid.
func (a *Authenticator) Lookup(id string) (*Principal, error) {
	if name, isOperator := strings.CutPrefix(id, operatorPrefix); isOperator || id == keyUser {
		return a.unrestricted(id, name), nil
	}
	t, err := a.tokens.Get(id)
	if err != nil {
		return nil, err
	}
	return a.holderOf(id, t)
}

// Recheck returns an error unless the principal is still valid. See TokenStore.Get for
// the error's kind. It takes no lock, and writes nothing.
func (a *Authenticator) Recheck(p *Principal) error {
	if !p.IsToken {
		return nil
	}
	_, err := a.tokens.Get(p.ID)
	if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
		return err
	}
	// Any client can cause a shortage of descriptors, so that must neither hide a
	// revocation nor pass for one. Revoking deletes the file, and a TTL never changes.
	exists, err := a.tokens.records.Has(p.ID)
	switch {
	case err != nil:
		return err
	case !exists:
		return errUnknownToken
	}
	return a.tokens.checkExpiry(Token{Name: p.Name, Expires: p.expires})
}

// KeepAlive counts as a use of the principal's token, as a running command does.
func (a *Authenticator) KeepAlive(ctx context.Context, p *Principal) error {
	if !p.IsToken {
		return nil
	}
	_, err := a.tokens.Use(ctx, p.ID)
	return err
}

func (a *Authenticator) unrestricted(id, name string) *Principal {
	return &Principal{ID: id, Name: name, Permissions: allPermissions(), Policy: a.server}
}

func (a *Authenticator) holderOf(id string, t Token) (*Principal, error) {
	p, err := a.policyFor(scope{t.Workspace, t.Profile})
	if err != nil {
		return nil, failure.New(failure.Config, "the token %s: %w", t.Name, err)
	}
	principal := &Principal{ID: id, Name: t.Name, Permissions: t.Permissions, Policy: p, IsToken: true}
	if t.TTL > 0 {
		principal.expires = t.Expires
	}
	return principal, nil
}

// policyFor returns the same policy for a scope each time.
func (a *Authenticator) policyFor(s scope) (*policy.Policy, error) {
	if s == (scope{}) {
		return a.server, nil
	}
	a.mu.Lock()
	known := a.policies[s]
	a.mu.Unlock()
	if known != nil {
		return known, nil
	}

	loaded, err := a.server.For(s.workspace, s.profile)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.policies[s] == nil {
		a.policies[s] = loaded
	}
	return a.policies[s], nil
}
