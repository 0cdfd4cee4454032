package hint

import (
	"fmt"

	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/internal/egress/sshagent"
)

// These kinds describe what the relay of the host's SSH agent did.
const (
	AgentRefused Kind = "agent_refused"
	AgentFailed  Kind = "agent_failed"
)

// agentHint explains an event of the kind egress.SSHAgent, and returns noHint for any other.
func agentHint(e egress.Event) Hint {
	switch {
	case e.Kind != egress.SSHAgent:
		return noHint
	case e.Reason == egress.Failed:
		text := fmt.Sprintf("A login at %s with the SSH agent failed: %s.", Target(e), e.Detail)
		return Hint{Kind: AgentFailed, Host: Target(e), Text: text}
	}
	h := Hint{Kind: AgentRefused, Setting: "network.ssh_agent"}
	h.Text = fmt.Sprintf("The sandbox's SSH agent refused a request: %s. It serves only to log in to the hosts that "+
		"--ssh-agent (network.ssh_agent) lists.", e.Detail)
	if sshagent.Refusal(e.Detail) == sshagent.ErrUnbound {
		h.Text += " It cannot sign commits or files."
	}
	return h
}
