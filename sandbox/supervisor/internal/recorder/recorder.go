// Package recorder is the supervisor's way to the audit log. It applies the log's
// settings, and makes callers' text fit to be stored.
package recorder

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/redact"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
	"github.com/cordon/cordon/vet"
)

// The sizes, in bytes, to which the texts of a record are cut.
const (
	// MaxCommand cuts only a command that is too long to run. Quoting an argument can make four bytes of one.
	MaxCommand = 4 * vet.MaxScriptBytes
	// MaxField is for the texts other than the command and its output.
	MaxField = 8 << 10
	// MaxLine is for one line of output.
	MaxLine = 400
)

// sampledLines is how many lines a record holds from each end of each stream.
const sampledLines = 20

// A Recorder writes audit records. It is safe for concurrent use.
type Recorder struct {
	log      *audit.Log
	enabled  bool
	logger   *slog.Logger
	redactor atomic.Pointer[redact.Redactor]
	// lowered knows the same values in lower case.
	lowered atomic.Pointer[redact.Redactor]
	health  health

	// mu guards the values that redactor is made from. Learn adds to learned.
	mu             sync.Mutex
	given, learned []string
}

// New returns a recorder for the configuration's log. Besides what looks like a
// secret, it redacts the given values. It opens nothing until the first record.
func New(c *policy.Config, secrets []string, logger *slog.Logger) *Recorder {
	r := &Recorder{log: audit.New(c.StateDir), enabled: c.Audit.Enabled, logger: logger, given: secrets}
	r.SetRotation(c.Audit)
	r.setRedactors(secrets)
	return r
}

func (r *Recorder) setRedactors(secrets []string) {
	lowered := make([]string, len(secrets))
	for i, secret := range secrets {
		lowered[i] = strings.ToLower(secret)
	}
	r.redactor.Store(redact.New(secrets))
	r.lowered.Store(redact.New(lowered))
}

// SetRotation applies the settings' max_size and keep.
func (r *Recorder) SetRotation(settings policy.Audit) {
	r.log.SetRotation(audit.Rotation{MaxBytes: int64(settings.MaxSize), Keep: int(settings.Keep)})
}

// AddSecrets adds to the values that New was given.
func (r *Recorder) AddSecrets(secrets []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.given = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.given, secrets))))
	r.setRedactors(slices.Concat(r.given, r.learned))
}

// Learn has one more value redacted from now on.
func (r *Recorder) Learn(secret string) {
	// maxLearned bounds the cost of redacting on a server whose secrets keep changing.
	const maxLearned = 256
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.learned, secret) {
		r.learned = append(r.learned[max(0, len(r.learned)+1-maxLearned):], secret)
		r.setRedactors(slices.Concat(r.given, r.learned))
	}
}

// Append writes a record, unless the log is turned off. Its error has the kind failure.Audit.
func (r *Recorder) Append(ctx context.Context, record audit.Record) error {
	if !r.enabled {
		return nil
	}
	return r.health.note(r.log.AppendContext(ctx, record))
}

// AppendOrLog writes the record of something that has happened whether or not it
// can be recorded, such as a refusal. A failure goes to the logger.
func (r *Recorder) AppendOrLog(ctx context.Context, record audit.Record) {
	if err := r.Append(ctx, record); err != nil {
		r.logger.Error("an audit record is lost", "event", record.Event, "status", record.Status, "error", err)
	}
}

// AppendSwitch records that logging was turned on or off. It does so even while the log is off.
func (r *Recorder) AppendSwitch(enabled bool) error {
	return r.log.Append(audit.Record{
		Event: audit.Config, User: policy.SystemUser(), Status: "success",
		Command: fmt.Sprint("audit.enabled = ", enabled),
	})
}

// Sync returns when every record that was appended is on disk.
func (r *Recorder) Sync(ctx context.Context) error { return r.health.note(r.log.SyncContext(ctx)) }

// Close flushes and closes the log.
func (r *Recorder) Close() error { return r.log.Close() }

func notWritten(err error) error {
	if err == nil {
		return nil
	}
	return failure.New(failure.Audit, "the audit record could not be written: %w", err)
}

// Redact replaces the secrets in text.
func (r *Recorder) Redact(text string) string { return r.redactor.Load().Redact(text) }

// RedactHost is for text with a host's name. The gate puts a name in lower case, and with it any secret that it holds.
func (r *Recorder) RedactHost(text string) string { return r.lowered.Load().Redact(r.Redact(text)) }

// Text returns a caller's text as a record may hold it: redacted, at most about size
// bytes long, and valid UTF-8. It redacts first, since half a secret would not be recognised.
func (r *Recorder) Text(text string, size int) string {
	return output.EscapeInvalidUTF8(output.Truncate(r.Redact(text), size))
}

// Sample returns the first and the last lines of a stream, as a record may hold them.
func (r *Recorder) Sample(text string) []string {
	if text == "" {
		return nil
	}
	lines := strings.Split(strings.TrimSuffix(r.Redact(text), "\n"), "\n")
	if len(lines) > 2*sampledLines {
		lines = slices.Replace(lines, sampledLines, len(lines)-sampledLines, "[cordon: lines left out]")
	}
	for i, line := range lines {
		lines[i] = output.EscapeInvalidUTF8(output.Truncate(line, MaxLine))
	}
	return lines
}

// NewID returns a random id for a request, an approval or a record.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }
