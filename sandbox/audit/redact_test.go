package audit

import "testing"

func TestDeprecatedRedactorStillRedacts(t *testing.T) {
	const text = "a known-value, TOKEN=abc"
	if got := NewRedactor([]string{"known-value"}).Redact(text); got != "a [redacted], TOKEN=[redacted]" {
		t.Error(got)
	}
	if got := new(Redactor).Redact(text); got != "a known-value, TOKEN=[redacted]" {
		t.Error(got)
	}
}
