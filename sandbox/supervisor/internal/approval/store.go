package approval

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/held"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/store"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
)

const (
	// lifetime is how long a request waits for an answer, and an answer for its call.
	lifetime = 15 * time.Minute
	// maxPending bounds the requests that one principal can leave waiting. Automatic
	// requests have a quota of their own, of the same size, so that they cannot use this one up.
	maxPending = 100
	// heartbeat is how often a session touches the active approvals that it holds.
	// One that has not been touched for three beats belongs to a cordon that was killed.
	heartbeat = 20 * time.Second
)

type (
	tx    = store.Tx[Record]
	entry = store.Entry[Record]
)

// A Store holds the approvals of a state directory. It is safe for concurrent use.
type Store struct {
	records  store.Store[Record]
	keys     store.Store[[]byte]
	held     held.Store
	recorder *recorder.Recorder
	logger   *slog.Logger
	now      func() time.Time
}

// NewStore returns the store in a state directory.
func NewStore(stateDir string, rec *recorder.Recorder, logger *slog.Logger, now func() time.Time) *Store {
	return &Store{
		records:  store.Store[Record]{StateDir: stateDir, Name: "approvals", Now: now},
		keys:     store.Store[[]byte]{StateDir: stateDir, Name: "keys"},
		held:     held.NewStore(stateDir, hostfs.FS{}),
		recorder: rec, logger: logger, now: now,
	}
}

func (s *Store) isLive(e entry) bool {
	if e.Record.State == Active {
		return s.now().Sub(e.Touched) < 3*heartbeat
	}
	return s.now().Before(e.Record.Expires)
}

// get returns the live record with the key, or nil if there is none. A corrupt record
// approves nothing, and so counts as none. Any other failure is an error.
func (s *Store) get(tx tx, key string) (*Record, error) {
	e, err := tx.Get(key)
	if err == nil && !s.isLive(e) || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		e.Record, err = s.unseal(e.Record)
	}
	if errors.Is(err, store.ErrCorrupt) {
		s.logger.Warn("an approval's record was skipped", "error", err)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &e.Record, nil
}

// lookup is get without the lock.
func (s *Store) lookup(key string) (record *Record, _ error) {
	err := s.records.View(func(tx tx) (err error) {
		record, err = s.get(tx, key)
		return err
	})
	return record, err
}

func (s *Store) put(tx tx, key string, r Record) error {
	sealed, err := s.seal(r)
	if err != nil {
		return err
	}
	return tx.Put(key, sealed)
}

// live returns the live records, still sealed, and deletes the others. Call it inside an update.
func (s *Store) live(tx tx) (store.Listing[Record], error) {
	all, err := tx.All()
	all.Entries = slices.DeleteFunc(all.Entries, func(e entry) bool {
		if s.isLive(e) {
			return false
		}
		err = errors.Join(err, tx.Delete(e.Key))
		return true
	})
	return all, err
}

// file returns the approval for a request, in whatever state it is, and files a pending one if there is none.
func (s *Store) file(ctx context.Context, p *auth.Principal, request Record) (Approval, error) {
	key := keyOf(p, request.Approval)
	// A repeated call finds its request without waiting for the lock.
	found, err := s.lookup(key)
	if err == nil && !found.serves(request) {
		err = s.records.UpdateContext(ctx, func(tx tx) (err error) {
			found, err = s.get(tx, key)
			if err != nil || found.serves(request) {
				return err
			}
			found = &request
			return s.create(ctx, tx, key, p, found)
		})
	}
	if err != nil {
		return Approval{}, err
	}
	return found.Approval, nil
}

