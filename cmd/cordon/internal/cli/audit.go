package cli

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
)

func auditCommand() *cobra.Command {
	return group("audit", "Check the audit log", auditVerifyCommand())
}

func auditVerifyCommand() *cobra.Command {
	var opts policy.Options
	var asJSON bool
	cmd := &cobra.Command{
		Use: "verify", Short: "Check that no record was edited, removed or reordered", Args: cobra.NoArgs,
		Long: "Check that no record was edited, removed or reordered.\n\nExits with 0 if the log is sound, and with 1 if it is not or cannot be read.",
		RunE: func(*cobra.Command, []string) error {
			config, err := policy.LoadConfig(opts)
			if err != nil {
				return err
			}
			path := filepath.Join(config.StateDir, audit.FileName)
			summary, err := audit.Verify(config.StateDir)
			if _, broken := errors.AsType[*audit.BrokenError](err); broken {
				say(fmt.Sprintf("%s does not verify: %v", path, err))
				return exitStatus(1)
			} else if err != nil {
				say("the log cannot be read: " + err.Error())
				return exitStatus(1)
			}
			if asJSON {
				return printJSON(summary)
			}
			for _, line := range summary.TornLines {
				fmt.Printf("line %d was torn by a crash; the chain goes on past it\n", line)
			}
			fmt.Printf("ok: %d records in %s\nhead: %s\n", summary.Records, display.Line(path), summary.Head)
			return nil
		},
	}
	addConfigFlag(cmd, &opts)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the summary as JSON")
	return cmd
}
