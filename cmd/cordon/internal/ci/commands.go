package ci

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
)

// WithoutCommands returns a line of cordon's own so that GitHub's runner finds no command in it. The runner looks for
// the older form, ##[name], anywhere in a line, and a message may have a name that an earlier step chose.
func WithoutCommands(line string) string {
	if os.Getenv("GITHUB_ACTIONS") == "" {
		return line
	}
	return strings.ReplaceAll(line, "##[", `##\x5b`)
}

// StopWorkflowCommands has GitHub's runner ignore the commands in the rest of the step's output, if
// ci.workflow_commands says so. Only a token that nobody is told would resume them. The runner reads the two streams
// apart, so each needs the line. A nil Step has no runner.
func (s *Step) StopWorkflowCommands(onStdout bool) {
	if s == nil || s.Policy.Config.CI.WorkflowCommands != "ignore" || os.Getenv("GITHUB_ACTIONS") == "" {
		return
	}
	// The runner repeats the line that it acts on, and hides the token. What cannot be written to carries no command.
	line := "::stop-commands::" + rand.Text()
	_, _ = fmt.Fprintln(os.Stderr, line)
	if onStdout {
		_, _ = fmt.Fprintln(os.Stdout, line)
	}
}
