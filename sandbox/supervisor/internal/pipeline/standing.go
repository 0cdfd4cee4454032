package pipeline

import (
	"slices"

	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
)

// The standing hints are about the host or the configuration, and so are the same for every command.
const (
	limitsAreNotEnforced = "Resource limits are not enforced here; `cordon doctor` says why."
	auditLogIsOff        = "The audit log is off (audit.enabled), so this was not recorded."
)

// dropRepeatedHints takes out the standing hints that an earlier command of the session has had. It is for commands
// only, since the caller of a file tool may never see that tool's hints.
func (r *request) dropRepeatedHints() {
	if r.session == nil || r.session.Principal.Policy.Config.Output.RepeatHints {
		return
	}
	r.result.Hints = slices.DeleteFunc(r.result.Hints, func(h hint.Hint) bool {
		isStanding := h.Text == limitsAreNotEnforced || h.Text == auditLogIsOff
		return isStanding && !r.session.Memory.Say(h.Text)
	})
}
