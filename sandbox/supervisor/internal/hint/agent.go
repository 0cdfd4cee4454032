package hint

import (
	"strings"

	"github.com/cordon/cordon/sandbox/internal/egress"
)

// AgentRefusals explains what the gate refused to an agent itself, as opposed to its commands.
func AgentRefusals(refusals []Refusal) (hints []Hint) {
	const maxHosts = 5
	var hosts []string
	for _, r := range refusals {
		switch {
		case r.Reason == egress.NotAllowed && len(hosts) < maxHosts:
			hosts = append(hosts, r.AllowHost())
		case r.Reason != egress.NotAllowed && len(hints) < maxHosts:
			for _, h := range Network([]Refusal{r}, "", "", true) {
				h.Text, h.Flag = strings.ReplaceAll(h.Text, "--allow-host", "--model-host"), ""
				hints = append(hints, h)
			}
		}
	}
	if hosts == nil {
		return hints
	}
	return append(hints, Hint{
		Kind: GateRefused, Host: hosts[0], Flag: "--model-host " + hosts[0],
		Text: "The agent itself may not reach " + strings.Join(hosts, ", ") +
			". If its model is there, name the host with --model-host HOST[:PORT].",
	})
}
