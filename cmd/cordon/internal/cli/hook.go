package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/hook"
	"github.com/cordon/cordon/policy"
)

// block reports a failure with exit status 2, the only one on which every agent stops. After the usual 104 an agent
// would run the command.
func block(err error) error {
	say(err.Error())
	return exitStatus(2)
}

func hookCommand() *cobra.Command {
	var opts policy.Options
	cmd := &cobra.Command{
		Use:   "hook claude|codex|gemini",
		Short: "Vet a command as an agent's pre-execution hook",
		Long: `Vet a command as the pre-execution hook of Claude Code, Codex or Gemini CLI.

A hook only vets. What it lets pass runs unconfined and is not logged.`,
		Example:   examples(`echo '{"tool_name":"Bash","tool_input":{"command":"git reset --hard"}}' | cordon hook claude`),
		ValidArgs: []string{"claude", "codex", "gemini"},
		RunE: func(_ *cobra.Command, args []string) error {
			for _, agent := range hook.Agents() {
				if len(args) != 1 || args[0] != agent.Name {
					continue
				}
				if err := agent.Answer(os.Stdin, os.Stdout, opts); err != nil {
					return block(err)
				}
				return nil
			}
			return block(errors.New("name the agent: cordon hook claude|codex|gemini"))
		},
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return block(err) })
	addConfigFlag(cmd, &opts)
	cmd.Flags().StringVar(&opts.Workspace, "workspace", "",
		"the project's `DIR` (default: Claude Code's project, or else the directory of the command)")
	return cmd
}
