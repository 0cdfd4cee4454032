package supervisor

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/egress"
)

// maxRefusals is how many of a job's get a hint, and may become a request for approval. The log has the rest.
const maxRefusals = 5

// refusals are the things that went wrong at the gate while a job ran.
type refusals struct {
	mu   sync.Mutex
	list []refusal
}

type refusal struct {
	egress.Event
	// certain says that no other job was running.
	certain bool
}

func (rs *refusals) add(e egress.Event, certain bool) {
	// A host that is down is not the sandbox's doing, and the client can say so itself.
	if e.Reason == "" || e.Kind == egress.Inbound || e.Reason == egress.Failed && e.Proxy == "" {
		return
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	known := slices.ContainsFunc(rs.list, func(r refusal) bool {
		return r.Host == e.Host && r.Reason == e.Reason && r.AllowHost() == e.AllowHost()
	})
	if !known && len(rs.list) < maxRefusals {
		rs.list = append(rs.list, refusal{e, certain})
	}
}

// explainRefusals returns a hint for each that is likely to be the job's own, and the first approval that it asked for.
func (r *run) explainRefusals(failed bool) (hints []string, approvalID string) {
	r.refusals.mu.Lock()
	list := slices.Clone(r.refusals.list)
	r.refusals.mu.Unlock()
	if len(list) == 0 {
		return nil, ""
	}
	stdout, _, _ := r.stdout.text()
	stderr, _, _ := r.stderr.text()
	said := strings.ToLower(r.result.Command + "\n" + stderr + "\n" + stdout)
	for _, e := range list {
		if !failed && (e.Reason == egress.Failed || !e.certain && !strings.Contains(said, e.Host)) {
			continue
		}
		if e.Reason != egress.NotAllowed {
			hints = append(hints, gateHint(e.Event))
			continue
		}
		host, note := e.AllowHost(), ""
		if e.Kind == egress.Lookup {
			host, note = withLikelyPort(e.Host, said)
		}
		hint := fmt.Sprintf("The sandbox may not reach %s. The operator can allow it with --allow-host %s (network.allow)%s.", host, host, note)
		switch answer := r.askForHost(host); answer.State {
		case ApprovalPending:
			hint += fmt.Sprintf(" A person can approve it for the session with `cordon approvals approve %s`; then try again.", answer.ID)
			approvalID = cmp.Or(approvalID, answer.ID)
		case ApprovalDenied:
			hint += " A person has denied the request for it."
		case ApprovalApproved:
			hint = fmt.Sprintf("%s was refused at first, and has since been approved for the session.", host)
		}
		hints = append(hints, hint)
	}
	return hints, approvalID
}

// withLikelyPort adds the port, which a lookup does not show, where the command or its output does.
func withLikelyPort(name, said string) (host, note string) {
	whole := `(?:^|[^\w.-])` + regexp.QuoteMeta(name)
	for _, pattern := range []string{
		whole + `(?::| port |['"], ?)(\d{1,5})\b`,
		// The options of psql, ssh and their like, after the name or before it.
		whole + `(?: [^\n;|&]*?)? (?:-p ?|--port[ =]|port=)(\d{1,5})\b`,
		` (?:-p ?|--port[ =]|port=)(\d{1,5})\b[^\n;|&]*?` + whole + `(?:$|[^\w.-])`,
	} {
		match := regexp.MustCompile(pattern).FindStringSubmatch(said)
		if match == nil {
			continue
		}
		if port, err := strconv.ParseUint(match[1], 10, 16); err == nil && port != 0 {
			return egress.Event{Host: name, Port: uint16(port), Reason: egress.NotAllowed}.AllowHost(), ""
		}
	}
	switch {
	case strings.Contains(said, "could not resolve hostname "+name+":"):
		return name + ":22", ""
	case strings.Contains(said, `could not translate host name "`+name+`"`):
		return name + ":5432", ""
	}
	return name, ", adding :PORT for a port other than 80 and 443"
}

// askForHost returns where the request for a host stands. Its state is empty where a person could not approve it.
func (r *run) askForHost(host string) Approval {
	d := r.session.network.decideHost(host)
	if d.Action == policy.Allow {
		return Approval{State: ApprovalApproved}
	}
	if d.Action != policy.Ask || r.session.isPreview {
		return Approval{}
	}
	question := r.session.network.question(d.Needs[0].Name)
	answer, err := r.ask(r.caller, question)
	switch {
	case err != nil:
		// The hint names the flag whatever comes of this.
		return Approval{}
	case answer.State == ApprovalApproved:
		r.session.grant(answer.Needs, answer.ID)
	case answer.State == ApprovalPending:
		r.session.await(approvalKey(r.caller, question))
	}
	return answer
}

func gateHint(e egress.Event) string {
	target := targetOf(e)
	switch e.Reason {
	case egress.Denied:
		covered := cmp.Or(e.Claimed, "it")
		if e.Claimed == "" && e.Address.IsValid() && e.Address.String() != e.Host {
			covered = "its address"
		}
		return fmt.Sprintf("The sandbox may not reach %s: network.deny covers %s, and no flag overrides that.", target, covered)
	case egress.Private:
		listed := net.JoinHostPort(e.Address.String(), strconv.Itoa(int(e.Port)))
		return fmt.Sprintf("%s leads to an address that is private or the host's own. The operator can list it with --allow-host %s, or in network.hosts.", target, listed)
	case egress.Mismatch:
		return fmt.Sprintf("A connection to %s was ended, because its TLS server name or HTTP host was %q. Connect to that name itself, if it is allowed.", target, e.Claimed)
	case egress.TooMany:
		return fmt.Sprintf("A connection to %s was refused: the session has as many open as network.max_connections allows.", target)
	case egress.Idle:
		return fmt.Sprintf("A connection to %s was ended for being idle (network.idle_timeout).", target)
	case egress.Failed:
		return fmt.Sprintf("A connection to %s through the host's proxy failed: %s.", target, e.Detail)
	case egress.Unreadable, egress.Forgotten, egress.PortClash, egress.NotAllowed:
	}
	return strings.TrimSuffix(fmt.Sprintf("The network gate refused a connection to %s (%s): %s", target, e.Reason, e.Detail), ": ") + "."
}
