package netpolicy

import (
	"cmp"
	"context"
	"slices"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
)

// evaluateHost returns the decision on a host, and the request for it if that is to ask a person.
func (n *Network) evaluateHost(
	ctx context.Context, e *authz.Evaluator, host string,
) (policy.Action, approval.Approval) {
	subject := authz.Grant{About: policy.AboutHost, Name: host}
	d, err := e.Evaluate(ctx, n.opts.Principal.Current(), n.opts.Grants.Snapshot().Grants, subject)
	if err != nil {
		n.opts.Logger.Warn("a refused host could not be decided on", "host", host, "error", err)
		return policy.Deny, approval.Approval{}
	}
	if d.Action != policy.Ask {
		return d.Action, approval.Approval{}
	}
	return d.Action, approval.HostRequest(n.opts.Principal.Current().Policy, d.Needs[0].Name)
}

// RequestHosts files a request for each refused host among the hints that a person
// could approve. A host that has been approved in the meantime is granted.
func (n *Network) RequestHosts(ctx context.Context, e *authz.Evaluator, hints []hint.Hint) {
	for _, h := range hints {
		if h.Kind != hint.HostNotAllowed {
			continue
		}
		action, request := n.evaluateHost(ctx, e, h.Host)
		if action != policy.Ask {
			continue
		}
		a, err := n.opts.Grants.Request(ctx, approval.Record{Approval: request, Automatic: true})
		if err == nil && a.State == approval.Approved {
			_, err = n.opts.Grants.Spend(ctx, approval.Record{Approval: request})
		}
		if err != nil {
			// The hint still names the flag that allows the host.
			n.opts.Logger.Warn("approval of a refused host could not be requested", "host", h.Host, "error", err)
		}
	}
}

// Annotate returns the hints with the state of each refused host's request, and the
// id of the first request that is pending. It changes nothing.
func (n *Network) Annotate(
	ctx context.Context, e *authz.Evaluator, hints []hint.Hint,
) (_ []hint.Hint, pendingID string) {
	hints = slices.Clone(hints)
	for i, h := range hints {
		if h.Kind != hint.HostNotAllowed {
			continue
		}
		action, request := n.evaluateHost(ctx, e, h.Host)
		if action == policy.Allow {
			hints[i] = h.SinceApproved()
		}
		if action != policy.Ask {
			continue
		}
		a, err := n.opts.Grants.Lookup(request)
		switch {
		case err != nil:
			n.opts.Logger.Warn("the request for a refused host could not be read", "host", h.Host, "error", err)
		case a == nil:
		case a.State == approval.Pending:
			hints[i], pendingID = h.AwaitingApproval(a.ID), cmp.Or(pendingID, a.ID)
		case a.State == approval.Denied:
			hints[i] = h.Denied()
		default:
			hints[i] = h.SinceApproved()
		}
	}
	return hints, pendingID
}
