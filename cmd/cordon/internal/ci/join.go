package ci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cordon/cordon/policy"
)

// This file has the part of a Step that concerns its job.

// sessionPrefix starts the id of each of the job's sessions.
func (id identity) sessionPrefix() string { return id.key[:keyLength/2] + "-" }

// canShareSession reports whether the step's processes may outlive it, and another process can load its policy.
func (s *Step) canShareSession(opts policy.Options) bool {
	// A process that goes on must not reach the files of later steps.
	for _, file := range runnerFiles {
		if path := os.Getenv(file.variable); path != "" && s.Policy.CanWrite(path) {
			return false
		}
	}
	// A configuration in a pipe can be read only once.
	named := cmp.Or(opts.ConfigFile, os.Getenv("CORDON_CONFIG"))
	for _, config := range []string{named, os.Getenv("CMD_LINE_MCP_CONFIG")} {
		if info, err := os.Stat(config); err == nil && !info.Mode().IsRegular() || isStream(config) {
			return false
		}
	}
	// A staged step is applied or discarded by itself.
	return s.role != Alone && !s.Policy.Config.Stage.Enabled
}

// identifyJob returns the runner's job, or one that is only this step.
func (s *Step) identifyJob(opts policy.Options) (_ identity, isRunners bool, _ error) {
	switch {
	case !s.canShareSession(opts):
	case inGitHubJob():
		temp, err := findPrivateParent(s.Policy)
		if err != nil {
			return identity{}, false, err
		}
		id, err := identifyGitHub(temp)
		return id, true, err
	case inGitLabScript():
		id, err := identifyGitLabScript()
		return id, true, err
	}
	return anonymous(), false, nil
}

// enterJob opens the step's job, and adds the job's directories to opts and its variables to changed.
func (s *Step) enterJob(opts *policy.Options, changed map[string]string) error {
	id, isRunners, err := s.identifyJob(*opts)
	if err != nil {
		return err
	}
	s.Job, err = openJob(id, s.Policy.StateDir)
	if err != nil {
		return err
	}
	s.IsJoined, opts.CIJob = isRunners, &policy.CIJob{Dir: s.Job.dir, Project: id.project}
	if id.sharedIn == "" {
		return nil
	}

	// The runner opens the file that ::add-matcher names on the host, so RUNNER_TEMP has the same path on both sides.
	temp, err := s.Job.makeShared("temp")
	if err != nil {
		return err
	}
	files, err := s.Job.makeShared("files")
	if err != nil {
		return err
	}
	changed["RUNNER_TEMP"] = temp
	opts.Writable = append(slices.Clip(opts.Writable), temp, files)
	opts.CIJob.OwnDirs = []string{temp, files}
	if !s.Policy.Config.CI.KeepWorkspace && isReusedWorkspace(s.Policy, id) {
		s.claim = &claim{workspace: s.Policy.Workspace, job: id}
		opts.CIJob.OwnDirs = append(opts.CIJob.OwnDirs, s.Policy.Workspace)
	}
	s.carried, err = s.Job.readCarried()
	if err != nil {
		return err
	}
	// An earlier step may have closed the directory.
	if err := os.Chmod(files, 0o700); err != nil {
		return err
	}
	s.files, err = os.OpenRoot(files)
	return err
}

// SessionID returns the id of the session that runs a joined step for the holder of token. Steps whose settings differ
// get different sessions, so that none has another's hosts, mounts or secrets.
func (s *Step) SessionID(token string) (string, error) {
	hash, err := s.Policy.SandboxHash()
	return s.Job.sessionPrefix() + digest(fmt.Append(nil, s.Job.key, hash, token))[:keyLength/2], err
}

// IsJobsSession reports whether a session belongs to the step's job.
func (s *Step) IsJobsSession(id string) bool { return strings.HasPrefix(id, s.Job.sessionPrefix()) }

// Environment returns the whole environment of a joined step's command, and the values to keep out of the log.
func (s *Step) Environment() (env policy.StepEnv, secrets []string) {
	env = s.carried.applyTo(s.Policy.StepEnv(), s.named)
	return env, append(s.Policy.WithStepEnv(env).Secrets(), s.secrets...)
}

// SessionEnviron returns the environment for the process of a job's session. GitHub's runner ends with SIGKILL every
// process that has RUNNER_TRACKING_ID, which would leave this one no time to remove the job's files.
func SessionEnviron() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RUNNER_TRACKING_ID=") })
}

// IdleTimeout returns how long a job's session may have no command. It only matters if the job's end is not seen, and
// must not pass while a step that is not confined runs.
func (s *Step) IdleTimeout() time.Duration {
	c := s.Policy.Config
	if c.Security.SessionTimeout == 0 || c.Limits.MaxTimeout == 0 {
		return 0
	}
	return time.Duration(max(c.Security.SessionTimeout, c.Limits.MaxTimeout))
}

// ClaimWorkspace is for the Server, before its first command. It fails if an earlier job's files are still there.
func (s *Step) ClaimWorkspace() error {
	if s.claim == nil {
		return nil
	}
	if err := s.claim.take(); err != nil {
		return failure("%v", err)
	}
	return nil
}

// EmptyWorkspace is for the Server, after End, if Job.Wait returned true. It waits for the runner's process to end.
func (s *Step) EmptyWorkspace(ctx context.Context) error {
	if s.claim == nil || !s.wasLast {
		return nil
	}
	// Removing files can take long, so it comes after the workspace has been replaced.
	err := s.claim.settle(ctx)
	return errors.Join(err, Sweep(s.Policy.StateDir), s.claim.removeReplaced())
}

// ReleaseWorkspace is for a Server whose session did not start. It gives up a claim that it was the first to make.
func (s *Step) ReleaseWorkspace() error {
	if s.claim == nil || !s.claim.isNew {
		return nil
	}
	return os.Remove(s.claim.path())
}
