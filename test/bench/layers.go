package main

import (
	"encoding/json"
	"fmt"
	"strings"
)

// namespaceCount counts the user, mount, PID, network, IPC, UTS and cgroup namespaces.
const namespaceCount = 7

type isolation struct {
	Namespaces  []string `json:"namespaces"`
	Cgroup      string   `json:"cgroup"`
	Seccomp     bool     `json:"seccomp"`
	LandlockABI int      `json:"landlock_abi"`
}

// checkLayers fails unless the sandbox has every layer, because a missing layer would make the figures look better.
func (l *lab) checkLayers(r *report) error {
	out, err := l.output(l.cordonRun(l.workspace, "--json", "--", "true"))
	if err != nil {
		return err
	}
	var got result
	if err := json.Unmarshal([]byte(out), &got); err != nil {
		return fmt.Errorf("reading cordon's result: %w", err)
	}
	i := got.Isolation
	// The unprivileged user has no cgroup that is delegated to it, with cordon or with runc.
	if i == nil || len(i.Namespaces) < namespaceCount || i.Cgroup == "none" && l.user == nil || !i.Seccomp ||
		i.LandlockABI == 0 {
		return fmt.Errorf(
			"a layer is missing here, so the figures would be too good; see cordon doctor, or run as root: %s", out)
	}
	r.note("Layers for uid %d: namespaces (%s), cgroups (%s), seccomp, Landlock ABI %d.", l.uid(),
		strings.Join(i.Namespaces, ", "), i.Cgroup, i.LandlockABI)
	return nil
}

// checkLog checks that the audit log verifies, and has a vetted start and finish record for every command.
func (l *lab) checkLog(r *report) error {
	if _, err := l.output(l.command(l.workspace, l.binary, "audit", "verify")); err != nil {
		return err
	}
	out, err := l.output(l.command(l.workspace, l.binary, "audit", "show", "--json"))
	if err != nil {
		return err
	}
	vetted := map[string]int{}
	for line := range strings.Lines(out) {
		var record struct{ Event, Verdict, Tool string }
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			return fmt.Errorf("reading the log: %w", err)
		}
		if record.Verdict != "" && record.Tool == "" {
			vetted[record.Event]++
		}
	}
	if vetted["start"] != l.calls || vetted["finish"] != l.calls {
		return fmt.Errorf("after %d commands the log has %d starts and %d finishes with a verdict", l.calls,
			vetted["start"], vetted["finish"])
	}
	r.note("The log of uid %d verifies, with a verdict, a start and a finish for each of %d commands.",
		l.uid(), l.calls)
	return nil
}
