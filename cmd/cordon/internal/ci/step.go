// Package ci fits "cordon run" to a CI runner: the shell options of a step, private
// copies of the files through which it talks to GitHub's runner, and the result file.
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

// A Step is a command that a runner started.
type Step struct {
	// Policy has the private copies mounted, and named in the environment.
	Policy *policy.Policy
	// Dir is where the runner started the step, if that does not decide the workspace.
	Dir string

	private *privateDir
	copies  []privateCopy
}

// Begin fits p, which was loaded from opts, to the runner that the environment
// describes. With no runner there it changes nothing. The caller must call End.
func Begin(p *policy.Policy, opts policy.Options) (*Step, error) {
	if strings.EqualFold(strings.TrimSpace(os.Getenv(unsecureCommands)), "true") {
		return nil, fmt.Errorf("%s lets a step set any variable of later steps by printing ::set-env; unset it",
			unsecureCommands)
	}
	s := &Step{Policy: p}
	err := s.adoptWorkspace(&opts)
	if err == nil {
		err = s.makeCopies(opts)
	}
	if err != nil {
		return nil, errors.Join(err, s.release())
	}
	return s, nil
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

func (s *Step) makeCopies(opts policy.Options) (err error) {
	// The runner's own temporary directory holds the real files, and the credentials of actions.
	changed := map[string]string{}
	if os.Getenv("RUNNER_TEMP") != "" {
		changed["RUNNER_TEMP"] = "/tmp"
	}
	for _, file := range runnerFiles {
		path := os.Getenv(file.variable)
		if path == "" {
			continue
		}
		if s.private == nil {
			s.private, err = newPrivateDir(s.Policy)
			if err != nil {
				return err
			}
		}
		c, err := openCopy(file, path, s.private.path, s.Policy)
		if err != nil {
			return fmt.Errorf("%s: %w", file.variable, err)
		}
		s.copies = append(s.copies, c)
		// The file and not its directory is mounted, so the step can put nothing else in its place.
		opts.Writable = append(slices.Clip(opts.Writable), c.private.Name())
		if s.Policy.CanWrite(c.real.Name()) {
			opts.ReadOnly = append(slices.Clip(opts.ReadOnly), c.real.Name())
		}
		changed[file.variable] = c.private.Name()
	}
	if len(changed) > 0 {
		opts.Environ = environWith(changed)
		s.Policy, err = policy.Load(opts)
	}
	return err
}

// environWith returns cordon's environment with the given variables changed, and added to environment.allow.
// Options.Env cannot be used for this, because the log would redact their values as secrets.
func environWith(changed map[string]string) []string {
	const allow = "CORDON_ENVIRONMENT_ALLOW"
	environ, allowed := os.Environ(), os.Getenv(allow)
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		environ, allowed = append(environ, name+"="+changed[name]), allowed+","+name
	}
	return append(environ, allow+"="+allowed)
}

// End passes on to the runner what the step wrote, and removes the copies. Call it when
// the step's processes are gone. The notes say what was dropped. An error is one for which
// the runner would have failed the step. A nil Step has nothing to end.
func (s *Step) End() (notes []string, err error) {
	if s == nil {
		return nil, nil
	}
	blocked := blockedEnv(s.Policy.Config)
	for _, c := range s.copies {
		dropped, failure := c.passOn(blocked)
		for _, note := range dropped {
			notes = append(notes, c.variable+": "+note)
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", c.variable, failure))
		}
	}
	return notes, errors.Join(err, s.release())
}

func (s *Step) release() (err error) {
	for _, c := range s.copies {
		err = errors.Join(err, c.real.Close(), c.private.Close())
	}
	if s.private != nil {
		err = errors.Join(err, s.private.remove())
	}
	s.copies, s.private = nil, nil
	return err
}
