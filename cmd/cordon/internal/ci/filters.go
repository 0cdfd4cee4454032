package ci

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy"
)

// onlyConfined is the reason for keeping from the runner what the job's session carries over itself.
const onlyConfined = "only the job's confined steps get"

// rules are what the filters of the runner's files go by.
type rules struct {
	policy *policy.Policy
	// blocked has patterns for the variables that the runner may not be given.
	blocked []string
	// carried collects what the job's later confined steps get. It is nil if the step has no such job.
	carried *carried
}

// mayCarry reports whether a step may choose programs and their settings for later confined steps. It may not where the
// operator lists the programs that can run.
func (r *rules) mayCarry() bool {
	return r.carried != nil && r.policy.Config.Commands.Unlisted == policy.Allow
}

func filterSummary(text string, _ *rules) (string, []string, error) { return text, nil, nil }

func filterValues(text string, _ *rules) (string, []string, error) {
	return filterEntries(text, func(e entry) string {
		if !isMadeOf(e.name, "_-.") {
			return "a name may hold only letters, digits, '_', '-' and '.'"
		}
		return ""
	})
}

func filterVariables(text string, r *rules) (string, []string, error) {
	return filterEntries(text, func(e entry) string {
		switch {
		case !isMadeOf(e.name, "_"):
			return "a name may hold only letters, digits and '_'"
		case len(e.name)+len("=")+len(e.value) > maxVariableBytes || strings.ContainsRune(e.value, 0):
			return "no program can be given a variable of 128 KiB, or one with a NUL byte"
		case !isBlockedEnv(e.name, r.blocked):
			if r.mayCarry() {
				r.carried.Given[e.name] = digest([]byte(e.value))
			}
			return ""
		case r.mayCarry() && !isBlockedEnv(e.name, strings.Fields(neverCarried)):
			r.carried.Values[e.name] = e.value
			return onlyConfined
		}
		return "such a variable can steer cordon or a step that is not confined; " +
			"set it under env: in the workflow, or use another name"
	})
}

// filterEntries keeps the entries to which there is no objection.
func filterEntries(text string, objection func(entry) string) (string, []string, error) {
	entries, err := parseEntries(text)
	var kept strings.Builder
	var reasons, notes []string
	dropped := map[string][]string{}
	for _, e := range entries {
		reason := objection(e)
		if reason == "" {
			kept.WriteString(e.String())
			continue
		}
		if !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
		dropped[reason] = append(dropped[reason], e.name)
	}
	for _, reason := range reasons {
		notes = append(notes, droppedNote(dropped[reason], reason))
	}
	return kept.String(), notes, err
}

// filterPath gives the runner nothing. Even a directory that this step cannot write to may be another step's workspace.
func filterPath(text string, r *rules) (string, []string, error) {
	dirs := splitLines(text)
	if len(dirs) == 0 {
		return "", nil, nil
	}
	if r.mayCarry() && !strings.ContainsRune(text, 0) {
		r.carried.Path = dirs
		return "", []string{droppedNote(dirs, onlyConfined)}, nil
	}
	const reason = "later steps would run programs from there unconfined; extend PATH in each step that needs it"
	return "", []string{droppedNote(dirs, reason)}, nil
}

func splitLines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
}

func droppedNote(names []string, reason string) string {
	var quoted []string
	for _, name := range names[:min(len(names), maxNamed)] {
		quoted = append(quoted, fmt.Sprintf("%.200q", name))
	}
	if len(names) > maxNamed {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-maxNamed))
	}
	if reason == onlyConfined {
		return reason + " " + strings.Join(quoted, ", ")
	}
	return fmt.Sprintf("dropped %s: %s", strings.Join(quoted, ", "), reason)
}

// isMadeOf reports whether name is ASCII letters, digits and the other characters given.
func isMadeOf(name, others string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') &&
			!strings.ContainsRune(others, r)
	})
}
