package supervisor

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/store"
)

// tokenPrefix lets scanners and the log's redaction recognise a token.
const tokenPrefix = "cordon_"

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

func allPermissions() []Permission {
	return []Permission{PermitVet, PermitRead, PermitWrite, PermitSystem}
}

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
	// TTL is the lifetime. With zero, the token expires when it has been idle for security.session_timeout.
	TTL time.Duration `json:"ttl_ns"`

	// The registry sets the rest. Expires is zero for never.
	Created time.Time `json:"created"`
	// IdleLimit is the session timeout at its creation. A longer one later does not revive it.
	IdleLimit time.Duration `json:"idle_limit_ns,omitempty"`
	LastUsed  time.Time     `json:"last_used,omitzero"`
	Expires   time.Time     `json:"expires,omitzero"`
}

// Expired reports whether the token no longer works.
func (t Token) Expired() bool { return !t.Expires.IsZero() && time.Now().After(t.Expires) }

// A secret has 256 random bits, so a plain hash cannot be searched backwards.
func hashOf(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

func (g *Registry) describe(e store.Entry[Token]) Token {
	t, idle := e.Record, time.Duration(g.config.Security.SessionTimeout)
	if t.IdleLimit > 0 && (idle == 0 || t.IdleLimit < idle) {
		idle = t.IdleLimit
	}
	switch t.LastUsed = e.Touched.UTC(); {
	case t.TTL > 0:
		t.Expires = t.Created.Add(t.TTL)
	case t.TTL == 0 && idle > 0:
		t.Expires = t.LastUsed.Add(idle)
	}
	return t
}

// CreateToken stores a token and returns its secret, which cannot be had again.
func (g *Registry) CreateToken(t Token) (secret string, err error) {
	if t.Name == "" {
		t.Name = "token-" + newID()[:6]
	}
	if err := g.complete(&t); err != nil {
		return "", err
	}
	secret = tokenPrefix + strings.ToLower(rand.Text()+rand.Text())
	return secret, g.tokens.Update(func(tx store.Tx[Token]) error {
		all, err := tx.All()
		entries := all.Entries
		if err != nil {
			return err
		}
		for _, e := range entries {
			if e.Record.Name != t.Name {
				continue
			}
			if !g.describe(e).Expired() {
				return fmt.Errorf("a token named %q exists; choose another name, or revoke that one", t.Name)
			}
			if err := tx.Delete(e.Key); err != nil {
				return err
			}
		}
		// A token that could not be recorded is not made.
		if err := g.append(tokenRecord(t, "created")); err != nil {
			return err
		}
		return tx.Put(hashOf(secret), t)
	})
}

// complete checks a new token and puts it in its stored form.
func (g *Registry) complete(t *Token) (err error) {
	const maxName = 64
	odd := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._@-", r)
	}
	if len(t.Name) > maxName || strings.ContainsFunc(t.Name, odd) {
		return fmt.Errorf("a token's name is up to %d letters, digits and . _ @ -, which %q is not", maxName, t.Name)
	}
	// The log could not tell them apart.
	if t.Name == policy.SystemUser() || t.Name == keyUser {
		return fmt.Errorf("%q is the name that the log has for another caller", t.Name)
	}

	given := slices.Clone(t.Permissions)
	for _, p := range given {
		if !slices.Contains(allPermissions(), p) {
			return fmt.Errorf("unknown permission %q: choose from vet, read, write, system", p)
		}
	}
	if slices.Contains(given, PermitWrite) || slices.Contains(given, PermitSystem) {
		given = append(given, PermitRead)
	}
	if t.Permissions = slices.DeleteFunc(allPermissions(), func(p Permission) bool { return !slices.Contains(given, p) }); len(t.Permissions) == 0 {
		return errors.New("a token needs at least one of the permissions vet, read, write, system")
	}
	t.Workspace, t.Profile, err = g.config.CheckScope(t.Workspace, t.Profile)
	t.IdleLimit = time.Duration(g.config.Security.SessionTimeout)
	t.Created, t.LastUsed, t.Expires = time.Now().UTC(), time.Time{}, time.Time{}
	return err
}

func tokenRecord(t Token, status string) audit.Record {
	return audit.Record{
		Event: audit.Token, User: policy.SystemUser(), Status: status, Directory: t.Workspace,
		Command: fmt.Sprintf("token %s with the permissions %s", t.Name, t.Permissions),
	}
}

// Tokens lists the tokens, expired ones too, oldest first.
func (g *Registry) Tokens() ([]Token, error) {
	tokens := []Token{}
	err := g.tokens.View(func(tx store.Tx[Token]) error {
		all, err := tx.All()
		entries := all.Entries
		for _, e := range entries {
			tokens = append(tokens, g.describe(e))
		}
		return err
	})
	slices.SortFunc(tokens, func(a, b Token) int { return a.Created.Compare(b.Created) })
	return tokens, err
}

// RevokeToken deletes the named token. Its next request fails, and its running commands end within about a second.
func (g *Registry) RevokeToken(name string) error {
	return g.tokens.Update(func(tx store.Tx[Token]) error {
		all, err := tx.All()
		entries := all.Entries
		if err != nil {
			return err
		}
		i := slices.IndexFunc(entries, func(e store.Entry[Token]) bool { return e.Record.Name == name || e.Key == hashOf(name) })
		if i < 0 {
			return fmt.Errorf("no token is named %q; see `cordon token list`", g.redactor.Redact(name))
		}
		// A log that cannot be written must not keep a token alive.
		if err := tx.Delete(entries[i].Key); err != nil {
			return err
		}
		return g.append(tokenRecord(entries[i].Record, "revoked"))
	})
}

// LookUpToken describes the token with this secret, if it is valid.
func (g *Registry) LookUpToken(secret string) (Token, error) {
	return g.useToken(hashOf(secret), false)
}

// useToken returns the token with the given hash if it is valid. With touch, that counts as a use.
func (g *Registry) useToken(hash string, touch bool) (t Token, err error) {
	err = g.tokens.View(func(tx store.Tx[Token]) error {
		e, err := tx.Get(hash)
		switch t = g.describe(e); {
		case errors.Is(err, fs.ErrNotExist):
			return &Error{CodeToken, "the token is not valid: it is unknown, or was revoked"}
		case err == nil && t.Expired():
			return &Error{CodeToken, fmt.Sprintf("the token %s expired at %s; make another with `cordon token create`", t.Name, t.Expires.Format(time.RFC3339))}
		case err == nil && touch && t.TTL == 0:
			return tx.Touch(hash)
		case err == nil && touch:
			_ = tx.Touch(hash) // only the listing depends on it
		}
		return err
	})
	return t, err
}
