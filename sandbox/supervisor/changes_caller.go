package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/vet"
)

// These are the Registry's methods for a caller, who reaches only their own sets.
// An empty id means the session's set. In a session that never had one, it means the workspace's newest that
// no other session holds. Paths may be relative to the workspace.

// ListChanges lists a caller's sets, newest first.
func (s *Supervisor) ListChanges(who Access) (sets []ChangeSet, _ error) {
	err := s.withSession(who, "list_changes", func(se *session) (err error) {
		sets, err = s.changeSets(se.caller.id)
		return err
	})
	return sets, err
}

// DiffChanges is DiffChangeSet for a caller, whose session's set is the default.
func (s *Supervisor) DiffChanges(who Access, id string, paths []string, patch io.Writer) (report ChangeReport, _ error) {
	err := s.withSession(who, "diff_changes", func(se *session) error {
		set, err := s.findChanges(se, id)
		if err == nil {
			defer set.Close()
			report, err = s.diff(set, se.absolute(paths), patch)
		}
		return err
	})
	return report, err
}

// DiscardChanges is DiscardChangeSet for a caller with the write permission. It returns the set's id.
func (s *Supervisor) DiscardChanges(who Access, id string) (string, error) {
	if _, refusal := s.admit(who.Token, PermitWrite, "", "discard_changes"); refusal != nil {
		return "", refusal
	}
	err := s.withSession(who, "discard_changes", func(se *session) error {
		set, err := s.findChanges(se, id)
		if err != nil {
			return err
		}
		id = set.Info().ID
		set.Close()
		if err := s.releaseChanges(id); err != nil {
			return err
		}
		// An empty set goes when it is let go of.
		if err := s.discard(se.caller.id, se.caller.name, id); !errors.Is(err, stage.ErrNotFound) {
			return err
		}
		return nil
	})
	return id, err
}

// ApplyChanges is ApplyChangeSet for a caller, as far as stage.apply allows. An approval holds for just the changes that it described.
func (s *Supervisor) ApplyChanges(who Access, id string, paths []string) (applied Applied, _ Result) {
	r := s.newRun(Request{Token: who.Token, Session: who.Session}, clip(vet.Quote(append([]string{"apply_changes", id}, paths...))))
	var fingerprint string
	var failure error
	result := r.perform(func(policy.Grants) policy.Decision {
		r.result.Cwd, paths = r.caller.policy.Workspace, r.session.absolute(paths)
		action := r.caller.policy.Config.Stage.Apply
		switch {
		case !slices.Contains(r.caller.permissions, PermitWrite):
			return policy.Decision{Action: policy.Deny, Reason: "applying changes takes a token with the write permission"}
		case action == policy.Deny:
			return policy.Decision{Action: action, Reason: "stage.apply is deny", Hints: []string{"A person can apply them with `cordon changes apply`."}}
		}
		var report ChangeReport
		if report, fingerprint, failure = s.describeChanges(r.session, id, paths); failure != nil {
			return policy.Decision{Action: policy.Allow}
		}
		id, r.result.ChangesID = report.ID, report.ID
		r.result.Command = clip(vet.Quote(append([]string{"apply_changes", id}, paths...)))
		return policy.Decision{
			Action: action, About: policy.AboutCommand, Reason: "applying the staged changes " + report.Summary(),
			Needs: []policy.Need{{About: policy.AboutCommand, Name: fingerprint}},
		}
	}, func() {
		if failure == nil {
			failure = s.releaseChanges(id)
		}
		if failure == nil {
			applied, failure = s.carry(r.caller.id, r.caller.name, id, func(set *stage.Set, rules stage.Rules) (stage.Result, error) {
				return applyUnchanged(set, fingerprint, rules, paths)
			})
		}
		if r.result.Status, r.result.Changes = StatusSuccess, &applied.Changes; failure != nil {
			r.result.fail(StatusError, CodeExecution, failure.Error())
		}
	})
	return applied, result
}

func applyUnchanged(set *stage.Set, fingerprint string, rules stage.Rules, paths []string) (stage.Result, error) {
	// This takes the set, so that no session can come between the check and the apply.
	if err := set.Take(); err != nil {
		return stage.Result{}, err
	}
	if now, err := set.Fingerprint(); err != nil || now != fingerprint {
		return stage.Result{}, errors.Join(err, errors.New("a command changed the set meanwhile, so nothing was applied; ask again"))
	}
	return set.Apply(rules, paths...)
}

func (s *Supervisor) describeChanges(se *session, id string, paths []string) (report ChangeReport, fingerprint string, err error) {
	set, err := s.findChanges(se, id)
	if err != nil {
		return report, "", err
	}
	defer set.Close()
	// A process could go on writing through a mapping, which no time stamp shows.
	if slices.ContainsFunc(s.allSessions(), func(other *session) bool { return other.isUsing(set.Info().ID) }) {
		return report, "", errStageBusy
	}
	if fingerprint, err = set.Fingerprint(); err == nil {
		report, err = s.diff(set, paths, nil)
	}
	if err == nil && len(report.Files) == 0 {
		err = fmt.Errorf("the set %s has nothing to apply there", report.ID)
	}
	return report, fingerprint, err
}

func (s *Supervisor) findChanges(se *session, id string) (*stage.Set, error) {
	if id != "" {
		return s.openChanges(se.caller.id, id)
	}
	id, err := s.defaultChanges(se)
	if err != nil {
		return nil, err
	}
	set, err := s.openChanges(se.caller.id, id)
	if errors.Is(err, stage.ErrNotFound) {
		err = fmt.Errorf("%w: this session's set has been applied or discarded, and another needs its id", stage.ErrNotFound)
	}
	return set, err
}

// defaultChanges keeps to its first choice, so that a call which is repeated does not move on to another set.
func (s *Supervisor) defaultChanges(se *session) (string, error) {
	if id := se.defaultID(""); id != "" {
		return id, nil
	}
	id, err := s.newestChangeSet(se.caller.id, se.caller.policy.Workspace, func(set ChangeSet) bool {
		return set.State == "live" || slices.ContainsFunc(s.allSessions(), func(other *session) bool { return other.stagedID() == set.ID })
	})
	return se.defaultID(id), err
}

// defaultID returns the session's own set, or else the one that it chose, which is offered if it has not chosen yet.
func (se *session) defaultID(offered string) string {
	se.mu.Lock()
	defer se.mu.Unlock()
	se.chosenID = cmp.Or(se.chosenID, offered)
	return cmp.Or(se.stageID, se.chosenID)
}

func (s *Supervisor) releaseChanges(id string) (err error) {
	for _, se := range s.allSessions() {
		err = errors.Join(err, se.release(id))
	}
	return err
}

func (s *Supervisor) allSessions() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.sessions))
}

func (se *session) isUsing(id string) bool {
	se.mu.Lock()
	defer se.mu.Unlock()
	return se.stageID == id && se.running > 0
}

func (se *session) absolute(paths []string) []string {
	paths = slices.Clone(paths)
	for i, path := range paths {
		paths[i] = se.caller.policy.Absolute(path)
	}
	return paths
}
