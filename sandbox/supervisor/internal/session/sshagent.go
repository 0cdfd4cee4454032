package session

import (
	"context"
	"fmt"
	"net"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/egress/sshagent"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// findSSHAgent returns the relay that the policy asks for, or nil. Its errors are of the kind failure.Config.
func findSSHAgent(ctx context.Context, p *policy.Policy) (*sshagent.Relay, error) {
	if len(p.Network.SSHHosts()) == 0 {
		return nil, nil
	}
	relay, err := newRelay(ctx, p)
	if err != nil {
		return nil, failure.New(failure.Config, "--ssh-agent (network.ssh_agent): %w", err)
	}
	return relay, nil
}

func newRelay(ctx context.Context, p *policy.Policy) (*sshagent.Relay, error) {
	socket, err := p.HostSSHAgent()
	if err != nil {
		return nil, err
	}
	relay := &sshagent.Relay{Socket: socket}
	if err := relay.Check(ctx); err != nil {
		return nil, fmt.Errorf("no SSH agent answers at the host's SSH_AUTH_SOCK: %w", err)
	}
	knownHosts, err := p.KnownHosts()
	if err != nil {
		return nil, fmt.Errorf("reading known_hosts: %w", err)
	}
	for _, address := range p.Network.SSHHosts() {
		host, found := sshagent.FindHost(address, knownHosts)
		if !found {
			name, port, _ := net.SplitHostPort(address) // The policy has joined the two itself.
			return nil, fmt.Errorf("known_hosts has no key for %s, or only revoked ones; "+
				"on the host, run `ssh -p %s %s` once and check the fingerprint", address, port, name)
		}
		relay.Hosts = append(relay.Hosts, host)
	}
	return relay, nil
}

// loadSSHAgent makes sure that the session has its relay, if its policy asks for one.
func (s *Session) loadSSHAgent(ctx context.Context) error {
	if s.sshAgent.Load() != nil {
		return nil
	}
	relay, err := findSSHAgent(ctx, s.Principal.Policy)
	s.sshAgent.CompareAndSwap(nil, relay)
	return err
}

// relaySSHAgent gives the sandbox the socket and the known_hosts of a relay, which may be nil, unless it has them.
func (sb *sessionSandbox) relaySSHAgent(relay *sshagent.Relay) error {
	if relay == nil || sb.hasSSHAgent {
		return nil
	}
	if err := sb.startRelay(*relay); err != nil {
		// A second try would meet what the first has left. The next command gets a new sandbox.
		sb.Kill()
		return fmt.Errorf("the SSH agent could not be relayed: %w", err)
	}
	sb.hasSSHAgent = true
	return nil
}

func (sb *sessionSandbox) startRelay(relay sshagent.Relay) error {
	if sb.gate == nil {
		return net.ErrClosed
	}
	if err := sb.AppendEtc("ssh/ssh_known_hosts", sshagent.KnownHosts(relay.Hosts)); err != nil {
		return err
	}
	listener, err := sb.Listen(policy.SSHAgentSocket)
	if err != nil {
		return err
	}
	return sb.gate.RelayAgent(listener, relay)
}
