package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/control"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

const (
	// statusTimeout is how long a cordon may take to list its jobs. All are asked at once.
	statusTimeout = 2 * time.Second
	// exitTime lets a process that has closed one connection by dying close its other descriptors too.
	exitTime = 100 * time.Millisecond
)

// processes are the running cordons that use one state directory.
type processes struct {
	opts     policy.Options
	stateDir string
}

func loadProcesses(opts policy.Options) (processes, error) {
	stateDir, err := policy.StateDir(opts)
	return processes{opts, stateDir}, err
}

// withProcesses makes cmd act on the processes of the configuration's state directory.
func withProcesses(cmd *cobra.Command, act func(*cobra.Command, processes, []string) error) *cobra.Command {
	var opts policy.Options
	addConfigFlag(cmd, &opts)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		all, err := loadProcesses(opts)
		if err != nil {
			return err
		}
		return act(cmd, all, args)
	}
	return cmd
}

func (all processes) directory() control.Directory {
	return control.Directory{StateDir: all.stateDir}
}

// A statusAnswer has the status of a process, or why there is none.
type statusAnswer struct {
	control.Endpoint
	control.Status
	err error
}

// survey asks each process of a role, or of any if role is empty, for its status. It warns of those that give none,
// leaves out those that have ended, and cleans up after those that were killed.
func (all processes) survey(ctx context.Context, role string) ([]statusAnswer, error) {
	endpoints, err := all.directory().Endpoints()
	if err != nil {
		return nil, asFailure(fmt.Errorf("looking for the running cordons: %w", err))
	}
	endpoints = slices.DeleteFunc(endpoints, func(e control.Endpoint) bool { return role != "" && e.Role != role })
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	answers := make([]statusAnswer, len(endpoints))
	var asking sync.WaitGroup
	for i, e := range endpoints {
		asking.Go(func() {
			status, err := e.Status(ctx)
			answers[i] = statusAnswer{e, status, err}
		})
	}
	asking.Wait()

	var living []statusAnswer
	var dead []control.Endpoint
	for _, a := range answers {
		refusal, isRefusal := errors.AsType[*supervisor.Error](a.err)
		switch {
		case errors.Is(a.err, control.ErrNotRunning):
			dead = append(dead, a.Endpoint)
			continue
		case errors.Is(a.err, control.ErrLost), isRefusal && refusal.Kind == supervisor.KindShuttingDown:
			continue
		case a.err != nil:
			say(fmt.Sprintf("warning: the jobs of cordon %s (pid %d) are unknown: %v", a.Role, a.PID, a.err))
		}
		living = append(living, a)
	}
	if len(dead) > 0 {
		all.cleanUpAfter(dead...)
	}
	return living, nil
}

// hasDied reports whether nothing listens on the socket of a process that has just dropped a connection.
func (all processes) hasDied(e control.Endpoint) bool {
	time.Sleep(exitTime)
	ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
	defer cancel()
	_, err := e.Status(ctx)
	return errors.Is(err, control.ErrNotRunning)
}

// cleanUpAfter removes the sockets, scratch directories and cgroups that killed processes have left.
func (all processes) cleanUpAfter(dead ...control.Endpoint) {
	config, err := policy.LoadConfig(all.opts)
	if err == nil {
		err = supervisor.Sweep(config)
	}
	for _, e := range dead {
		err = errors.Join(err, all.directory().Remove(e))
	}
	if err != nil {
		say("warning: could not remove all that a killed cordon left: " + err.Error())
	}
}
