package approval

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// This file has what the operator does with approvals: list, answer and revoke them.

// List returns the live approvals, oldest first. It logs and skips a record that cannot be read.
func (s *Store) List() (approvals []Approval, _ error) {
	err := s.records.View(func(tx tx) error {
		all, err := tx.All()
		for _, e := range all.Entries {
			if !s.isLive(e) {
				continue
			}
			if r, err := s.unseal(e.Record); err != nil {
				all.Unreadable = append(all.Unreadable, err)
			} else {
				approvals = append(approvals, r.Approval)
			}
		}
		for _, unreadable := range all.Unreadable {
			s.logger.Warn("an approval's record was skipped", "error", unreadable)
		}
		return err
	})
	held, heldErr := s.listHeld()
	approvals = append(approvals, held...)
	slices.SortFunc(approvals, func(a, b Approval) int { return a.Created.Compare(b.Created) })
	return approvals, errors.Join(err, heldErr)
}

// find returns the live record with the id, still sealed.
func (s *Store) find(tx tx, id string) (entry, error) {
	all, err := tx.All()
	if err != nil {
		return entry{}, err
	}
	for _, e := range all.Entries {
		if e.Record.ID == id && s.isLive(e) {
			return e, nil
		}
	}
	missing := failure.New(failure.NotFound,
		"there is no approval %q in %s: it was used, or has expired", id, s.records.StateDir)
	if len(all.Unreadable) > 0 {
		return entry{}, fmt.Errorf("%w. Or it is in a file that cannot be read: %w", missing, errors.Join(all.Unreadable...))
	}
	return entry{}, missing
}

// Find returns the live record with the id.
func (s *Store) Find(id string) (r Record, _ error) {
	err := s.records.View(func(tx tx) error {
		e, err := s.find(tx, id)
		if err == nil {
			r, err = s.unseal(e.Record)
		}
		return err
	})
	return r, err
}

// change lets edit alter the state of the record with the id, and stores it.
//
// edit gets the record as it is stored, and it is stored again that way. Only the process that
// sealed it knows all the secrets in it, so this one could neither seal nor redact it again.
func (s *Store) change(ctx context.Context, id string, edit func(*Approval) error) (Approval, error) {
	var r Record
	err := s.records.UpdateContext(ctx, func(tx tx) error {
		e, err := s.find(tx, id)
		if err != nil {
			return err
		}
		// Nobody may answer a request that cannot be shown to them.
		r, err = s.unseal(e.Record)
		if err != nil {
			return err
		}
		stored := &e.Record
		if err := edit(&stored.Approval); err != nil {
			return err
		}
		r.State, r.AnsweredBy, r.Expires, r.Preview = stored.State, stored.AnsweredBy, stored.Expires, stored.Preview
		return tx.Put(e.Key, *stored)
	})
	return r.Approval, err
}

// Answer approves or denies a pending request. by says who did, and where.
func (s *Store) Answer(ctx context.Context, id string, approve bool, by string) (Approval, error) {
	if s.isHeld(id) {
		return s.answerHeld(ctx, id, approve, by)
	}
	return s.change(ctx, id, func(a *Approval) error {
		if a.State != Pending {
			return failure.New(failure.Conflict,
				"the request %s is already %s; `cordon approvals revoke %s` withdraws that", id, a.State, id)
		}
		a.State, a.AnsweredBy, a.Expires = Denied, by, s.now().UTC().Add(lifetime)
		if approve {
			a.State = Approved
		}
		// An answer that could not be recorded is not given.
		return s.recorder.Append(ctx, s.event(*a, a.State))
	})
}

// SetPreview stores what a request's command did in a preview.
func (s *Store) SetPreview(ctx context.Context, id, preview string) (Approval, error) {
	return s.change(ctx, id, func(a *Approval) error {
		a.Preview = preview
		return nil
	})
}

// Revoke withdraws a request or its answer. It deletes the record before it takes any
// lock, so that a stopped process cannot keep an approval alive.
func (s *Store) Revoke(ctx context.Context, id string) (Approval, error) {
	if s.isHeld(id) {
		return s.revokeHeld(ctx, id)
	}
	var revoked Record
	deleteIt := func(tx tx) error {
		e, err := s.find(tx, id)
		if err != nil {
			return err
		}
		revoked = e.Record
		return tx.Delete(e.Key)
	}
	if err := s.records.View(deleteIt); err != nil {
		return Approval{}, err
	}
	// The holder of the lock may be answering or spending it, which writes it again.
	err := s.records.UpdateContext(ctx, deleteIt)
	if failure.Is(err, failure.NotFound) {
		err = nil
	}
	if err != nil {
		err = fmt.Errorf("the approval's file is deleted, but check `cordon approvals list` later: %w", err)
	}
	err = errors.Join(err, s.recorder.Append(ctx, s.event(revoked.Approval, "revoked")))
	// A record that cannot be unsealed is revoked all the same, and is shown redacted.
	if unsealed, failed := s.unseal(revoked); failed == nil {
		revoked = unsealed
	}
	return revoked.Approval, err
}

// RevokeAllOf withdraws every request and answer of a principal, as when its token is revoked.
func (s *Store) RevokeAllOf(ctx context.Context, principalID string) error {
	return s.records.UpdateContext(ctx, func(tx tx) error {
		// An unreadable record can stay: no call of this principal gets as far as to use it.
		all, err := s.live(tx)
		owned := slices.DeleteFunc(all.Entries, func(e entry) bool { return e.Record.Caller != principalID })
		return errors.Join(err, s.revoke(ctx, tx, owned))
	})
}

// revoke deletes before it records, so that a log which cannot be written keeps no approval alive.
func (s *Store) revoke(ctx context.Context, tx tx, entries []entry) error {
	for _, e := range entries {
		if err := tx.Delete(e.Key); err != nil {
			return err
		}
	}
	for _, e := range entries {
		if err := s.recorder.Append(ctx, s.event(e.Record.Approval, "revoked")); err != nil {
			return err
		}
	}
	return nil
}