func (s *Store) create(ctx context.Context, tx tx, key string, p *auth.Principal, r *Record) error {
	all, err := s.live(tx)
	if err != nil {
		return err
	}
	// An unreadable record is not counted. The quota only bounds the store's size.
	waiting := 0
	for _, e := range all.Entries {
		if e.Record.Caller == p.ID && e.Record.State == Pending && e.Record.Automatic == r.Automatic {
			waiting++
		}
	}
	if waiting >= maxPending {
		return failure.New(failure.Capacity, "%d requests of this caller already await approval, which is the limit", waiting)
	}
	r.ID, r.State, r.User, r.Caller = recorder.NewID(), Pending, p.Name, p.ID
	r.Created = s.now().UTC()
	r.Expires = r.Created.Add(lifetime)
	if err := s.recorder.Append(ctx, s.event(r.Approval, "requested")); err != nil {
		return err
	}
	return s.put(tx, key, *r)
}

// spend puts the approved record with the key out of reach of any other call, and
// returns it. It returns nil if there is no such record, as when another call came first.
func (s *Store) spend(ctx context.Context, key string, request Record) (spent *Record, _ error) {
	err := s.records.UpdateContext(ctx, func(tx tx) error {
		r, err := s.get(tx, key)
		if err != nil || !r.serves(request) || r.State != Approved {
			return err
		}
		if len(r.lastingNeeds()) > 0 {
			// What lasts stays listed, so that it can be revoked. It is written
			// first, so that a failure here does not cost the person's answer.
			active := *r
			active.State = Active
			if err := s.put(tx, activeKey(r.ID), active); err != nil {
				return err
			}
		}
		spent = r
		return tx.Delete(key)
	})
	if err != nil {
		return nil, err
	}
	return spent, nil
}

// approvedHosts lists the hosts that have been approved for any principal, and not used yet.
func (s *Store) approvedHosts() (hosts []string, _ error) {
	err := s.records.View(func(tx tx) error {
		// An unreadable record approves nothing.
		all, err := tx.All()
		for _, e := range all.Entries {
			needs := e.Record.Needs
			if e.Record.State == Approved && len(needs) == 1 && needs[0].About == policy.AboutHost {
				hosts = append(hosts, needs[0].Name)
			}
		}
		return err
	})
	return hosts, err
}

// revokedAmong returns those of the active approvals that are gone. With beat, it touches the others.
func (s *Store) revokedAmong(ids []string, beat bool) (revoked []string, _ error) {
	err := s.records.View(func(tx tx) (failures error) {
		for _, id := range ids {
			_, err := tx.Get(activeKey(id))
			if err == nil && beat {
				err = tx.Touch(activeKey(id))
			}
			// A corrupt record could never be revoked by its id, so it counts as revoked.
			if errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.ErrCorrupt) {
				revoked = append(revoked, id)
			} else {
				failures = errors.Join(failures, err)
			}
		}
		return failures
	})
	if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
		return revoked, err
	}
	// Any client can cause a shortage of descriptors, so that must neither hide a revocation nor pass for one.
	for _, id := range ids {
		exists, err := s.records.Has(activeKey(id))
		if err != nil {
			return revoked, err
		}
		if !exists {
			revoked = append(revoked, id)
		}
	}
	return revoked, nil
}

// release deletes active approvals whose session has no more use for them.
func (s *Store) release(ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	return s.records.View(func(tx tx) (err error) {
		for _, id := range ids {
			err = errors.Join(err, tx.Delete(activeKey(id)))
		}
		return err
	})
}

func (s *Store) event(a Approval, status string) audit.Record {
	var subjects []string
	for _, need := range a.lastingNeeds() {
		subjects = append(subjects, fmt.Sprintf("%s %s", need.About, need.Name))
	}
	if a.Command != "" {
		subjects = append(subjects, a.Command)
	}
	return audit.Record{
		Event: audit.Approval, Status: status, ApprovalID: a.ID, ApprovedBy: a.AnsweredBy, User: a.User, Session: a.Session,
		Command:   output.EscapeInvalidUTF8(s.recorder.Redact(strings.Join(subjects, "; "))),
		Directory: output.EscapeInvalidUTF8(a.Directory),
	}
}
