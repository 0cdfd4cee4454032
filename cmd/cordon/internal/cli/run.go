package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/ci"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// exitTimeout is what timeout(1) uses.
const exitTimeout = 124

func runCommand() *cobra.Command {
	flags := commandFlags{role: ci.Client}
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
			if isServer, err := serveJobIfChild(cmd.Context(), &flags); isServer {
				return err
			}
			p, request, err := flags.parse(cmd, args)
			if err != nil {
				return output.fail(request, err)
			}
			if err := output.clear(); err != nil {
				flags.discardStep()
				return err
			}
			request.Approved = yes
			flags.step.StopWorkflowCommands(!flags.json)
			run := runAlone
			if flags.step != nil && flags.step.IsJoined {
				run = runInJob
			}
			attached, result := run(cmd.Context(), p, request, &flags)
			return attached.exit(output.finish(result))
		},
	}
	flags.add(cmd)
	output = newCIOutput(cmd, &flags)
	cmd.Flags().BoolVar(&yes, "yes", false, "approve what the policy would ask about (never what it denies)")
	return cmd
}

// runAlone runs a command in a sandbox that ends with it. Call exit on the attachment.
func runAlone(
	ctx context.Context, p *policy.Policy, request supervisor.Request, flags *commandFlags,
) (*attachment, supervisor.Result) {
	s := newSupervisor(p)
	request.KillOrphans = true
	attached := attach(ctx, &request, flags.json)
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
	return attached, result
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
