package supervisor

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/cordon/cordon/sandbox"
)

// The states of a Layer.
const (
	LayerWorking = "working"
	LayerMissing = "missing"
	// LayerUnknown is that of a layer that could not be tried, because the sandbox did not start.
	LayerUnknown = "unknown"
)

// A Layer is one protection as it was found on this host.
type Layer struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Detail says what was seen; for a missing layer, what would mend it.
	Detail string `json:"detail"`
}

// A Diagnosis lists the protections, and says whether commands can run under the policy.
type Diagnosis struct {
	CanRun bool    `json:"can_run"`
	Layers []Layer `json:"layers"`
}

// probeScript shows what the kernel says of a job. It uses only builtins that no policy needs to list.
const probeScript = `for file in status cgroup mountinfo; do
	while IFS= read -r line; do echo "$file $line"; done < /proc/self/$file
done`

// Diagnose runs a probe down the path that every command takes, and reports what held.
func (s *Supervisor) Diagnose(ctx context.Context) Diagnosis {
	var d Diagnosis
	add := func(name string, works bool, seen, otherwise string) {
		if works {
			d.Layers = append(d.Layers, Layer{name, LayerWorking, seen})
		} else {
			d.Layers = append(d.Layers, Layer{name, LayerMissing, otherwise})
		}
	}
	var output strings.Builder
	result := s.Run(ctx, Request{Script: probeScript, Stdout: &output, Approved: true, Timeout: min(time.Minute, longestTimeout(s.policy))})
	d.CanRun = result.Status == StatusSuccess
	failure := fmt.Sprintf("the probe ended with status %s: %s", result.Status, result.Stderr)
	if result.Error != nil {
		failure = result.Error.Message
	}
	add("sandbox", d.CanRun, "ran a command in "+s.policy.Workspace, failure)

	if d.CanRun {
		has := func(text string) bool { return strings.Contains(output.String(), text) }
		const unexpected = "the kernel does not show it; this is a bug in cordon"
		add("namespaces", true, strings.Join(result.Isolation.Namespaces, ", "), "")
		add("read-only root", has(" / ro,") || has(" / ro "), "only whitelisted paths are mounted", unexpected)
		add("no capabilities", has("status CapPrm:\t0000000000000000") && has("status CapBnd:\t0000000000000000"), "none held, none to gain", unexpected)
		add("no_new_privs", has("status NoNewPrivs:\t1"), "setuid programs gain nothing", unexpected)
		add("seccomp", has("status Seccomp:\t2"), "an allow-list is loaded", unexpected)
		add("landlock", result.Isolation.LandlockABI > 0, describeLandlock(result.Isolation.LandlockABI),
			"the kernel has no usable Landlock: use Linux 5.19 or later, with landlock in its lsm= boot parameter")
		if os.Geteuid() == 0 {
			add("id-mapped mounts", has(",idmapped"), "commands run under an unprivileged uid, and files keep their owner",
				"the workspace's filesystem lacks them, so commands read only what everyone can: run cordon as its owner instead of root")
		}
	} else {
		for _, name := range []string{"namespaces", "read-only root", "no capabilities", "no_new_privs", "seccomp", "landlock"} {
			d.Layers = append(d.Layers, Layer{name, LayerUnknown, "needs a sandbox"})
		}
	}

	for _, check := range []struct {
		name   string
		limits sandbox.Limits
	}{{"memory and pids", sandbox.Limits{}}, {"cpu limit", sandbox.Limits{CPUs: 1}}} {
		host, err := s.diagnosedHost()
		if err == nil {
			err = host.CanEnforce(check.limits)
		}
		switch {
		case err != nil:
			add(check.name, false, "", err.Error())
		case d.CanRun:
			add(check.name, strings.Contains(output.String(), "/job-"), "each job has a cgroup ("+result.Isolation.Cgroup+")", "the probe was not in its cgroup")
		default:
			d.Layers = append(d.Layers, Layer{check.name, LayerUnknown, "a cgroup is available, and needs a sandbox"})
		}
	}
	return d
}

// diagnosedHost opens no host after Close, when nothing would close it.
func (s *Supervisor) diagnosedHost() (*sandbox.Host, error) {
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.requests.Done()
	return s.openHost()
}

func describeLandlock(abi int) string {
	const scopesSignals, refusesSockets = 6, 9
	text := fmt.Sprintf("ABI %d", abi)
	if abi < scopesSignals {
		text += "; jobs of one session can signal each other (ABI 6 stops that)"
	}
	if abi < refusesSockets {
		text += "; a host's Unix socket in a mounted folder is reachable (ABI 9 stops that)"
	}
	return text
}
