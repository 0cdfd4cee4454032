package supervisor

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/stage"
)

type sessionKey struct{ caller, name string }

// A session is a set of grants and sandboxes that belongs to one caller.
type session struct {
	key        sessionKey
	supervisor *Supervisor
	caller     *caller
	// lifetime ends with the session, and its commands with it.
	lifetime context.Context
	stop     context.CancelCauseFunc

	// isPreview marks one that exists for a single unapproved command, and must leave no trace.
	isPreview bool
	network   *network
	watch     *pathguard.Tracker
	jobs      jobTable

	// The supervisor's mutex guards these two.
	requests int
	lastUsed time.Time

	mu     sync.Mutex
	grants []grant
	// awaited holds the keys of requests for directories and classes, which any later call may benefit from.
	awaited  []string
	lastBeat time.Time
	// revocations counts the times that grants were taken away.
	revocations int
	// boxes has a sandbox for commands that may write (true), and one for those
	// that may not. Within one, a job could write through its sibling's /proc entry.
	boxes map[bool]*box
	// running counts the jobs in those.
	running int
	// stage is nil until a staged command runs, and after the set with stageID has been let go of.
	stage   *stage.Set
	stageID string
	// chosenID is what "no id" has meant while the session had no set of its own.
	chosenID string
	omitted  map[stage.Omission]bool
	// stageSize is as of the end of the last job.
	stageSize atomic.Int64
}

// A grant is a directory, class or host, with the id of the approval that gave it, if one did.
type grant struct {
	policy.Need
	approval string
}

// granted returns what the session holds now, after the answers and revocations since it last looked.
func (se *session) granted() (_ policy.Grants, revocations int) {
	se.mu.Lock()
	defer se.mu.Unlock()
	se.awaited = slices.DeleteFunc(se.awaited, func(key string) bool {
		approved, settled := se.supervisor.collect(key)
		if approved != nil {
			se.add(approved.Needs, approved.ID)
		}
		return settled
	})
	se.dropRevoked()
	return se.settle(), se.revocations
}

// settle brings the network in line with the grants, and returns them. It needs se.mu.
func (se *session) settle() (grants policy.Grants) {
	se.network.settle(func(collected []Approval) []string {
		for _, a := range collected {
			se.add(a.Needs, a.ID)
		}
		for _, g := range se.grants {
			switch g.About {
			case policy.AboutDirectory:
				grants.Directories = append(grants.Directories, g.Name)
			case policy.AboutHost:
				grants.Hosts = append(grants.Hosts, g.Name)
			default:
				grants.Classes = append(grants.Classes, policy.Class(g.Name))
			}
		}
		return grants.Hosts
	})
	return grants
}

// add needs se.mu.
func (se *session) add(needs []policy.Need, approval string) {
	for _, need := range needs {
		if g := (grant{need, approval}); need.About != policy.AboutCommand && !slices.Contains(se.grants, g) {
			se.grants = append(se.grants, g)
		}
	}
}

func (se *session) grant(needs []policy.Need, approval string) {
	se.mu.Lock()
	defer se.mu.Unlock()
	se.add(needs, approval)
	se.settle()
}

func (se *session) approvalIDs() []string {
	se.mu.Lock()
	defer se.mu.Unlock()
	var ids []string
	for _, g := range se.grants {
		if g.approval != "" && !slices.Contains(ids, g.approval) {
			ids = append(ids, g.approval)
		}
	}
	return ids
}

func (se *session) isEmpty() bool {
	se.mu.Lock()
	defer se.mu.Unlock()
	return len(se.boxes)+len(se.grants)+len(se.awaited) == 0 && se.stage == nil && se.chosenID == ""
}

func (se *session) await(key string) {
	se.mu.Lock()
	defer se.mu.Unlock()
	if !slices.Contains(se.awaited, key) {
		se.awaited = append(se.awaited, key)
	}
}

// eachApproval calls visit for each grant that an approval gave. It needs se.mu.
func (se *session) eachApproval(visit func(tx approvalTx, id string) error) error {
	if !slices.ContainsFunc(se.grants, func(g grant) bool { return g.approval != "" }) {
		return nil
	}
	return se.supervisor.approvals.View(func(tx approvalTx) (err error) {
		for _, g := range se.grants {
			if g.approval != "" {
				err = errors.Join(err, visit(tx, g.approval))
			}
		}
		return err
	})
}

// dropRevoked needs se.mu.
func (se *session) dropRevoked() {
	// Others judge a beat by the wall clock, which runs on while the machine sleeps.
	now := time.Now().Round(0)
	beat := now.Sub(se.lastBeat).Abs() > heartbeat
	if beat {
		se.lastBeat = now
	}
	var revoked []string
	_ = se.eachApproval(func(tx approvalTx, id string) error { // a store that cannot be read has revoked nothing
		_, err := tx.Get(activeKey(id))
		if errors.Is(err, fs.ErrNotExist) {
			revoked = append(revoked, id)
		} else if beat {
			err = tx.Touch(activeKey(id))
		}
		return err
	})
	if revoked != nil {
		se.revocations++
		se.grants = slices.DeleteFunc(se.grants, func(g grant) bool { return slices.Contains(revoked, g.approval) })
		// A mount cannot be taken from a job that has a file open in it.
		_ = se.closeBoxes() // closing the host removes what is left, and reports it
	}
}

func (se *session) close() error {
	se.stop(errClosed)
	se.mu.Lock()
	defer se.mu.Unlock()
	err := se.leaveStage()
	se.settle()
	err = errors.Join(err, se.eachApproval(func(tx approvalTx, id string) error { return tx.Delete(activeKey(id)) }))
	se.grants = nil
	for _, j := range se.jobs.all() {
		j.output.close()
	}
	return err
}
