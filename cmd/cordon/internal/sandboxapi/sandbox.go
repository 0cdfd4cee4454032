package sandboxapi

import (
	"context"
	"crypto/sha256"
	"sync"
	"time"

	"github.com/cordon/cordon/cmd/cordon/internal/httpd"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// A sandbox is an ephemeral session, with what its creator said about it.
type sandbox struct {
	*supervisor.Ephemeral
	id, accessToken string
	owner           owner
	request         createRequest
	started         time.Time
	processes       processTable
	metrics         *httpd.Metrics

	mu     sync.Mutex
	ends   time.Time
	expiry *time.Timer
}

func (sb *sandbox) isRunning() bool { return sb.Lifetime().Err() == nil }

func (sb *sandbox) endTime() time.Time {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return sb.ends
}

// expireIn has the sandbox end after the timeout. Unless mayShorten, a later end stays.
func (sb *sandbox) expireIn(timeout time.Duration, mayShorten bool) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	ends := time.Now().Add(timeout)
	if !sb.isRunning() || !mayShorten && ends.Before(sb.ends) {
		return
	}
	if sb.expiry != nil {
		sb.expiry.Stop()
	}
	sb.ends, sb.expiry = ends, time.AfterFunc(timeout, func() { sb.End("the sandbox has expired") })
}

// stopExpiry frees a sandbox that has ended from its timer.
func (sb *sandbox) stopExpiry() {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.expiry != nil {
		sb.expiry.Stop()
	}
}

// A table holds the running sandboxes of all tokens. Its zero value is empty.
type table struct {
	mu   sync.Mutex
	byID map[string]*sandbox
	// byAccess is keyed by a hash, so that the time of a lookup says nothing about a token.
	byAccess map[[sha256.Size]byte]*sandbox
}

// add keeps a sandbox until it ends.
func (t *table) add(sb *sandbox) {
	key := sha256.Sum256([]byte(sb.accessToken))
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID, t.byAccess = map[string]*sandbox{}, map[[sha256.Size]byte]*sandbox{}
	}
	t.byID[sb.id], t.byAccess[key] = sb, sb
	context.AfterFunc(sb.Lifetime(), func() {
		sb.stopExpiry()
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.byID, sb.id)
		delete(t.byAccess, key)
	})
}

// ifRunning hides a sandbox that has ended, and is about to leave the table.
func ifRunning(sb *sandbox) *sandbox {
	if sb == nil || !sb.isRunning() {
		return nil
	}
	return sb
}

func (t *table) withID(id string) *sandbox {
	t.mu.Lock()
	defer t.mu.Unlock()
	return ifRunning(t.byID[id])
}

func (t *table) withAccess(token string) *sandbox {
	key := sha256.Sum256([]byte(token))
	t.mu.Lock()
	defer t.mu.Unlock()
	return ifRunning(t.byAccess[key])
}

func (t *table) ownedBy(o owner) (owned []*sandbox) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, sb := range t.byID {
		if sb.owner.id == o.id && sb.isRunning() {
			owned = append(owned, sb)
		}
	}
	return owned
}
