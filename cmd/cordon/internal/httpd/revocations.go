package httpd

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cordon/cordon/sandbox/supervisor"
)

const (
	// revocationPoll is how often each tenant that holds something is checked.
	revocationPoll = time.Second
	// revocationGrace lets the tenant's running calls end, and say why, before their connections are closed.
	revocationGrace = 2 * time.Second
)

// A revocations lists what to end for each tenant when its token is revoked.
type revocations struct {
	// mu is never held across I/O, or while a callback runs.
	mu      sync.Mutex
	watches map[string]*watch
}

type watch struct {
	// tenant is the first that had this id.
	tenant    supervisor.Tenant
	callbacks map[*func()]bool
	// idle is closed when the last callback has been stopped.
	idle chan struct{}
}

// OnRevoked has end called, within a few seconds, when the tenant's token is revoked or expires. It may be called more
// than once, until stop is, and must not block.
func (s *Server) OnRevoked(tenant supervisor.Tenant, end func()) (stop func()) {
	r := &s.revocations
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.watches[tenant.ID()]
	if w == nil {
		if r.watches == nil {
			r.watches = map[string]*watch{}
		}
		w = &watch{tenant: tenant, callbacks: map[*func()]bool{}, idle: make(chan struct{})}
		r.watches[tenant.ID()] = w
		go r.poll(w)
	}
	w.callbacks[&end] = true
	return sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(w.callbacks, &end)
		if len(w.callbacks) == 0 {
			delete(r.watches, tenant.ID())
			close(w.idle)
		}
	})
}

func (r *revocations) poll(w *watch) {
	// A reload can bring a token back during the grace, so it is checked again after that.
	for w.sleep(revocationPoll) {
		if !w.tenant.IsRevoked() || !w.sleep(revocationGrace) || !w.tenant.IsRevoked() {
			continue
		}
		r.mu.Lock()
		callbacks := slices.Collect(maps.Keys(w.callbacks))
		r.mu.Unlock()
		for _, end := range callbacks {
			(*end)()
		}
	}
}

// sleep waits, and returns false as soon as nothing is left to watch.
func (w *watch) sleep(d time.Duration) bool {
	select {
	case <-w.idle:
		return false
	case <-time.After(d):
		return true
	}
}
