package failure

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestFromKeepsTheKindAndTheWholeMessage(t *testing.T) {
	wrapped := fmt.Errorf("outer: %w", New(Unauthenticated, "inner: %w", io.EOF))
	got := From(wrapped, Sandbox)
	if got.Kind != Unauthenticated || got.Code != CodeToken || got.Error() != "outer: inner: EOF" {
		t.Errorf("got %s %d %q", got.Kind, got.Code, got)
	}
	if !errors.Is(got, io.EOF) || !Is(wrapped, Unauthenticated) || Is(wrapped, Sandbox) {
		t.Error("the chain of errors is broken")
	}
	if plain := From(io.EOF, Sandbox); plain.Kind != Sandbox || plain.Code != CodeExecution {
		t.Errorf("a plain error became %s %d", plain.Kind, plain.Code)
	}
}
