// Package decrypt carries the connections to hosts that have a secret.
//
// It ends the client's TLS with a certificate from the session's own CA, and passes each HTTP request on in a
// connection of its own, whose certificate it verifies. On the way it
//
//  1. checks the host that the request names, and the secrets' rules (admit.go);
//  2. puts each secret in the place of its placeholder, in headers only (swap.go);
//  3. takes the secrets out of the response again (response.go, websocket.go).
//
// It follows no redirect. Package net/http does all the parsing, and writes each request anew, so the server reads the
// request that was checked.
package decrypt

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cordon/cordon/sandbox/internal/egress/scrub"
)

const (
	placeholderPrefix = "cordon_"
	// minPlaceholder leaves 125 random bits.
	minPlaceholder = 32
	// maxValues is how many values of one secret are looked for in responses. An older one has long been replaced.
	maxValues = 4
)

// A Secret is what the gate must know of one. Its functions are called from many goroutines.
type Secret struct {
	Name string
	// Hosts has the names, which may start with "*.", and the addresses that Covers accepts.
	Hosts []string
	// Covers reports whether the secret may go to a port of a name or, if that is empty, of an address.
	Covers func(name string, addr netip.Addr, port uint16) bool
	// CheckRequest says why a request is not allowed. It is nil if the secret has no rules.
	CheckRequest func(method, escapedPath string) error
	// Headers lists those in which the placeholder is replaced. Nil means all but those that hold a URL.
	Headers []string
	// Username goes with the secret where the gate itself makes a login.
	Username string
	// PlainHTTP lets the secret leave the host without TLS.
	PlainHTTP bool
	// PlaceholderSuffix is added to the placeholder, for a client that knows a key by its end.
	PlaceholderSuffix string
	// Value returns the current value. That has at least scrub.MinLength bytes, and can stand in a header.
	Value func(context.Context) (string, error)
}

// An entry is a secret as one session has it.
type entry struct {
	Secret
	placeholder string
	// values has the latest last. The keyring's mu guards it.
	values []string
}

// A Keyring is the secrets of one session, with their placeholders and the session's CA. It is safe for concurrent use.
type Keyring struct {
	entries   []*entry
	authority *authority
	// streams counts the session's HTTP/2 requests that are under way.
	streams atomic.Int32

	mu sync.Mutex
	// known is made from the values of all entries.
	known *scrub.Set
}

// NewKeyring gets each secret's value, and makes new placeholders and a new CA.
func NewKeyring(ctx context.Context, secrets []Secret) (*Keyring, error) {
	k := &Keyring{}
	var hosts []string
	for _, s := range secrets {
		value, err := s.Value(ctx)
		if err != nil {
			return nil, err
		}
		k.entries = append(k.entries, &entry{s, newPlaceholder(len(value)) + s.PlaceholderSuffix, []string{value}})
		hosts = append(hosts, s.Hosts...)
	}
	k.compile()
	var err error
	k.authority, err = newAuthority(hosts)
	if err != nil {
		return nil, fmt.Errorf("making the session's certificate authority: %w", err)
	}
	return k, nil
}

// newPlaceholder returns one that is as long as the value, unless that is short. A response that repeats the value can
// then show the very placeholder that the client sent.
func newPlaceholder(valueLength int) string {
	length := max(minPlaceholder, valueLength)
	text := placeholderPrefix
	for len(text) < length {
		text += strings.ToLower(rand.Text())
	}
	return text[:length]
}

// Authority returns the certificate of the session's CA, in DER.
func (k *Keyring) Authority() []byte { return k.authority.certificate.Raw }

// Placeholder returns that of the named secret, which must be one of the keyring's.
func (k *Keyring) Placeholder(name string) string {
	return k.entries[slices.IndexFunc(k.entries, func(e *entry) bool { return e.Name == name })].placeholder
}

// Scrub returns text with placeholders for the values of the secrets, and the names of those that it had.
func (k *Keyring) Scrub(text string) (_ string, names []string) {
	text = k.scrubber().String(text, func(name string) { names = append(names, name) })
	return text, slices.Compact(slices.Sorted(slices.Values(names)))
}

// Covers reports whether any secret may go to a port of a name or, if that is empty, of an address.
func (k *Keyring) Covers(name string, addr netip.Addr, port uint16) bool {
	return len(k.covering(name, addr, port)) > 0
}

func (k *Keyring) covering(name string, addr netip.Addr, port uint16) (found []*entry) {
	for _, e := range k.entries {
		if e.Covers(name, addr, port) {
			found = append(found, e)
		}
	}
	return found
}

// value returns the current value of a secret. From then on, responses are searched for that value too.
func (k *Keyring) value(ctx context.Context, e *entry) (string, error) {
	value, err := e.Value(ctx)
	if err != nil {
		return "", err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if !slices.Contains(e.values, value) {
		e.values = append(e.values[max(0, len(e.values)+1-maxValues):], value)
		k.compile()
	}
	return value, nil
}

// compile sets k.known. Once the keyring is shared, k.mu must be held.
func (k *Keyring) compile() {
	var all []scrub.Secret
	for _, e := range k.entries {
		for _, value := range e.values {
			all = append(all, scrub.Secret{Name: e.Name, Value: value, Placeholder: e.placeholder})
		}
	}
	k.known = scrub.NewSet(all)
}

func (k *Keyring) scrubber() *scrub.Set {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.known
}
