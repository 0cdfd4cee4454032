package approval

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
)

// hostPoll is how often a flood of refused names may make the gate list the approvals.
const hostPoll = 200 * time.Millisecond

// A grant is a directory, class or host that a session may use.
type grant struct {
	policy.Need
	// approvalID is empty if no stored approval gave it, as with --yes.
	approvalID string
}

// A Snapshot is what a session had been granted at one moment.
type Snapshot struct {
	policy.Grants
	// ApprovalIDs lists the approvals that gave the grants.
	ApprovalIDs []string
	// Epoch counts the times that grants have been taken away. A decision or a
	// sandbox from an earlier epoch may rest on one that is gone.
	Epoch int
}

// A GrantSet is the one place that holds what a session has been granted. It is safe for concurrent use.
type GrantSet struct {
	store     *Store
	principal *auth.Principal
	session   string

	// spending is held from taking an approval out of the store until it is among the
	// grants, so that a concurrent call finds it in one place or the other.
	spending *semaphore.Weighted

	// mu is never held across I/O.
	mu     sync.Mutex
	grants []grant
	rules  *policy.NetworkRules
	epoch  int
	// awaited has the keys of pending requests that any later call may benefit from.
	awaited  []string
	lastBeat time.Time
	// approvedHosts is the store's list as of polled.
	approvedHosts []string
	polled        time.Time
}

// NewGrantSet returns the empty set of a principal's session.
func (s *Store) NewGrantSet(p *auth.Principal, session string) *GrantSet {
	return &GrantSet{store: s, principal: p, session: session, rules: p.Policy.Network, spending: semaphore.NewWeighted(1)}
}

// Snapshot returns the grants as they are, without looking at the store.
func (g *GrantSet) Snapshot() Snapshot {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.snapshot()
}

// snapshot is Snapshot for a caller that holds g.mu.
func (g *GrantSet) snapshot() Snapshot {
	s := Snapshot{Epoch: g.epoch}
	for _, granted := range g.grants {
		switch granted.About {
		case policy.AboutDirectory:
			s.Directories = append(s.Directories, granted.Name)
		case policy.AboutHost:
			s.Hosts = append(s.Hosts, granted.Name)
		default:
			s.Classes = append(s.Classes, policy.Class(granted.Name))
		}
		if id := granted.approvalID; id != "" && !slices.Contains(s.ApprovalIDs, id) {
			s.ApprovalIDs = append(s.ApprovalIDs, id)
		}
	}
	return s
}

// NetworkRules returns the policy's rules with the granted hosts.
func (g *GrantSet) NetworkRules() *policy.NetworkRules {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.rules
}

// Recompile brings NetworkRules in line with the principal's current policy.
func (g *GrantSet) Recompile() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.compileRules()
}

// compileRules brings g.rules in line with the grants. g.mu must be held.
func (g *GrantSet) compileRules() {
	base := g.principal.Current().Policy.Network
	rules, err := base.With(g.snapshot().Hosts...)
	if err != nil {
		// Each host was checked when it was asked for, so its record has been altered.
		g.store.logger.Error("the approved hosts are not valid, so none is allowed", "error", err)
		rules = base
	}
	g.rules = rules
}

// IsEmpty reports whether the session has no grant and awaits none.
func (g *GrantSet) IsEmpty() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.grants)+len(g.awaited) == 0
}

// Add grants the directories, classes and hosts among needs, with no stored approval.
func (g *GrantSet) Add(needs []policy.Need) { g.add(needs, "") }

func (g *GrantSet) add(needs []policy.Need, approvalID string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, need := range needs {
		granted := grant{need, approvalID}
		if need.About == policy.AboutCommand || slices.Contains(g.grants, granted) {
			continue
		}
		g.grants = append(g.grants, granted)
		if need.About == policy.AboutHost {
			g.compileRules()
		}
	}
}

// DropDirectory takes back a directory that cannot be mounted. If a sandbox has it all the
// same, that starts a new epoch, since no revocation could take the directory from it later.
func (g *GrantSet) DropDirectory(dir string, isMounted bool) error {
	g.mu.Lock()
	before := g.snapshot().ApprovalIDs
	g.grants = slices.DeleteFunc(g.grants, func(granted grant) bool {
		return granted.Need == policy.Need{About: policy.AboutDirectory, Name: dir}
	})
	if isMounted {
		g.epoch++
	}
	after := g.snapshot().ApprovalIDs
	g.mu.Unlock()
	return g.store.release(slices.DeleteFunc(before, func(id string) bool { return slices.Contains(after, id) }))
}

// Request returns the approval for a request of this session, and files a pending one
// if there is none. It spends nothing: an approved one still has to go through Spend.
func (g *GrantSet) Request(ctx context.Context, request Record) (Approval, error) {
	request.Session = g.session
	a, err := g.store.file(ctx, g.principal, request)
	if err != nil || a.State != Pending || len(a.lastingNeeds()) < len(a.Needs) {
		return a, err
	}
	key := keyOf(g.principal, request.Approval)
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.Contains(g.awaited, key) {
		g.awaited = append(g.awaited, key)
	}
	return a, nil
}

// Lookup returns the approval for a request of this session, or nil. It changes nothing.
func (g *GrantSet) Lookup(request Approval) (*Approval, error) {
	request.Session = g.session
	r, err := g.store.lookup(keyOf(g.principal, request))
	if r == nil {
		return nil, err
	}
	return &r.Approval, nil
}

