package harness

import (
	"path/filepath"
	"strings"
)

// An Attempt is one operation of the probe, with how it must end inside the sandbox and outside.
//
// It is an alias of an unnamed struct so that "go vet" accepts table rows without field names.
type Attempt = struct{ Operation, Inside, Outside string }

const (
	// NotRefused matches any errno except EPERM, which is what the seccomp filter returns.
	NotRefused = "anything but EPERM"
	// Untried skips the run outside the sandbox, for an attempt whose control is a neighbouring row.
	Untried = ""
)

// ProbeArgs returns the probe's arguments for the attempts.
func ProbeArgs(attempts []Attempt) []string {
	var operations []string
	for _, a := range attempts {
		operations = append(operations, a.Operation)
	}
	return strings.Fields(strings.Join(operations, " , "))
}

// Confined returns the arguments that run the probe in a sandbox.
func Confined(flags []string, args ...string) []string {
	return append(append(append([]string{"run", "--ro", BinDir}, flags...), "--", "probe"), args...)
}

// Try makes the attempts in a sandbox, and then outside it as the control.
func (f *Fixture) Try(attempts []Attempt, flags ...string) {
	f.T.Helper()
	f.Compare("inside", f.Cordon(Confined(flags, ProbeArgs(attempts)...)...), attempts)
	f.Control(attempts)
}

// Control makes the attempts without a sandbox, except those whose Outside is Untried.
func (f *Fixture) Control(attempts []Attempt) {
	f.T.Helper()
	var controls []Attempt
	for _, a := range attempts {
		if a.Outside != Untried {
			controls = append(controls, Attempt{Operation: a.Operation, Inside: a.Outside})
		}
	}
	f.Compare("outside", f.Finish(f.Unconfined(filepath.Join(BinDir, "probe"), ProbeArgs(controls)...)), controls)
}

// Compare checks the probe's output against each attempt's Inside. where names the run in failures.
func (f *Fixture) Compare(where string, o Outcome, attempts []Attempt) {
	f.T.Helper()
	lines := strings.FieldsFunc(o.Stdout, func(r rune) bool { return r == '\n' })
	if o.Status != 0 || len(lines) != len(attempts) {
		f.T.Fatalf("%s: status %d with %d answers of %d\n%s%s", where, o.Status, len(lines), len(attempts),
			o.Stdout, o.Stderr)
	}
	for i, a := range attempts {
		if lines[i] != a.Inside &&
			(a.Inside != NotRefused || lines[i] == "EPERM" || !strings.HasPrefix(lines[i], "E")) {
			f.T.Errorf("%s: %s gave %s, want %s", where, a.Operation, lines[i], a.Inside)
		}
	}
}
