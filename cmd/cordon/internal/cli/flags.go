package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/profiles"
	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/vet"
)

func addConfigFlag(cmd *cobra.Command, opts *policy.Options) {
	cmd.Flags().StringVar(&opts.ConfigFile, "config", "", "read this configuration `FILE` on top of the system's and the user's")
}

func addPolicyFlags(cmd *cobra.Command, opts *policy.Options) {
	addConfigFlag(cmd, opts)
	flags := cmd.Flags()
	flags.StringVar(&opts.Workspace, "workspace", "", "the `DIR` that commands work in (default: the current one)")
	flags.StringVar(&opts.Profile, "profile", "", "the profile `NAME`: "+strings.Join(profiles.Names(), ", "))
	flags.StringArrayVar(&opts.ReadOnly, "ro", nil, "also mount `PATH`, read-only")
	flags.StringArrayVar(&opts.Writable, "rw", nil, "also mount `PATH`, writable")
	flags.StringArrayVar(&opts.Env, "env", nil, "pass on or set a variable: `NAME[=VALUE]`")
	flags.TextVar(&opts.Timeout, "timeout", opts.Timeout, "end a command after this `TIME`, such as 30s")
	flags.TextVar(&opts.Memory, "memory", opts.Memory, "limit a command's memory to `SIZE`, such as 256M")
	flags.Int64Var(&opts.Pids, "pids", 0, "limit a command to `N` processes and threads")
	flags.Float64Var(&opts.CPUs, "cpus", 0, "limit a command to `N` CPUs, such as 1.5")
}

func loadPolicy(opts policy.Options) (*policy.Policy, error) {
	p, err := policy.Load(opts)
	if err == nil {
		for _, warning := range p.Warnings {
			say("warning: " + warning)
		}
	}
	return p, err
}

// closeSupervisor reports a failure to clean up, which must not hide the command's own status.
func closeSupervisor(s *supervisor.Supervisor) {
	if err := s.Close(); err != nil {
		say("warning: " + err.Error())
	}
}

// commandFlags are how run and check are given a command.
type commandFlags struct {
	policy            policy.Options
	script, file, cwd string
	json              bool
}

func (f *commandFlags) add(cmd *cobra.Command) {
	addPolicyFlags(cmd, &f.policy)
	flags := cmd.Flags()
	// What follows the program's name is the program's.
	flags.SetInterspersed(false)
	flags.StringVarP(&f.script, "command", "c", "", "bash `SCRIPT`")
	flags.StringVar(&f.file, "script", "", "read the bash script from `FILE`")
	flags.StringVar(&f.cwd, "cwd", "", "the `DIR` to run in (default: the current one, or else the workspace)")
	flags.BoolVar(&f.json, "json", false, "print one JSON result")
}

func (f *commandFlags) load(cmd *cobra.Command, args []string) (*policy.Policy, supervisor.Request, error) {
	request := supervisor.Request{Script: f.script}
	given := 0
	for _, is := range []bool{cmd.Flags().Changed("command"), cmd.Flags().Changed("script"), len(args) > 0} {
		if is {
			given++
		}
	}
	var err error
	switch {
	case given != 1:
		return nil, request, errors.New("give exactly one of: -- PROGRAM ARG..., -c SCRIPT, --script FILE")
	case len(args) > 0:
		request.Argv = args
	case cmd.Flags().Changed("script"):
		if request.Script, err = readScript(f.file); err != nil {
			return nil, request, err
		}
	}

	p, err := loadPolicy(f.policy)
	if err != nil {
		return nil, request, err
	}
	if request.Dir = f.cwd; !filepath.IsAbs(f.cwd) {
		current, err := p.CurrentDir()
		if err != nil {
			return nil, request, err
		}
		request.Dir = filepath.Join(current, f.cwd)
	}
	return p, request, nil
}

// readScript reads one byte past the limit, so that a longer script is refused and not cut. "-" is standard input.
func readScript(path string) (string, error) {
	f := os.Stdin
	if path != "-" {
		var err error
		if f, err = os.Open(path); err != nil {
			return "", fmt.Errorf("reading the script: %w", err)
		}
		defer f.Close()
	}
	text, err := io.ReadAll(io.LimitReader(f, vet.MaxScriptBytes+1))
	if err != nil {
		return "", fmt.Errorf("reading the script: %w", err)
	}
	return string(text), nil
}
