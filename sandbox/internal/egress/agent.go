package egress

import (
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/cordon/cordon/sandbox/internal/egress/sshagent"
)

// SSHAgent is the kind of event for a signature of the host's SSH agent, or a request to it that failed.
// Host and Port are those of the listed host that the client was logging in to, if it had shown that.
const SSHAgent Kind = "ssh_agent"

// AgentRefused is the reason for a request that did not reach the host's SSH agent. Detail is an sshagent.Refusal.
const AgentRefused Reason = "agent_refused"

// maxAgentClients bounds a sandbox's connections to the SSH agent. ssh holds one only while it logs in.
const maxAgentClients = 64

const errAgentBusy sshagent.Refusal = "too many commands are connected to it at once"

// RelayAgent serves the clients of listener with relay, until the gate closes. It takes over listener.
func (g *Gate) RelayAgent(listener net.Listener, relay sshagent.Relay) error {
	clients := NewLimit(maxAgentClients)
	return g.serve(listener, "accepting a client of the SSH agent", func() error {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		if clients.take() != nil {
			g.reportAgent(sshagent.Event{Err: errAgentBusy})
			return client.Close()
		}
		g.tasks.Go("relaying the SSH agent", func() {
			defer clients.release()
			relay.Serve(g.ctx, client, g.reportAgent)
		})
		return nil
	})
}

func (g *Gate) reportAgent(event sshagent.Event) {
	e, err := Event{Kind: SSHAgent, Start: time.Now(), User: event.User, Key: event.Key}, event.Err
	// Both calls fail only for the empty address, and then leave the host and the port empty.
	host, digits, _ := net.SplitHostPort(event.Address)
	port, _ := strconv.ParseUint(digits, 10, 16)
	e.Host, e.Port = host, uint16(port)
	if refused, ok := errors.AsType[sshagent.Refusal](err); ok {
		err = &refusal{reason: AgentRefused, detail: string(refused)}
	}
	g.report(e, err)
}
