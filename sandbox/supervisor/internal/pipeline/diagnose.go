package pipeline

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/doctor"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
)

// Diagnose runs a probe down the path that every command takes, and reports whether it ran and what held.
func (p *Pipeline) Diagnose(ctx context.Context) (canRun bool, _ []doctor.Layer) {
	var out strings.Builder
	res := p.Run(ctx, Call{Credential: auth.Operator()}, Command{
		Command: authz.Command{Script: doctor.ProbeScript, Timeout: min(time.Minute, authz.LongestTimeout(p.policy))},
		Stdio:   Stdio{Stdout: &out}, Approved: true,
	})
	probe := doctor.Probe{
		Ran: res.Status == result.Success, Workspace: p.policy.Workspace, Output: out.String(), IsRoot: os.Geteuid() == 0,
		Failure: fmt.Sprintf("the probe ended with status %s: %s", res.Status, res.Stderr.Text),
		CanEnforce: func(limits sandbox.Limits) error {
			host, err := p.sessions.Host(ctx)
			if err != nil {
				return err
			}
			return host.CanEnforce(limits)
		},
	}
	if res.Error != nil {
		probe.Failure = res.Error.Error()
	}
	if res.Isolation != nil {
		probe.Isolation = *res.Isolation
	}
	return probe.Ran, doctor.Layers(probe)
}
