package supervisor

import (
	"fmt"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/sandbox/internal/store"
)

// A Registry is the operator's side of the state folder: tokens, approvals, staged changes and
// the log that records what is done with them. Servers that are running see its
// changes at once. It is safe for concurrent use.
type Registry struct {
	config    *policy.Config
	log       *audit.Log
	redactor  *audit.Redactor
	tokens    store.Store[Token]
	approvals store.Store[approvalRecord]
	changes   stage.Store
	// wanted has a record for each staged set that a process is waiting to take from a session.
	wanted store.Store[bool]
}

// OpenRegistry returns the registry in the configuration's state folder.
func OpenRegistry(c *policy.Config) *Registry {
	log := audit.New(c.StateDir)
	log.SetRotation(audit.Rotation{MaxBytes: int64(c.Audit.MaxSize), Keep: int(c.Audit.Keep)})
	return &Registry{
		config: c, log: log, redactor: audit.NewRedactor(nil),
		tokens:    store.Store[Token]{StateDir: c.StateDir, Name: "tokens"},
		approvals: store.Store[approvalRecord]{StateDir: c.StateDir, Name: "approvals"},
		changes:   stage.Store{StateDir: c.StateDir},
		wanted:    store.Store[bool]{StateDir: c.StateDir, Name: "wanted"},
	}
}

// Close flushes the log.
func (g *Registry) Close() error { return g.log.Close() }

func (g *Registry) append(record audit.Record) error {
	if !g.config.Audit.Enabled {
		return nil
	}
	if err := g.log.Append(record); err != nil {
		return &Error{CodeExecution, fmt.Sprintf("the audit record could not be written: %v", err)}
	}
	return nil
}

// NoteAuditSwitch records that logging was turned on or off, whichever it is now.
func (g *Registry) NoteAuditSwitch(enabled bool) error {
	return g.log.Append(audit.Record{Event: audit.Config, User: policy.SystemUser(), Command: fmt.Sprint("audit.enabled = ", enabled), Status: string(StatusSuccess)})
}
