package display

import (
	"fmt"
	"strings"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// Approval describes a request to the person who is to answer it. Each line of
// the command is prefixed with "|", so that it cannot pass for a line that cordon wrote.
func Approval(a supervisor.Approval) string {
	var out strings.Builder
	row := func(label, text string) { fmt.Fprintf(&out, "%-10s %s\n", label, Line(text)) }
	row("Caller:", a.User)
	quoted := func(label, text string) {
		for line := range strings.Lines(text) {
			row(label, "| "+strings.TrimSuffix(line, "\n"))
			label = ""
		}
	}
	quoted("Command:", a.Command)
	quoted("Input:", a.Input)
	if a.Command != "" {
		row("Directory:", a.Directory)
	}
	row("Why:", a.Reason)
	label := "Allows:"
	for _, need := range a.Needs {
		switch need.About {
		case policy.AboutDirectory:
			row(label, "the directory "+need.Name+", like the workspace, for the rest of the session")
		case policy.AboutClass:
			row(label, need.Name+" commands, for the rest of the session")
		case policy.AboutHost:
			row(label, "connections to "+need.Name+", and so sending it anything, for the rest of the session")
		case policy.AboutFile:
			row(label, "the change below to "+need.Name)
		case policy.AboutCommand:
			row(label, "this command, once")
		}
		label = ""
	}
	quoted("Change:", a.Patch)
	return out.String() + Preview(a)
}

// Preview is the line of Approval that says what the command did in a throwaway stage, if it has run there.
func Preview(a supervisor.Approval) string {
	if a.Preview == "" {
		return ""
	}
	return fmt.Sprintf("%-10s %s\n", "Preview:", Line(a.Preview))
}
