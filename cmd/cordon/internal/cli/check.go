package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon/cordon/cmd/cordon/internal/display"
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

func checkCommand() *cobra.Command {
	var flags commandFlags
	cmd := &cobra.Command{
		Use:   "check [flags] (-- PROGRAM ARG... | -c SCRIPT | --script FILE)",
		Short: "Show what run would decide, mount and limit; run nothing",
		Long: "Show what run would decide, mount and limit, and run nothing.\n\nExits with 0 if the command " +
			"would run, and otherwise as run would: 102 or 105.",
		Example: examples("cordon check -c 'git clean -fdx'", "cordon check --profile ci --script step.sh"),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, request, err := flags.parse(cmd, args)
			if err != nil {
				return err
			}
			defer flags.discardStep()
			s := newSupervisor(p)
			defer closeSupervisor(s)
			explanation, err := s.As(localPrincipal(flags.secret())).Check(cmd.Context(), request)
			if err != nil {
				return err
			}
			if !flags.json {
				printExplanation(explanation)
			} else if err := printJSON(explanation); err != nil {
				return err
			}
			return exitStatus(explanation.Code)
		},
	}
	flags.add(cmd)
	return cmd
}

// row prints a label with its values, one a line.
func row(label string, values ...string) {
	for _, value := range values {
		fmt.Printf("%-11s %s\n", label, display.Line(value))
		label = ""
	}
}

func printExplanation(e supervisor.Explanation) {
	row("decision", strings.TrimSuffix(string(e.Decision)+": "+e.Reason, ": "))
	row("hints", e.Hints...)
	verdict := []string{string(e.Vet.Verdict)}
	for _, f := range e.Vet.Findings {
		verdict = append(verdict, fmt.Sprintf("%s %s: %s", f.Severity, f.RuleID, f.Snippet))
	}
	row("verdict", verdict...)
	var rulings []string
	for _, r := range e.Rulings {
		rulings = append(rulings, fmt.Sprintf("%s %s: %s", r.Action, r.RuleID, r.Reason))
	}
	row("rulings", rulings...)
	var uses []string
	for _, use := range e.Uses {
		uses = append(uses, fmt.Sprintf("%s (%s)", use.Name, use.Class))
	}
	row("uses", uses...)
	row("profile", e.Profile)
	if e.Image != "" {
		row("image", e.Image)
	}
	row("directory", e.Cwd)

	paths := map[bool][]string{}
	for _, m := range e.Mounts {
		paths[m.Writable] = append(paths[m.Writable], m.Path)
	}
	row(map[bool]string{false: "writable", true: "staged"}[e.Staged], paths[true]...)
	row("read-only", paths[false]...)
	row("network", cmp.Or(strings.Join(e.Hosts, ", "), "none"))
	row("denied", e.DeniedHosts...)
	row("published", e.Published...)

	limit := func(name string, isSet bool, value string) string {
		if !isSet {
			value = "none"
		}
		return name + " " + value
	}
	row("limits", strings.Join([]string{
		limit("memory", e.Limits.Memory > 0, policy.Size(e.Limits.Memory).Rounded().String()),
		limit("pids", e.Limits.Pids > 0, fmt.Sprint(e.Limits.Pids)),
		limit("cpus", e.Limits.CPUs > 0, fmt.Sprint(e.Limits.CPUs)),
		limit("timeout", e.TimeoutMS > 0, (time.Duration(e.TimeoutMS) * time.Millisecond).String()),
	}, ", "))
}
