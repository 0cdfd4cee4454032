package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/control"
	"github.com/cordon/cordon/sandbox/supervisor"
)

func execCommand() *cobra.Command {
	var flags commandFlags
	var yes bool
	cmd := &cobra.Command{
		Use:   "exec ID [flags] (-- PROGRAM ARG... | -c SCRIPT | --script FILE)",
		Short: "Vet a command and run it in a session",
		Long: `Vet a command, and run it in a session that "cordon session start" has started.

It has the streams, terminal, signals and exit codes of "cordon run". Processes
that it leaves go on, until "cordon kill" or the end of the session.`,
		Example: "  cordon exec $id -c 'npm start >server.log 2>&1 &'\n  cordon exec $id -- curl -s localhost:3000",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || cmd.ArgsLenAtDash() == 0 {
				return errors.New("give the id of a session, as `cordon session start` printed it")
			}
			// Parsing stopped at the id, so that a program's flags stay its own. More of cordon's may follow it.
			id := args[0]
			if err := cmd.ParseFlags(args[1:]); err != nil {
				return cmd.FlagErrorFunc()(cmd, err)
			}
			if wanted, err := cmd.Flags().GetBool("help"); err == nil && wanted {
				return cmd.Help()
			}
			request, err := flags.command(cmd, cmd.Flags().Args())
			if err != nil {
				return err
			}
			request.Dir, request.Timeout = flags.cwd, time.Duration(flags.policy.Timeout)
			return execInSession(cmd, id, request, &flags, yes)
		},
	}
	addConfigFlag(cmd, &flags.policy)
	flags.addCommand(cmd)
	cmd.Flags().TextVar(&flags.policy.Timeout, "timeout", flags.policy.Timeout,
		"end the command after this `TIME`, such as 30s")
	cmd.Flags().BoolVar(&yes, "yes", false, "approve what the policy would ask about (never what it denies)")
	return cmd
}

func execInSession(cmd *cobra.Command, id string, request supervisor.Request, flags *commandFlags, yes bool) error {
	all, err := loadProcesses(flags.policy)
	if err != nil {
		return err
	}
	session, failure := all.findSession(id)
	if failure != nil {
		return report(control.FailedResult(request, failure), flags.json)
	}
	explain := func(err error) *supervisor.Error { return all.explain(session, err) }
	// The current directory has no name once it is removed. The session then uses its own.
	current, _ := syscall.Getwd()
	if cmd.Flags().Changed("script") {
		script, err := askAboutScript(cmd.Context(), session.Client, current, flags.file)
		if err != nil {
			return report(control.FailedResult(request, explain(err)), flags.json)
		}
		text, err := readScript(script.Path)
		if err != nil {
			return err
		}
		request.Script = script.Prelude + text
	}

	attached := attach(cmd.Context(), &request, flags.json)
	claims := control.Claims{Cwd: current, Token: flags.secret(), Approved: yes}
	if request.Terminal != nil {
		claims.Env = terminalVariables()
	}
	return attached.exit(attached.runRemote(session.Client, request, claims, explain))
}

// askAboutScript asks the session how to read a script file. Only its policy can tell a symlink that a command made.
func askAboutScript(ctx context.Context, session control.Client, current, path string) (control.Script, error) {
	if isStream(path) {
		script, err := session.Script(ctx, "")
		script.Path = path
		return script, err
	}
	if !filepath.IsAbs(path) {
		if current == "" {
			return control.Script{}, &supervisor.Error{
				Code: supervisor.CodeConfig, Message: "reading the script: the current directory is gone",
			}
		}
		// Cleaning the path would change what ".." means after a symlink.
		path = current + "/" + path
	}
	return session.Script(ctx, path)
}

// terminalVariables returns those that describe this process's terminal, which need not be the one that started the
// session.
func terminalVariables() (variables []string) {
	for _, name := range []string{"TERM", "COLORTERM"} {
		if value, isSet := os.LookupEnv(name); isSet {
			variables = append(variables, name+"="+value)
		}
	}
	return variables
}
