package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/cordon/cordon/cmd/cordon/internal/control"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// A jobManager is a supervisor as a control.Manager.
type jobManager struct {
	supervisor *supervisor.Supervisor
	workspace  string
	started    time.Time
}

func newJobManager(s *supervisor.Supervisor, p *policy.Policy) jobManager {
	return jobManager{supervisor: s, workspace: p.Workspace, started: time.Now().UTC()}
}

func (m jobManager) Status() control.Status {
	return control.Status{Workspace: m.workspace, Started: m.started, Jobs: m.supervisor.RunningJobs()}
}

func (m jobManager) Kill(ctx context.Context, job, by string) error {
	return m.supervisor.Kill(ctx, job, by)
}

// publishJobs lets "cordon ps" and "cordon kill" reach a supervisor's jobs. role is the name of this cordon's command.
// Close the publication after the supervisor, so that a kill which ends the last job is still answered.
func publishJobs(s *supervisor.Supervisor, p *policy.Policy, role string) (*control.Publication, error) {
	published, err := publish(p, role, control.NewID(), control.Options{Manager: newJobManager(s, p)})
	if err != nil {
		return nil, fmt.Errorf("`cordon ps` and `cordon kill` cannot reach this cordon: %w", err)
	}
	return published, nil
}

func publish(p *policy.Policy, role, id string, opts control.Options) (*control.Publication, error) {
	directory := control.Directory{StateDir: p.StateDir}
	// A dead socket that stays harms nothing, and "cordon ps" reports why it cannot be removed.
	_ = directory.RemoveDead()
	return directory.Publish(role, id, opts)
}
