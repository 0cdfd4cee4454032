package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/sandbox/supervisor"
)

const (
	// exitTimeout is what timeout(1) uses.
	exitTimeout = 124
	// stopGrace is how long a command may outlive the SIGTERM or SIGHUP that was passed on to it.
	stopGrace = 5 * time.Second
)

func runCommand() *cobra.Command {
	var flags commandFlags
	var yes bool
	cmd := &cobra.Command{
		Use:   "run [flags] (-- PROGRAM ARG... | -c SCRIPT | --script FILE)",
		Short: "Vet a command and run it confined",
		Long: `Vet a command, check it against the policy, and run it confined.

Exits with the command's status, 128+N for signal N, 124 for a timeout, 127 for a
missing program, or: 102 directory denied, 103 the sandbox or the audit log
failed, 104 configuration error, 105 command refused or awaiting approval.`,
		Example: "  cordon run -- go test ./...\n  cordon run --timeout 5m --memory 1G -c 'make && make check'",
		RunE: func(cmd *cobra.Command, args []string) error {
			p, request, err := flags.load(cmd, args)
			if err != nil {
				return err
			}
			request.Approved = yes
			if !isSameFile(os.Stdin, os.DevNull) {
				request.Stdin = os.Stdin
			}
			if !flags.json {
				request.Stdout, request.Stderr = os.Stdout, os.Stderr
				// Two pipes into one file would lose the order of the writes.
				request.MergeOutput = isSameFile(os.Stdout, "/dev/stderr")
			}
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			request.Signals = catchSignals(cancel)

			s := supervisor.New(p)
			defer closeSupervisor(s)
			return report(s.Run(ctx, request), flags.json)
		},
	}
	flags.add(cmd)
	cmd.Flags().BoolVar(&yes, "yes", false, "approve what the policy would ask about (never what it denies)")
	return cmd
}

func isSameFile(f *os.File, path string) bool {
	a, errA := f.Stat()
	b, errB := os.Stat(path)
	return errA == nil && errB == nil && os.SameFile(a, b)
}

// catchSignals returns the signals to pass on. Whoever tells cordon to stop is
// owed that it stops, so a command that ignores them is cancelled after stopGrace.
func catchSignals(cancel func()) <-chan os.Signal {
	// With these ignored, a closed output and a terminal that we are in the background of are plain errors.
	signal.Ignore(syscall.SIGPIPE, syscall.SIGTTIN)

	const backlog = 16
	caught, passed := make(chan os.Signal, backlog), make(chan os.Signal, backlog)
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2} {
		if !signal.Ignored(sig) { // as under nohup
			signal.Notify(caught, sig)
		}
	}
	go func() {
		for sig := range caught {
			if sig == syscall.SIGTERM || sig == syscall.SIGHUP {
				time.AfterFunc(stopGrace, cancel)
			}
			select {
			case passed <- sig:
			default:
			}
		}
	}()
	return passed
}

func report(result supervisor.Result, asJSON bool) error {
	if asJSON {
		if err := printJSON(result); err != nil {
			return &supervisor.Error{Code: supervisor.CodeExecution, Message: "printing the result: " + err.Error()}
		}
	} else {
		if result.Error != nil {
			say(result.Error.Message)
		}
		for _, hint := range result.Hints {
			say("hint: " + hint)
		}
	}
	switch {
	case result.TimedOut:
		return exitStatus(exitTimeout)
	case result.Error != nil && (result.Signal == "" || result.ExitCode < 0):
		return exitStatus(result.Error.Code)
	}
	return exitStatus(result.ExitCode)
}
