package hint

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/internal/egress/sshagent"
)

// A Refusal is something that the network gate refused or ended while a job ran.
type Refusal struct {
	egress.Event
	// Certain says that no other job of the session was running. The gate cannot tell a session's jobs apart.
	Certain bool
}

// NeedsHint reports whether the event may be the sandbox's part in a failure. A host that is down is not, and the
// client can say so itself.
func (r Refusal) NeedsHint() bool {
	if r.Reason == egress.Failed {
		return r.Proxy != "" || r.PassedProxyBy() || r.Kind == egress.SSHAgent
	}
	return r.Reason != "" && r.Kind != egress.Inbound
}

// Network returns a hint for each refusal that is likely to concern the job. out is the job's output so far, and failed
// says that the job has ended with an error. A job that has not failed is told only of refusals that are certain to be
// its own, or whose host it mentions.
//
// A hint of the kind HostNotAllowed has in Host the value that --allow-host would take. The port in that value may come
// from the job's own output.
func Network(refusals []Refusal, command, out string, failed bool) []Hint {
	if len(refusals) == 0 {
		return nil
	}
	text := strings.ToLower(command + "\n" + out)
	var hints []Hint
	for _, r := range refusals {
		// If the job has survived a failure of the proxy, it has retried or did not need the connection.
		if !failed && (r.Reason == egress.Failed || !r.Certain && !strings.Contains(text, r.Host)) {
			continue
		}
		// ssh offers every server to the agent, also one that it goes on to log in to in another way.
		if !failed && r.Kind == egress.SSHAgent && r.Detail == string(sshagent.ErrUnknown) {
			continue
		}
		if r.Reason == egress.NotAllowed {
			hints = append(hints, notAllowedHint(r.Event, text))
		} else {
			hints = append(hints, cmp.Or(secretHint(r.Event), agentHint(r.Event), gateHint(r.Event)))
		}
	}
	return hints
}

// AwaitingApproval returns a HostNotAllowed hint that also names the pending approval for its host.
func (h Hint) AwaitingApproval(id string) Hint {
	h.Text += " A person can approve it for the session with `cordon approvals approve " + id + "`; then try again."
	return h
}

// Denied returns a HostNotAllowed hint that also says that a person has refused its host.
func (h Hint) Denied() Hint {
	h.Text += " A person has denied the request for it."
	return h
}

// SinceApproved returns the hint that replaces a HostNotAllowed hint once its host has been approved.
func (h Hint) SinceApproved() Hint {
	return Hint{
		Kind: HostApproved, Host: h.Host,
		Text: h.Host + " was refused at first, and has since been approved for the session.",
	}
}

// Target returns the host and port that a client asked for, or only the host for a DNS lookup.
func Target(e egress.Event) string {
	if e.Port == 0 {
		return e.Host
	}
	return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
}

// NarrowedNetwork rewords the hints of a sandbox whose creator limited its hosts, where no flag alone would help.
func NarrowedNetwork(hints []Hint) []Hint {
	for i, h := range hints {
		if h.Kind == HostNotAllowed {
			hints[i].Text = fmt.Sprintf("The sandbox may not reach %s. It was created with a limited network, "+
				"so a host must be both in its network.allowOut and in the operator's network.allow.", h.Host)
		}
	}
	return hints
}

// notAllowedHint names the flag for a host. text is the command and its output, in lower case.
func notAllowedHint(e egress.Event, text string) Hint {
	note := ""
	if e.Kind == egress.Lookup {
		// A refused DNS lookup does not show which port the client wanted.
		e = egress.Event{Host: e.Host, Port: likelyPort(e.Host, text), Reason: egress.NotAllowed}
	}
	host := e.AllowHost()
	if e.Port == 0 {
		host, note = e.Host, ", adding :PORT for a port other than 80 and 443"
	}
	return Hint{
		Kind: HostNotAllowed, Host: host, Flag: "--allow-host " + host, Setting: "network.allow",
		Text: fmt.Sprintf("The sandbox may not reach %s. "+
			"The operator can allow it with --allow-host %s (network.allow)%s.", host, host, note),
	}
}

