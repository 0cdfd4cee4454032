package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/store"
)

const (
	// approvalLifetime is how long a request waits for an answer, and an answer for its call.
	approvalLifetime = 15 * time.Minute
	// maxApprovals bounds what one caller can leave waiting.
	maxApprovals = 100
	// heartbeat is how often a session marks the approvals that it holds. One
	// unmarked for three beats belongs to a cordon that was killed.
	heartbeat = 20 * time.Second
)

// The states of an Approval.
const (
	ApprovalPending  = "pending"
	ApprovalApproved = "approved"
	ApprovalDenied   = "denied"
	// ApprovalActive is a directory, class or host that a live session has been granted.
	ApprovalActive = "active"
)

// An Approval is a question to a person.
type Approval struct {
	ID      string `json:"id"`
	State   string `json:"state"`
	User    string `json:"user"`
	Session string `json:"session,omitempty"`
	// Command is empty where only a directory, class or host is asked for.
	Command string `json:"command"`
	Input   string `json:"input,omitempty"`
	// Writable says that the command would get writable mounts.
	Writable  bool          `json:"writable,omitempty"`
	Directory string        `json:"directory"`
	Reason    string        `json:"reason"`
	Needs     []policy.Need `json:"needs"`
	Created   time.Time     `json:"created"`
	// Expires does not apply while it is active.
	Expires time.Time `json:"expires"`
	// Workspace is set where the command can be previewed, and Preview once it has been.
	Workspace string `json:"workspace,omitempty"`
	Preview   string `json:"preview,omitempty"`
	// AnsweredBy says who answered, and where.
	AnsweredBy string `json:"answered_by,omitempty"`
}

type approvalRecord struct {
	Approval
	Caller string `json:"caller"`
}

type approvalTx = store.Tx[approvalRecord]

// approvalKey binds an answer to one caller, session, command, input, directory and policy.
func approvalKey(c *caller, a Approval) string {
	needs, _ := json.Marshal(a.Needs) // it holds only strings
	return hashOf(fmt.Sprintf("%q %q %q %q %t %q %s %s", c.id, a.Session, a.Command, a.Input, a.Writable, a.Directory, c.policy.Hash(), needs))
}

func activeKey(id string) string { return "active-" + id }

func isLive(e store.Entry[approvalRecord]) bool {
	if e.Record.State == ApprovalActive {
		return time.Since(e.Touched) < 3*heartbeat
	}
	return time.Now().Before(e.Record.Expires)
}

// lasting returns the needs that, once granted, hold for the session.
func (a Approval) lasting() []policy.Need {
	return slices.DeleteFunc(slices.Clone(a.Needs), func(n policy.Need) bool { return n.About == policy.AboutCommand })
}

// liveApprovals clears away the others. It needs Update.
func liveApprovals(tx approvalTx) ([]store.Entry[approvalRecord], error) {
	all, err := tx.All()
	entries := all.Entries
	return slices.DeleteFunc(entries, func(e store.Entry[approvalRecord]) bool {
		if !isLive(e) {
			err = errors.Join(err, tx.Delete(e.Key))
		}
		return !isLive(e)
	}), err
}

// ask returns the approval for a request, and files it if there is none. One that
// has been approved is used up by being returned.
func (g *Registry) ask(c *caller, question Approval) (answer Approval, err error) {
	key := approvalKey(c, question)
	err = g.approvals.Update(func(tx approvalTx) error {
		entries, err := liveApprovals(tx)
		if err != nil {
			return err
		}
		waiting := 0
		for _, e := range entries {
			if e.Key == key {
				answer = e.Record.Approval
				return use(tx, e)
			}
			if e.Record.Caller == c.id && e.Record.State == ApprovalPending {
				waiting++
			}
		}
		if waiting >= maxApprovals {
			return fmt.Errorf("%d requests of this caller already await approval, which is the limit", waiting)
		}
		answer = question
		answer.ID, answer.State, answer.User, answer.Created = newID(), ApprovalPending, c.name, time.Now().UTC()
		answer.Expires = answer.Created.Add(approvalLifetime)
		if err := g.append(g.approvalEvent(answer, c.name, "requested")); err != nil {
			return err
		}
		return tx.Put(key, approvalRecord{answer, c.id})
	})
	return answer, err
}

// use takes an approved record out of reach of any other call. What lasts stays listed, so that it can be revoked.
func use(tx approvalTx, e store.Entry[approvalRecord]) error {
	if e.Record.State != ApprovalApproved {
		return nil
	}
	if err := tx.Delete(e.Key); err != nil || len(e.Record.lasting()) == 0 {
		return err
	}
	e.Record.State = ApprovalActive
	return tx.Put(activeKey(e.Record.ID), e.Record)
}

