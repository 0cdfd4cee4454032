// Package supervisor is the front door of the cordon library. It takes each
// command down the one path that the CLI and the MCP server use too:
//
//	vet, decide, write the start record, run in a sandbox, write the finish record
//
// Call [Init] first in main, then [New], then [Supervisor.Run] as often as you like.
package supervisor

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
)

// Init must be the first call in main, and in TestMain. A sandbox is built by
// running this program again; in those runs Init takes over and does not return.
func Init() { sandbox.Init() }

var errClosed = errors.New("cordon is shutting down")

// A Supervisor runs commands under one policy, or a token's variant of it. It is safe for concurrent use.
type Supervisor struct {
	// Registry is for the operator's code, such as a prompt that answers an approval.
	*Registry
	policy  *policy.Policy
	keyHash string

	// lifetime ends when Close begins, and every request with it.
	lifetime     context.Context
	stop         context.CancelCauseFunc
	requests     sync.WaitGroup
	close        func() error
	jobs         atomic.Int64
	largeVetting sync.Mutex
	startSweeper sync.Once

	mu       sync.Mutex
	host     *sandbox.Host
	sessions map[sessionKey]*session
	// spares is in the order of their making.
	spares []*spare
	// policies holds those of tokens, by workspace and profile.
	policies map[[2]string]*policy.Policy
}

// New returns a supervisor for a policy from [policy.Load]. It touches nothing
// until the first request, so a refused command builds no sandbox.
func New(p *policy.Policy) *Supervisor {
	s := &Supervisor{policy: p, Registry: OpenRegistry(p.Config), sessions: map[sessionKey]*session{}, policies: map[[2]string]*policy.Policy{}}
	s.redactor = audit.NewRedactor(p.Secrets())
	s.lifetime, s.stop = context.WithCancelCause(context.Background())
	s.close = sync.OnceValue(s.shutDown)
	return s
}

// Close ends the running commands, completes their records, and removes the sandboxes.
func (s *Supervisor) Close() error { return s.close() }

func (s *Supervisor) shutDown() (err error) {
	s.mu.Lock()
	s.stop(errClosed)
	s.mu.Unlock()
	s.requests.Wait()

	// The disk works while the sandboxes are removed. Closing the log reports a failure.
	go s.log.Sync() //nolint:errcheck // see above
	for _, session := range s.sessions {
		err = errors.Join(err, session.close())
	}
	for _, sp := range s.spares {
		err = errors.Join(err, sp.close())
	}
	if s.host != nil {
		err = errors.Join(err, s.host.Close())
	}
	return errors.Join(err, s.Registry.Close())
}

// enter admits a request, which must call s.requests.Done.
func (s *Supervisor) enter() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lifetime.Err() != nil {
		return errClosed
	}
	s.requests.Add(1)
	return nil
}

func (s *Supervisor) openHost() (*sandbox.Host, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	if s.host == nil {
		s.host, err = sandbox.Open(sandbox.HostOptions{
			ScratchDir: s.policy.ScratchDir, CgroupParent: s.policy.Config.Limits.CgroupParent,
		})
	}
	return s.host, err
}

// takeTurn has large commands vetted one at a time, since a hostile one can take hundreds of megabytes.
func (s *Supervisor) takeTurn(size int) (done func()) {
	const large = 32 << 10
	if size < large {
		return func() {}
	}
	s.largeVetting.Lock()
	return s.largeVetting.Unlock
}

func newID() string { return strings.ToLower(rand.Text()[:12]) }
