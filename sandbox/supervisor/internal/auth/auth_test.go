package auth

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

type fixture struct {
	*testenv.Env
	*Authenticator
}

func newFixture(t *testing.T) fixture {
	env := testenv.New(t, "security: {session_timeout: 1h}")
	return fixture{env, NewAuthenticator(env.Policy, NewTokenStore(env.Policy.Config, env.Recorder, env.Logger, env.Now))}
}

// create makes a token that can read, unless t says otherwise.
func (f fixture) create(t Token) string {
	f.T.Helper()
	if t.Permissions == nil {
		t.Permissions = []Permission{Read}
	}
	secret, err := f.tokens.Create(f.T.Context(), t)
	testenv.Check(f.T, err)
	return secret
}

func (f fixture) wantValid(secret string, want bool) {
	f.T.Helper()
	_, err := f.Authenticate(f.T.Context(), Bearer(secret))
	if want && err != nil || !want && !failure.Is(err, failure.Unauthenticated) {
		f.T.Fatalf("want valid = %t, got the error %v", want, err)
	}
}

func TestOnlyOperatorMakesTheOperator(t *testing.T) {
	f := newFixture(t)
	f.AcceptKey("")
	for _, c := range []Credential{{}, Bearer(""), Bearer("guess"), Bearer(operatorPrefix + f.Policy.User)} {
		if p, err := f.Authenticate(t.Context(), c); !failure.Is(err, failure.Unauthenticated) {
			t.Errorf("%+v gave %+v, %v", c, p, err)
		}
	}
	p, err := f.Authenticate(t.Context(), Operator())
	if err != nil || !p.Has(System) || p.IsToken || p.Policy != f.Policy {
		t.Errorf("the operator is %+v, %v", p, err)
	}
}

func TestAKeyHasEveryPermissionUnlessItIsAToken(t *testing.T) {
	f := newFixture(t)
	for key, want := range map[string]bool{"a key": true, f.create(Token{}): false} {
		f.AcceptKey(key)
		if p, err := f.Authenticate(t.Context(), Bearer(key)); err != nil || p.Has(System) != want {
			t.Errorf("%s: %+v, %v", key, p, err)
		}
	}
}

func TestATokenHasItsOwnPermissionsAndPolicy(t *testing.T) {
	f := newFixture(t)
	secret := f.create(Token{Name: "ann", Permissions: []Permission{Write, Write}, Profile: "strict"})
	first, err := f.Authenticate(t.Context(), Bearer(secret))
	testenv.Check(t, err)
	again, err := f.Lookup(first.ID)
	testenv.Check(t, err)
	if !slices.Equal(first.Permissions, []Permission{Read, Write}) || first.Policy.Config.Profile != "strict" {
		t.Errorf("got %+v", first)
	}
	if again.Policy != first.Policy || again.Has(System) {
		t.Errorf("looked up by its id, it is %+v", again)
	}
}

func TestBadTokensAreNotMade(t *testing.T) {
	f := newFixture(t)
	f.create(Token{Name: "taken"})
	for _, row := range []struct {
		token Token
		want  failure.Kind
	}{
		{Token{Name: "taken", Permissions: []Permission{Read}}, failure.Conflict},
		{Token{Name: "two words", Permissions: []Permission{Read}}, failure.Invalid},
		{Token{Name: keyUser, Permissions: []Permission{Read}}, failure.Invalid},
		{Token{Permissions: []Permission{"root"}}, failure.Invalid},
		{Token{}, failure.Invalid},
	} {
		if _, err := f.tokens.Create(t.Context(), row.token); !failure.Is(err, row.want) {
			t.Errorf("%+v: got %v, want %s", row.token, err, row.want)
		}
	}
	if all, _, err := f.tokens.List(); len(all) != 1 {
		t.Errorf("got %+v, %v", all, err)
	}
}

func TestExpiry(t *testing.T) {
	f := newFixture(t)
	used, idle := f.create(Token{}), f.create(Token{Name: "idle"})
	limited, forever := f.create(Token{TTL: 90 * time.Minute}), f.create(Token{TTL: -1})
	f.Advance(50 * time.Minute)
	f.wantValid(used, true)
	f.wantValid(limited, true)
	f.Advance(50 * time.Minute)
	f.wantValid(used, true)
	f.wantValid(limited, false)
	f.wantValid(idle, false)
	f.wantValid(forever, true)
	// The name of an expired token is free again.
	f.create(Token{Name: "idle"})
}

func TestCopyingAnIdleTokenDoesNotReviveIt(t *testing.T) {
	f := newFixture(t)
	secret := f.create(Token{})
	f.Advance(2 * time.Hour)
	// This is what cp without -p does to the mtime.
	testenv.Check(t, os.Chtimes(f.State("tokens", Hash(secret)+".json"), f.Now(), f.Now()))
	f.wantValid(secret, false)
}

func TestATokenOfTheFirstReleaseGoesByItsMtimeUntilItIsUsed(t *testing.T) {
	f := newFixture(t)
	path := f.State("tokens", Hash("cordon_old")+".json")
	testenv.Check(t, os.MkdirAll(f.State("tokens"), 0o700))
	const record = `{"version":1,"record":{"name":"old","permissions":["read"],"ttl_ns":0,"created":"2020-01-01T00:00:00Z"}}`
	testenv.Check(t, os.WriteFile(path, []byte(record), 0o600))
	f.wantValid("cordon_old", true)
	f.Advance(2 * time.Hour)
	testenv.Check(t, os.Chtimes(path, f.Now(), f.Now()))
	f.wantValid("cordon_old", false)
}

func TestABadFileKeepsNoTokenFromBeingRevoked(t *testing.T) {
	f := newFixture(t)
	secret := f.create(Token{Name: "ann"})
	testenv.Check(t, os.WriteFile(f.State("tokens", "stray.json"), []byte(`{"vers`), 0o600))
	f.create(Token{Name: "ben"})
	if id, err := f.tokens.Revoke(t.Context(), "ann"); err != nil || id != Hash(secret) {
		t.Errorf("got %q, %v", id, err)
	}
	f.wantValid(secret, false)
	if !strings.Contains(f.Logged(), "stray.json") {
		t.Errorf("the file was not reported: %q", f.Logged())
	}
	_, err := f.tokens.Revoke(t.Context(), "nobody")
	if !failure.Is(err, failure.NotFound) || !strings.Contains(fmt.Sprint(err), "stray.json") {
		t.Errorf("an unknown name gave %v", err)
	}
}

func TestAHeldLockKeepsNoTokenAlive(t *testing.T) {
	f := newFixture(t)
	secret := f.create(Token{Name: "ann"})
	f.HoldLock("tokens")
	f.Advance(10 * time.Minute)
	f.wantValid(secret, true)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if id, err := f.tokens.Revoke(ctx, "ann"); id == "" || err == nil {
		t.Errorf("want the id and a warning, got %q, %v", id, err)
	}
	f.wantValid(secret, false)
}

func TestAnUnreadableStoreIsNeitherValidNorRevoked(t *testing.T) {
	f := newFixture(t)
	secret := f.create(Token{})
	repair := f.Break("tokens")
	if _, err := f.Authenticate(t.Context(), Bearer(secret)); err == nil || failure.Is(err, failure.Unauthenticated) {
		t.Errorf("got %v", err)
	}
	repair()
	f.wantValid(secret, true)
}
