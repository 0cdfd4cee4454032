package audit

import "github.com/cordon/cordon/sandbox/internal/redact"

// A Redactor takes secrets out of text. Any number of goroutines may use one.
//
// Deprecated: Redactor was exported by accident, and is not part of the stable API.
type Redactor struct{ redactor redact.Redactor }

// NewRedactor returns a Redactor that knows the exact values of secrets, besides the usual shapes.
//
// Deprecated: NewRedactor was exported by accident, and is not part of the stable API.
func NewRedactor(secrets []string) *Redactor { return &Redactor{*redact.New(secrets)} }

// Redact replaces each secret in text with "[redacted]".
func (r *Redactor) Redact(text string) string { return r.redactor.Redact(text) }