// collect uses up the approval at key if it has been approved. It is not settled while a person may still answer.
func (g *Registry) collect(key string) (approved *Approval, settled bool) {
	look := func(tx approvalTx) (store.Entry[approvalRecord], bool) {
		e, err := tx.Get(key)
		settled = errors.Is(err, fs.ErrNotExist) || err == nil && !isLive(e)
		return e, err == nil && !settled && e.Record.State == ApprovalApproved
	}
	// A failure leaves it unsettled, to be tried again. Most looks find nothing, and need no lock.
	var ready bool
	_ = g.approvals.View(func(tx approvalTx) error { _, ready = look(tx); return nil })
	if ready {
		_ = g.approvals.Update(func(tx approvalTx) error {
			if e, ok := look(tx); ok && use(tx, e) == nil {
				approved, settled = &e.Record.Approval, true
			}
			return nil
		})
	}
	return approved, settled
}

// approvedHosts lists the hosts that have been approved for anybody, and not used yet.
func (g *Registry) approvedHosts() (hosts []string) {
	_ = g.approvals.View(func(tx approvalTx) error { // a store that cannot be read has approved nothing
		all, err := tx.All()
		entries := all.Entries
		for _, e := range entries {
			if needs := e.Record.Needs; e.Record.State == ApprovalApproved && len(needs) == 1 && needs[0].About == policy.AboutHost {
				hosts = append(hosts, needs[0].Name)
			}
		}
		return err
	})
	return hosts
}

func (g *Registry) approvalEvent(a Approval, user, status string) audit.Record {
	var subjects []string
	for _, need := range a.lasting() {
		subjects = append(subjects, fmt.Sprintf("%s %s", need.About, need.Name))
	}
	if a.Command != "" {
		subjects = append(subjects, a.Command)
	}
	return audit.Record{
		Event: audit.Approval, ApprovalID: a.ID, User: user, Session: a.Session, Status: status, ApprovedBy: a.AnsweredBy,
		Command: legible(g.redactor.Redact(strings.Join(subjects, "; "))), Directory: legible(a.Directory),
	}
}

// Approvals lists those that await an answer or their call, were denied lately, or are in use; oldest first.
func (g *Registry) Approvals() ([]Approval, error) {
	approvals := []Approval{}
	err := g.approvals.Update(func(tx approvalTx) error {
		entries, err := liveApprovals(tx)
		for _, e := range entries {
			approvals = append(approvals, e.Record.Approval)
		}
		return err
	})
	slices.SortFunc(approvals, func(a, b Approval) int { return a.Created.Compare(b.Created) })
	return approvals, err
}

func (g *Registry) updateApproval(id string, change func(approvalTx, *store.Entry[approvalRecord]) error) (a Approval, err error) {
	err = g.approvals.Update(func(tx approvalTx) error {
		entries, err := liveApprovals(tx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(entries, func(e store.Entry[approvalRecord]) bool { return e.Record.ID == id })
		if i < 0 {
			return fmt.Errorf("there is no approval %q in %s: it was used, or has expired", id, g.config.StateDir)
		}
		err = change(tx, &entries[i])
		a = entries[i].Record.Approval
		return err
	})
	return a, err
}

// Answer approves or denies a request; by says who did, and where. Never call it
// on the word of the program that made the request.
func (g *Registry) Answer(id string, approve bool, by string) (Approval, error) {
	return g.updateApproval(id, func(tx approvalTx, e *store.Entry[approvalRecord]) error {
		a := &e.Record.Approval
		if a.State != ApprovalPending {
			return fmt.Errorf("the request %s is already %s; `cordon approvals revoke %s` withdraws that", id, a.State, id)
		}
		if a.State = ApprovalDenied; approve {
			a.State = ApprovalApproved
		}
		a.AnsweredBy, a.Expires = by, time.Now().UTC().Add(approvalLifetime)
		if err := g.append(g.approvalEvent(*a, a.User, a.State)); err != nil {
			return err
		}
		return tx.Put(e.Key, e.Record)
	})
}

// Revoke withdraws a request or its answer. A session that was using it loses
// its sandbox, and with that its running commands, within about a second.
func (g *Registry) Revoke(id string) (Approval, error) {
	return g.updateApproval(id, func(tx approvalTx, e *store.Entry[approvalRecord]) error {
		if err := tx.Delete(e.Key); err != nil {
			return err
		}
		return g.append(g.approvalEvent(e.Record.Approval, e.Record.User, "revoked"))
	})
}
