package supervisor

import (
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/pipeline"
)

// A Registry is the operator's side of the state directory: tokens, approvals, staged
// changes, and the log that records what is done with them. Servers that are running see
// its changes at once. It waits 5 seconds at most for each lock. It is safe for concurrent use.
type Registry struct{ stores *pipeline.Stores }

// OpenRegistry is OpenRegistryWithOptions with the default options.
func OpenRegistry(c *policy.Config) *Registry { return OpenRegistryWithOptions(c, Options{}) }

// OpenRegistryWithOptions returns the registry in the configuration's state directory.
func OpenRegistryWithOptions(c *policy.Config, opts Options) *Registry {
	return &Registry{opts.openStores(c, nil)}
}

// Close flushes the log.
func (g *Registry) Close() error { return g.stores.Recorder.Close() }

// NoteAuditSwitch records that logging was turned on or off, whichever it is now.
//
// Deprecated: NoteAuditSwitch is exported for cordon's own use, and is not part of the stable API.
func (g *Registry) NoteAuditSwitch(enabled bool) error {
	return g.stores.Recorder.AppendSwitch(enabled)
}