// likelyPort returns the port that text gives for a host name, or 0.
func likelyPort(name, text string) uint16 {
	const (
		number = `(\d{1,5})\b`
		// option is how psql, ssh and similar clients take a port. It may stand before the name or after it.
		option = ` (?:-p ?|--port[ =]|port=)` + number
		// sameCommand matches text up to the end of a simple command.
		sameCommand = `[^\n;|&]*?`
	)
	host := `(?:^|[^\w.-])` + regexp.QuoteMeta(name)
	for _, pattern := range []string{
		host + `(?::| port |['"], ?)` + number,
		host + `(?: ` + sameCommand + `)?` + option,
		option + sameCommand + host + `(?:$|[^\w.-])`,
	} {
		// The gate passes on only names of letters, digits and "-_.:", so the pattern is valid.
		match := regexp.MustCompile(pattern).FindStringSubmatch(text)
		if match == nil {
			continue
		}
		if port, err := strconv.ParseUint(match[1], 10, 16); err == nil && port != 0 {
			return uint16(port)
		}
	}
	switch {
	case strings.Contains(text, "could not resolve hostname "+name+":"): // OpenSSH
		return 22
	case strings.Contains(text, `could not translate host name "`+name+`"`): // libpq
		return 5432
	}
	return 0
}

// gateHint explains every event but a host that is not allowed.
func gateHint(e egress.Event) Hint {
	target := Target(e)
	h := Hint{Host: target}
	switch e.Reason {
	case egress.Denied:
		denied := cmp.Or(e.Claimed, "it")
		if e.Claimed == "" && e.Address.IsValid() && e.Address.String() != e.Host {
			denied = "its address"
		}
		h.Kind, h.Setting = HostDenied, "network.deny"
		h.Text = fmt.Sprintf("The sandbox may not reach %s: network.deny covers %s, and no flag overrides that.",
			target, denied)
	case egress.Private:
		h.Kind, h.Setting = PrivateAddress, "network.hosts"
		h.Flag = "--allow-host " + net.JoinHostPort(e.Address.String(), strconv.Itoa(int(e.Port)))
		h.Text = fmt.Sprintf("%s leads to an address that is private or the host's own. "+
			"The operator can list it with %s, or in network.hosts.", target, h.Flag)
	case egress.Mismatch:
		h.Kind = HostMismatch
		h.Text = fmt.Sprintf("A connection to %s was ended, because its TLS server name or HTTP host was %q. "+
			"Connect to that name itself, if it is allowed.", target, e.Claimed)
	case egress.TooMany:
		h.Kind, h.Setting = TooManyConnections, "network.max_connections"
		h.Text = fmt.Sprintf("A connection to %s was refused: "+
			"the session has as many open as network.max_connections allows.", target)
		if e.Detail != "" {
			h.Setting, h.Text = "", fmt.Sprintf("A connection to %s was refused: %s.", target, e.Detail)
		}
	case egress.Idle:
		h.Kind, h.Setting = IdleConnection, "network.idle_timeout"
		h.Text = fmt.Sprintf("A connection to %s was ended for being idle (network.idle_timeout).", target)
	case egress.Failed:
		h.Kind = ProxyFailed
		h.Text = fmt.Sprintf("A connection to %s through the host's proxy failed: %s.", target, e.Detail)
		if e.PassedProxyBy() {
			h.Setting = "network.proxy_ports"
			h.Text = fmt.Sprintf("A connection to %s failed. It did not go through the host's proxy; "+
				"if it has to, the operator can add %d to network.proxy_ports.", target, e.Port)
		}
	case egress.RecordType:
		h.Kind = GateRefused
		h.Text = fmt.Sprintf("A DNS query for %s got no records: %s.", target, e.Detail)
	default:
		h.Kind = GateRefused
		h.Text = fmt.Sprintf("The network gate refused a connection to %s (%s): %s", target, e.Reason, e.Detail)
		h.Text = strings.TrimSuffix(h.Text, ": ") + "."
	}
	return h
}
