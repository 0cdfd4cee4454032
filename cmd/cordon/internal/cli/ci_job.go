package cli

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cordon/cordon/cmd/cordon/internal/ci"
	"github.com/cordon/cordon/cmd/cordon/internal/control"
	"github.com/cordon/cordon/cmd/cordon/internal/daemon"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// This file has both ends of a CI job's session: the step that joins or starts it, and the process that holds it.

// runInJob runs a step's command in its job's session. Call exit on the attachment.
func runInJob(
	ctx context.Context, p *policy.Policy, request supervisor.Request, flags *commandFlags,
) (*attachment, supervisor.Result) {
	j := joiner{processes: processes{flags.policy, p.StateDir}, flags: flags}
	var session control.Endpoint
	err := flags.step.Job.Exclusively(func() (err error) {
		session, err = j.findOrStart(ctx)
		return err
	})
	request.Timeout = time.Duration(p.Config.Limits.Timeout)
	attached := attach(ctx, &request, flags.json)
	if err != nil {
		failure, ok := errors.AsType[*supervisor.Error](err)
		if !ok {
			failure = executionError(supervisor.KindSandbox, "starting the job's session: %v", err)
		}
		result := control.FailedResult(request, failure)
		result.Hints = j.hints
		attached.detach(result)
		return attached, result
	}
	claims := control.Claims{Token: flags.secret(), Approved: request.Approved, Step: &control.Step{}}
	claims.Step.Env, claims.Step.Secrets = flags.step.Environment()
	explain := func(err error) *supervisor.Error { return j.explain(session, err) }
	return attached, attached.runRemote(session.Client, request, claims, explain)
}

// A joiner finds a step's session.
type joiner struct {
	processes
	flags *commandFlags
	// hints are those of a session that did not start.
	hints []string
}

func (j *joiner) findOrStart(ctx context.Context) (control.Endpoint, error) {
	step := j.flags.step
	id, err := step.SessionID(j.flags.secret())
	if err != nil {
		return control.Endpoint{}, err
	}
	if session, missing := j.findSession(id); missing == nil {
		// Any other failure comes again with the command, and is explained then.
		if _, err := session.Status(ctx); !errors.Is(err, control.ErrNotRunning) {
			return session, nil
		}
		j.cleanUpAfter(session)
		say("warning: the job's session has died, with /tmp and the processes of earlier steps; " +
			"this step starts another")
	}
	endpoints, err := j.directory().Endpoints()
	if err != nil {
		return control.Endpoint{}, err
	}
	isJobs := func(e control.Endpoint) bool { return step.IsJobsSession(e.ID) }
	if j.flags.gitlabStage == "" && slices.ContainsFunc(endpoints, isJobs) {
		say("note: this step's flags, mounts or package settings differ from an earlier step's, so it gets another " +
			"sandbox. That has the job's home, but not the earlier steps' /tmp, processes or loopback interface.")
	}
	if err := j.start(id); err != nil {
		return control.Endpoint{}, err
	}
	session, missing := j.findSession(id)
	if missing != nil {
		return session, missing
	}
	return session, nil
}

// start starts the session's process. If that fails, the error and the hints are the ones that it printed.
func (j *joiner) start(id string) error {
	var messages strings.Builder
	child, started, err := daemon.Start(ci.SessionEnviron(), &messages)
	exit, hasExited := errors.AsType[daemon.ExitError](err)
	var reasons []string
	for line := range strings.Lines(messages.String()) {
		line = strings.TrimPrefix(strings.TrimSpace(line), "cordon: ")
		hint, isHint := strings.CutPrefix(line, "hint: ")
		switch {
		case !hasExited || strings.HasPrefix(line, "warning: "):
			say(line)
		case isHint:
			j.hints = append(j.hints, hint)
		default:
			reasons = append(reasons, line)
		}
	}
	if hasExited {
		return &supervisor.Error{Code: exit.Code, Message: strings.Join(reasons, "; ")}
	}
	if err == nil && started != id {
		return errors.Join(errors.New("the configuration or a mounted path changed meanwhile"),
			child.Signal(syscall.SIGTERM))
	}
	return err
}

// serveJobIfChild is the life of a job's session, if this is the process that a step has started for it.
func serveJobIfChild(ctx context.Context, flags *commandFlags) (isChild bool, _ error) {
	child, err := daemon.AsChild()
	if child == nil {
		return err != nil, asFailure(err)
	}
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	flags.role = ci.Server
	p, err := flags.load(flags.secret())
	if err != nil {
		return true, err
	}
	defer flags.discardStep()
	if flags.step == nil || !flags.step.IsJoined {
		return true, errors.New("the session's process finds no CI job")
	}
	return true, serveJob(ctx, child, p, flags.step, flags.secret())
}

func serveJob(ctx context.Context, child *daemon.Child, p *policy.Policy, step *ci.Step, token string) error {
	id, err := step.SessionID(token)
	if err != nil {
		return asFailure(err)
	}
	if err := step.ClaimWorkspace(); err != nil {
		return err
	}
	// The cause says whether it was the runner that ended the job.
	errCleanedUp := errors.New("the runner has cleaned up after the job")
	running, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func(job *ci.Job) {
		if job.Wait(running) {
			end(errCleanedUp)
		}
		end(nil)
	}(step.Job)

	err = holdSession(running, child, id, step, daemon.Options{
		Policy: p, Token: token, Dir: p.Workspace, IdleTimeout: step.IdleTimeout(),
	})
	if err != nil {
		// The session never took a command. A claim that stays only makes the next job empty the workspace.
		_ = step.ReleaseWorkspace()
		return err
	}
	if !errors.Is(context.Cause(running), errCleanedUp) {
		return nil
	}
	if err := step.EmptyWorkspace(ctx); err != nil {
		return asFailure(fmt.Errorf("emptying the workspace: %w", err))
	}
	return nil
}
