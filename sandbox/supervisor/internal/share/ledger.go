// Package share counts what each caller holds of a server's resources, so that none can take them all.
//
// Each resource has a total, and each token a share of it. Unless the operator sets that share, it is all but the last
// eighth of the total. That reserve goes only to a token which holds less than is still free: the second token to ask
// gets half of it, the third a quarter, and so on.
package share

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// A Resource is something that a Ledger counts.
type Resource int

// The resources. Each but Spool also counts as some Descriptors.
const (
	Sessions Resource = iota
	MCPSessions
	Jobs
	// Connections are those to the HTTP server, and GateConnections those that commands make.
	Connections
	GateConnections
	// Spool is in bytes, and SpoolFiles counts the files that hold those.
	Spool
	SpoolFiles
	Descriptors
	resourceCount
)

// Amounts has a number for each Resource.
type Amounts [resourceCount]int64

// An Account is what one principal holds.
type Account struct {
	ID, Name string
	Held     Amounts
}

var errDraining = failure.New(failure.ShuttingDown, "cordon is shutting down, and starts nothing new")

// A Ledger counts for one supervisor. It is safe for concurrent use, and takes no other package's lock.
type Ledger struct {
	// server returns the server's policy, which has the totals.
	server func() *policy.Policy
	// host is nil unless the server is shared.
	host       atomic.Pointer[hostFacts]
	isDraining atomic.Bool
	finished   finishedSpools

	mu   sync.Mutex
	used Amounts
	// accounts has only the principals that hold something.
	accounts map[string]*Account
}

// NewLedger returns an empty ledger.
func NewLedger(server func() *policy.Policy) *Ledger {
	return &Ledger{server: server, accounts: map[string]*Account{}}
}

// Take counts an amount as the principal's, or returns an error of the kind failure.Capacity. It never waits.
func (l *Ledger) Take(p *auth.Principal, r Resource, amount int64) error {
	if l.isDraining.Load() && (r == Sessions || r == Jobs) {
		return errDraining
	}
	own, descriptors := l.limit(p, r), l.descriptorLimit(p, r)
	cost := amount * r.descriptors(p.Policy)

	l.mu.Lock()
	defer l.mu.Unlock()
	account := cmp.Or(l.accounts[p.ID], &Account{ID: p.ID})
	if err := own.check(p.Name, account.Held[r], l.used[r], amount); err != nil {
		return err
	}
	if cost > 0 {
		if err := descriptors.check(p.Name, account.Held[Descriptors], l.used[Descriptors], cost); err != nil {
			return err
		}
	}
	account.Name, l.accounts[p.ID] = p.Name, account
	l.add(account, r, amount, cost)
	return nil
}

// Release gives back an amount that the principal has taken.
func (l *Ledger) Release(p *auth.Principal, r Resource, amount int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if account := l.accounts[p.ID]; account != nil {
		l.add(account, r, -amount, -amount*r.descriptors(p.Policy))
	}
}

// TakeOne is Take for one unit. release may be called more than once.
func (l *Ledger) TakeOne(p *auth.Principal, r Resource) (release func(), _ error) {
	if err := l.Take(p, r, 1); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { l.Release(p, r, 1) }), nil
}

// add changes an account and the sums. l.mu must be held.
func (l *Ledger) add(account *Account, r Resource, amount, descriptors int64) {
	for _, amounts := range []*Amounts{&account.Held, &l.used} {
		amounts[r] += amount
		amounts[Descriptors] += descriptors
	}
	if account.Held == (Amounts{}) {
		delete(l.accounts, account.ID)
	}
}

// Used returns what all principals hold together.
func (l *Ledger) Used() Amounts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.used
}

// Accounts returns those of the principals that hold something, by name.
func (l *Ledger) Accounts() (all []Account) {
	l.mu.Lock()
	for _, account := range l.accounts {
		all = append(all, *account)
	}
	l.mu.Unlock()
	slices.SortFunc(all, func(a, b Account) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Drain has new sessions and jobs refused from now on.
func (l *Ledger) Drain() { l.isDraining.Store(true) }

// CheckRoom returns an error if even a caller that holds nothing could not run a command.
func (l *Ledger) CheckRoom() error {
	if l.isDraining.Load() {
		return errDraining
	}
	used, p := l.Used(), l.server()
	for _, need := range []struct {
		resource Resource
		amount   int64
	}{{Sessions, 1}, {Jobs, 1}, {Connections, 1}, {Descriptors, Sessions.descriptors(p) + Jobs.descriptors(p)}} {
		if err := l.total(need.resource).check("", 0, used[need.resource], need.amount); err != nil {
			return err
		}
	}
	return nil
}

// A Quota is one principal's share of one resource, in units.
type Quota struct {
	Ledger    *Ledger
	Principal *auth.Principal
	Resource  Resource
}

// Take is Ledger.Take.
func (q Quota) Take() error { return q.Ledger.Take(q.Principal, q.Resource, 1) }

// Release is Ledger.Release.
func (q Quota) Release() { q.Ledger.Release(q.Principal, q.Resource, 1) }
