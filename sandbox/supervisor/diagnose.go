package supervisor

import (
	"context"

	"github.com/cordon/cordon/sandbox/supervisor/internal/doctor"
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
	// Detail says what was seen. For a missing layer, it says how to enable it.
	Detail string `json:"detail"`
}

// A Diagnosis lists the protections, and says whether commands can run under the policy.
type Diagnosis struct {
	CanRun bool    `json:"can_run"`
	Layers []Layer `json:"layers"`
}

// Diagnose runs a probe down the path that every command takes, and reports what held.
func (s *Supervisor) Diagnose(ctx context.Context) Diagnosis {
	canRun, layers := s.pipeline.Diagnose(ctx)
	return Diagnosis{canRun, convert(layers, func(l doctor.Layer) Layer { return Layer(l) })}
}
