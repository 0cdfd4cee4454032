package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/ci"
	"github.com/cordon/cordon/cmd/cordon/internal/control"
	"github.com/cordon/cordon/cmd/cordon/internal/daemon"
	"github.com/cordon/cordon/sandbox/supervisor"
)

func sessionStartCommand() *cobra.Command {
	var flags commandFlags
	var yes bool
	cmd := &cobra.Command{
		Use: "start [flags]", Short: "Start a session that outlives this command, and print its id", Args: cobra.NoArgs,
		Long: `Start a session that outlives this command, and print its id.

The flags apply to every command that "cordon exec" runs in it. It ends with
"cordon session stop", or when it has been idle for security.session_timeout.`,
		Example: "  id=$(cordon session start --allow-host registry.npmjs.org)",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flags.checkToken(cmd); err != nil {
				return err
			}
			child, err := daemon.AsChild()
			if err != nil {
				return asFailure(err)
			}
			if child == nil {
				return startSession()
			}
			return serveSession(cmd.Context(), child, &flags, yes)
		},
	}
	addPolicyFlags(cmd, &flags.policy)
	flags.addToken(cmd)
	cmd.Flags().StringVar(&flags.cwd, "cwd", "", "the `DIR` that commands run in, wherever \"cordon exec\" is called")
	cmd.Flags().BoolVar(&yes, "yes", false, "approve what the policy would ask about, for all the session's commands")
	return cmd
}

// startSession is the part of "session start" that runs in the user's own process.
func startSession() error {
	child, id, err := daemon.Start(os.Environ(), os.Stderr)
	if exit, ok := errors.AsType[daemon.ExitError](err); ok {
		return exitStatus(exit.Code)
	}
	if err != nil {
		return asFailure(fmt.Errorf("starting the session: %w", err))
	}
	// A session whose id nobody has learnt would only wait for its timeout.
	signal.Ignore(syscall.SIGPIPE)
	if _, err := fmt.Println(id); err != nil {
		return asFailure(errors.Join(fmt.Errorf("printing the session's id: %w", err), child.Signal(syscall.SIGTERM)))
	}
	return nil
}

// serveSession is the life of the session's own process.
func serveSession(ctx context.Context, child *daemon.Child, flags *commandFlags, yes bool) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	p, err := flags.load(flags.secret())
	if err != nil {
		return err
	}
	defer flags.discardStep()
	flags.loaded = p
	var start supervisor.Request
	if err := flags.completeRequest(&start, false); err != nil {
		return err
	}
	return holdSession(ctx, child, control.NewID(), flags.step, daemon.Options{
		Policy: p, Token: flags.secret(), Dir: start.Dir, DirIsChosen: flags.cwd != "", Approved: yes,
		IdleTimeout: time.Duration(p.Config.Security.SessionTimeout),
	})
}

// holdSession builds a session's sandbox, and serves it until the session or ctx ends. It then ends step, which may be
// nil. It sets the Supervisor, the Caller and the Warnings of opts.
func holdSession(ctx context.Context, child *daemon.Child, id string, step *ci.Step, opts daemon.Options) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	p := opts.Policy
	opts.Warnings = &daemon.Warnings{}
	logger := newLineLogger(p.Config, opts.Warnings.Add)
	routeLibraryLog(logger)
	s := supervisor.NewWithOptions(p, supervisor.Options{Logger: logger})
	defer closeSupervisor(s)
	if err := s.CheckSecrets(ctx); err != nil {
		return err
	}
	opts.Supervisor = s
	opts.Caller = s.As(localPrincipal(opts.Token)).InSession(id)
	if opts.Approved {
		opts.Caller = s.WithPreapproval(opts.Caller)
	}
	lifetime, result := opts.Caller.HoldSession(ctx, opts.Dir)
	for _, warning := range opts.Warnings.Take() {
		say(warning)
	}
	status := report(result, false)
	if lifetime == nil {
		return status
	}
	context.AfterFunc(lifetime, stop)

	session := daemon.NewSession(opts)
	published, err := publish(p, sessionRole, id, control.Options{
		Runner: session, Session: session, Manager: newJobManager(s, p),
	})
	if err != nil {
		return asFailure(fmt.Errorf("making the session's socket: %w", err))
	}
	defer published.Close()
	err = child.Ready(id)
	if err == nil {
		session.Wait(ctx)
	}
	published.Withdraw()
	// Closing the supervisor ends the commands, whose clients then get their results. A stop is answered last.
	closeErr := s.Close()
	_, stepErr := step.End()
	session.Stopped(errors.Join(closeErr, stepErr))
	return asFailure(err)
}