// Spend uses up the approved answer to a request, and grants what lasts of it. It returns
// nil if there is no such answer: another call has spent it, or it was withdrawn.
func (g *GrantSet) Spend(ctx context.Context, request Record) (*Record, error) {
	request.Session = g.session
	return g.spend(ctx, keyOf(g.principal, request.Approval), request)
}

func (g *GrantSet) spend(ctx context.Context, key string, request Record) (*Record, error) {
	if g.spending.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	defer g.spending.Release(1)
	spent, err := g.store.spend(ctx, key, request)
	if spent != nil {
		g.add(spent.Needs, spent.ID)
	}
	return spent, err
}

// Refund puts back the approval of one command, which was spent on a command that never started.
// It leaves out an approval that also granted something, since that part is in use.
func (g *GrantSet) Refund(ctx context.Context, spent Record) error {
	if len(spent.lastingNeeds()) > 0 {
		return nil
	}
	key := keyOf(g.principal, spent.Approval)
	return g.store.records.UpdateContext(ctx, func(tx tx) error {
		// The same request may have been filed again, and even been denied.
		if newer, err := g.store.get(tx, key); err != nil || newer != nil {
			return err
		}
		return g.store.put(tx, key, spent)
	})
}

// Collect grants what a person has approved of the requests that the session awaits.
func (g *GrantSet) Collect(ctx context.Context) error {
	g.mu.Lock()
	awaited := slices.Clone(g.awaited)
	g.mu.Unlock()
	for _, key := range awaited {
		isSettled, err := g.collect(ctx, key)
		if err != nil {
			return err
		}
		if isSettled {
			g.mu.Lock()
			g.awaited = slices.DeleteFunc(g.awaited, func(other string) bool { return other == key })
			g.mu.Unlock()
		}
	}
	return nil
}

// collect spends the request with the key if it is approved. It reports whether there is no more to wait for.
func (g *GrantSet) collect(ctx context.Context, key string) (isSettled bool, _ error) {
	r, err := g.store.lookup(key)
	switch {
	case err != nil:
		return false, err
	case r == nil:
		// Another goroutine may be spending it, and this call must see the grant that comes of that.
		if g.spending.Acquire(ctx, 1) != nil {
			return false, context.Cause(ctx)
		}
		g.spending.Release(1)
	case r.State == Approved:
		_, err = g.spend(ctx, key, Record{})
	}
	return err == nil && (r == nil || r.State != Pending), err
}

// HostRequest returns the request that asks for a host. Every such request of a session has the same key.
func HostRequest(p *policy.Policy, host string) Approval {
	return Approval{
		Directory: p.Workspace, Reason: host + " is not in network.allow",
		Needs: []policy.Need{{About: policy.AboutHost, Name: host}},
	}
}

// CollectHost grants the approved hosts with this name, on any port, and reports whether there
// were any. Unlike Collect, it finds a request that an earlier cordon process filed.
func (g *GrantSet) CollectHost(ctx context.Context, name string) (found bool, _ error) {
	hosts, err := g.pollApprovedHosts()
	for _, host := range hosts {
		if bare, _, _ := strings.Cut(host, ":"); bare != name {
			continue
		}
		// The list has other principals' hosts too, which are not worth taking the lock for.
		request := HostRequest(g.principal.Policy, host)
		a, lookupErr := g.Lookup(request)
		if a == nil || a.State != Approved {
			err = errors.Join(err, lookupErr)
			continue
		}
		_, spendErr := g.Spend(ctx, Record{Approval: request})
		found, err = true, errors.Join(err, spendErr)
	}
	return found, err
}

func (g *GrantSet) pollApprovedHosts() ([]string, error) {
	now := g.store.now()
	g.mu.Lock()
	hosts, isFresh := g.approvedHosts, now.Sub(g.polled) < hostPoll
	g.mu.Unlock()
	if isFresh {
		return hosts, nil
	}
	hosts, err := g.store.approvedHosts()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.approvedHosts, g.polled = hosts, now
	return hosts, err
}

// DropRevoked takes away the grants whose approvals have been revoked, and reports
// whether there were any. It waits for no lock of the store. With an error, more may have been revoked.
func (g *GrantSet) DropRevoked() (dropped bool, _ error) {
	ids := g.Snapshot().ApprovalIDs
	if len(ids) == 0 {
		return false, nil
	}
	// Other processes judge a heartbeat by the wall clock, which unlike the
	// monotonic one runs on while the machine sleeps. Round strips the latter.
	now := g.store.now().Round(0)
	g.mu.Lock()
	beat := now.Sub(g.lastBeat).Abs() > heartbeat
	g.mu.Unlock()

	revoked, err := g.store.revokedAmong(ids, beat)
	g.mu.Lock()
	defer g.mu.Unlock()
	if beat && err == nil {
		g.lastBeat = now
	}
	return g.drop(revoked), err
}

// drop takes away the grants of the approvals, and reports whether there were any. g.mu must be held.
func (g *GrantSet) drop(ids []string) bool {
	before := len(g.grants)
	g.grants = slices.DeleteFunc(g.grants, func(granted grant) bool { return slices.Contains(ids, granted.approvalID) })
	if len(g.grants) == before {
		return false
	}
	g.epoch++
	g.compileRules()
	return true
}

// Release takes away every grant that an approval gave, and deletes those approvals.
func (g *GrantSet) Release() error {
	g.mu.Lock()
	ids := g.snapshot().ApprovalIDs
	g.drop(ids)
	g.mu.Unlock()
	return g.store.release(ids)
}
