// Package ci fits cordon to a CI runner: the job that a step belongs to, private copies of the files through which the
// step talks to GitHub's runner, the driver of GitLab's custom executor, and the result file.
package ci

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

const (
	// Profile names the profile under which a command is a step.
	Profile = "ci"
	// ShellOptions goes before a step's script. It is part of the text, so it is vetted
	// and logged with it, and it ends no line, so errors keep their line numbers.
	// Setting SHELLOPTS instead would also change the scripts that the step starts.
	ShellOptions = "set -eo pipefail; "

	unsecureCommands = "ACTIONS_ALLOW_UNSECURE_COMMANDS"
)

// A Role says what a process is to a runner's job.
type Role int

const (
	// Alone is for a process that has its own sandbox, and so is a job by itself.
	Alone Role = iota
	// Client is for one that runs its command in the job's session, if it can.
	Client
	// Server is for the process of that session. It has its first client's arguments and environment.
	Server
)

// A Step is a command that a runner started.
type Step struct {
	// Policy has the private copies mounted, and named in the environment.
	Policy *policy.Policy
	// Dir is where the runner started the step, if that does not decide the workspace.
	Dir string
	// Job is nil if ci.scope is step. IsJoined says that it is a runner's, whose steps share a session.
	Job      *Job
	IsJoined bool
	// Notes are for the job's log.
	Notes []string

	role Role
	// named is Options.Env, and secrets has more values to keep out of the log.
	named, secrets []string
	carried        carried
	// claim is nil unless the workspace is to be emptied after the job.
	claim *claim
	// wasLast says that this process was the last to leave the job.
	wasLast bool

	// files is the directory of the copies: the job's, or else private.
	files   *os.Root
	private *privateDir
	copies  []privateCopy
	// created names all the step's files in it.
	created []string
}

// Begin fits p, which was loaded from opts, to the runner that the environment describes. The caller must call End.
func Begin(p *policy.Policy, opts policy.Options, role Role) (*Step, error) {
	if strings.EqualFold(strings.TrimSpace(os.Getenv(unsecureCommands)), "true") {
		return nil, fmt.Errorf("%s lets a step set any variable of later steps by printing ::set-env; unset it",
			unsecureCommands)
	}
	s := &Step{Policy: p, role: role, named: opts.Env}
	if err := s.begin(opts); err != nil {
		return nil, errors.Join(err, s.release())
	}
	return s, nil
}

func (s *Step) begin(opts policy.Options) (err error) {
	if err := s.adoptWorkspace(&opts); err != nil {
		return err
	}
	// The runner's own temporary directory holds the real files, and the credentials of actions.
	changed := map[string]string{}
	if os.Getenv("RUNNER_TEMP") != "" {
		changed["RUNNER_TEMP"] = "/tmp"
	}
	if s.Policy.Config.CI.Scope != "step" {
		if err := s.enterJob(&opts, changed); err != nil {
			return err
		}
	}
	if s.role != Server {
		if err := s.makeCopies(&opts, changed); err != nil {
			return err
		}
	}
	if action := os.Getenv("GITHUB_ACTION_PATH"); filepath.IsAbs(action) && !commandsControl(action, s.Policy) {
		opts.ReadOnly = append(slices.Clip(opts.ReadOnly), action)
	}
	opts.Environ = environWith(changed, append(toolCacheVariables(), s.carried.unchanged()...))
	s.Policy, err = policy.Load(opts)
	return err
}

// adoptWorkspace puts the checkout in place of the current directory. That is the step's
// working-directory, which may be a part of the checkout, or a symlink that an earlier step made.
func (s *Step) adoptWorkspace(opts *policy.Options) (err error) {
	checkout := os.Getenv("GITHUB_WORKSPACE")
	// ENOENT means that the current directory was removed. The policy loaded, so the workspace was named.
	current, err := syscall.Getwd()
	if err != nil && !errors.Is(err, syscall.ENOENT) {
		return os.NewSyscallError("getcwd", err)
	}
	chosen := opts.Workspace != "" || s.Policy.Workspace != current ||
		len(s.Policy.Config.Security.WhitelistedDirectories) > 0
	if chosen || !filepath.IsAbs(checkout) || checkout == current {
		return nil
	}
	opts.Workspace, s.Dir = checkout, current
	s.Policy, err = policy.Load(*opts)
	return err
}

// environWith returns cordon's environment with the given variables changed. Those and the named ones are added to
// environment.allow. Options.Env cannot be used for this, because the log would redact their values as secrets.
func environWith(changed map[string]string, names []string) []string {
	const allow = "CORDON_ENVIRONMENT_ALLOW"
	environ := os.Environ()
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		environ, names = append(environ, name+"="+changed[name]), append(names, name)
	}
	if len(names) == 0 {
		return environ
	}
	return append(environ, allow+"="+os.Getenv(allow)+","+strings.Join(names, ","))
}

// End passes on to the runner what the step wrote, removes the copies, and leaves the job. Call it when
// the step's command has ended. The notes say what was dropped. An error is one for which
// the runner would have failed the step. A nil Step has nothing to end.
func (s *Step) End() (notes []string, err error) {
	if s == nil {
		return nil, nil
	}
	r := &rules{policy: s.Policy, blocked: blockedEnv(s.Policy.Config)}
	if s.IsJoined {
		r.carried = newCarried()
	}
	for _, c := range s.copies {
		dropped, failure := c.passOn(s.files, r)
		for _, note := range dropped {
			notes = append(notes, c.variable+": "+note)
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", c.variable, failure))
		}
	}
	if r.carried != nil && s.Job != nil {
		err = errors.Join(err, s.Job.carry(*r.carried))
	}
	return notes, errors.Join(err, s.release())
}

func (s *Step) release() (err error) {
	err = s.removeCopies()
	if s.Job != nil {
		disposeOfHomes := supervisor.RemoveAll
		if s.role == Server && s.claim != nil && s.Job.isCleanedUp() {
			// The next job may start at any moment, so the workspace comes first. EmptyWorkspace removes the homes.
			disposeOfHomes = setAside
		}
		wasLast, failed := s.Job.close(disposeOfHomes)
		s.Job, s.wasLast, err = nil, wasLast, errors.Join(err, failed)
	}
	return err
}
