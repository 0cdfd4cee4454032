package supervisor

import (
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
		// A host that is down is not the sandbox's doing, and the client can say so itself.
		if !e.certain && !failed && !strings.Contains(said, e.Host) || e.Reason == egress.Failed && (!failed || e.Proxy == "") {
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
		if id := r.askForHost(host); id != "" {
			hint += fmt.Sprintf(" A person can approve it for the session with `cordon approvals approve %s`; then try again.", id)
			if approvalID == "" {
				approvalID = id
			}
		}
		hints = append(hints, hint)
	}
	return hints, approvalID
}

// withLikelyPort adds the port, which a lookup does not show, where the command or its output does.
func withLikelyPort(name, said string) (host, note string) {
	quoted := regexp.QuoteMeta(name)
	if match := regexp.MustCompile(quoted + `(?::| port |['"], ?)(\d{1,5})\b`).FindStringSubmatch(said); match != nil {
		if match[1] == "80" || match[1] == "443" {
			return name, ""
		}
		return name + ":" + match[1], ""
	}
	if strings.Contains(said, "could not resolve hostname "+name) {
		return name + ":22", ""
	}
	return name, ", adding :PORT for a port other than 80 and 443"
}

// askForHost returns the id of a pending approval, where a person could give one.
func (r *run) askForHost(host string) string {
	d := r.session.network.decideHost(host)
	if d.Action != policy.Ask || r.session.isPreview {
		return ""
	}
	question := r.session.network.question(d.Needs[0].Name)
	// The hint names the flag whatever comes of this.
	answer, err := r.ask(r.caller, question)
	switch {
	case err == nil && answer.State == ApprovalApproved:
		r.session.grant(answer.Needs, answer.ID)
	case err == nil && answer.State == ApprovalPending:
		r.session.await(approvalKey(r.caller, question))
		return answer.ID
	}
	return ""
}

func gateHint(e egress.Event) string {
	target := targetOf(e)
	switch e.Reason {
	case egress.Denied:
		return fmt.Sprintf("The sandbox may not reach %s: network.deny covers it, and no flag overrides that.", target)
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
