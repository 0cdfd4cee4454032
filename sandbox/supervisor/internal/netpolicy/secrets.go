package netpolicy

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"

	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/internal/egress/decrypt"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
)

// maxUndecrypted is how many hosts with no secret a hint names.
const maxUndecrypted = 5

var _ egress.SecretRules = (*Network)(nil)

// SetKeyring gives the gates the session's secrets. It must come before the session's first command.
func (n *Network) SetKeyring(k *decrypt.Keyring) { n.keyring.Store(k) }

// KeyringFor implements egress.SecretRules.
func (n *Network) KeyringFor(name string, addr netip.Addr, port uint16) *decrypt.Keyring {
	keyring := n.keyring.Load()
	if keyring == nil {
		return nil
	}
	host, hasSecret := asAllowed(cmp.Or(name, addr.String()), port), keyring.Covers(name, addr, port)
	for _, running := range n.spansAt(n.opts.Now()) {
		if running.refusals != nil {
			running.refusals.noteConnection(host, hasSecret)
		}
	}
	if !hasSecret {
		return nil
	}
	return keyring
}

func (rs *Refusals) noteConnection(host string, hasSecret bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if hasSecret {
		rs.unsent.Unasked = host
	} else if !slices.Contains(rs.unsent.Undecrypted, host) {
		rs.unsent.Undecrypted = appendLatest(rs.unsent.Undecrypted, host, maxUndecrypted)
	}
}

// noteRequest remembers a request that its server refused for want of a secret, until one with a secret follows.
// Git, for one, always tries without its login first.
func (rs *Refusals) noteRequest(e egress.Event) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.unsent.Unasked = ""
	switch {
	case e.Secrets != "":
		rs.unsent.Unauthorized = ""
	case e.Status == http.StatusUnauthorized:
		rs.unsent.Unauthorized = e.Host
	}
}

// Unsent returns where the job may have needed a secret that was not sent.
func (rs *Refusals) Unsent() hint.Unsent {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	unsent := rs.unsent
	unsent.Undecrypted = slices.Clone(unsent.Undecrypted)
	return unsent
}
