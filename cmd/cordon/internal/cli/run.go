package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/sandbox/supervisor"
)

// exitTimeout is what timeout(1) uses.
const exitTimeout = 124

func runCommand() *cobra.Command {
	var flags commandFlags
	var yes bool
	var output *ciOutput
	cmd := &cobra.Command{
		Use:   "run [flags] (-- PROGRAM ARG... | -c SCRIPT | --script FILE)",
		Short: "Vet a command and run it confined",
		Long: `Vet a command, check it against the policy, and run it confined.

Exits with the command's status, 128+N for signal N, 124 for a timeout, 127 for a
missing program, or: 101 bad token, 102 directory denied, 103 the sandbox or the
audit log failed, 104 configuration error, 105 command refused or awaiting approval.`,
		Example: "  cordon run -- go test ./...\n  cordon run --timeout 5m --memory 1G -c 'make && make check'",
		RunE: func(cmd *cobra.Command, args []string) error {
			p, request, err := flags.parse(cmd, args)
			if err != nil {
				return output.fail(request, err)
			}
			if err := output.clear(); err != nil {
				flags.discardStep()
				return err
			}
			s := newSupervisor(p)
			request.Approved, request.KillOrphans = yes, true
			attached := attach(cmd.Context(), &request, flags.json)
			published, unlisted := publishJobs(s, p, "run")

			// Whoever runs this command is the operator, and may give --yes for a token too.
			caller := s.WithPreapproval(s.As(localPrincipal(flags.secret()))).WithHints(attached.onHint)
			if attached.approver != nil {
				caller = s.WithApprover(caller, attached.approver)
			}
			result := caller.Run(attached.ctx, request)
			attached.detach(result)
			closeSupervisor(s)
			if unlisted == nil {
				published.Close()
			} else if result.Error == nil {
				// Beside an error, this would most likely say the same about the state directory again.
				say("warning: " + unlisted.Error())
			}
			return attached.exit(output.finish(result))
		},
	}
	flags.add(cmd)
	output = newCIOutput(cmd, &flags)
	cmd.Flags().BoolVar(&yes, "yes", false, "approve what the policy would ask about (never what it denies)")
	return cmd
}

func isSameFile(f *os.File, path string) bool {
	a, errA := f.Stat()
	b, errB := os.Stat(path)
	return errA == nil && errB == nil && os.SameFile(a, b)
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
		if result.ChangesID != "" && result.Changes != nil {
			say(fmt.Sprintf("staged as %s: %s. See `cordon changes diff`, then apply or discard.",
				result.ChangesID, countsText(*result.Changes)))
		}
	}
	switch {
	case result.TimedOut:
		return exitStatus(exitTimeout)
	case result.Error != nil &&
		(result.Signal == "" || result.ExitCode < 0 || result.Error.Kind == supervisor.KindStageFull):
		return exitStatus(result.Error.Code)
	}
	return exitStatus(result.ExitCode)
}
