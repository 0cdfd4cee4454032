package output

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
)

func TestDetachedWriterIsLeftAlone(t *testing.T) {
	var caller strings.Builder
	w := NewDetachableWriter(&caller)
	write(t, w, "before")
	w.Detach()
	w.Detach()
	write(t, w, "after")
	if caller.String() != "before" {
		t.Errorf("the caller got %q", caller.String())
	}
}

func TestDetachableWriterWithoutAWriterDiscards(t *testing.T) {
	w := NewDetachableWriter(nil)
	write(t, w, "before")
	w.Detach()
	write(t, w, "after")
}

// The sandbox turns this error into the SIGPIPE that the job would get outside.
func TestDetachableWriterPassesOnAnError(t *testing.T) {
	reader, writer := io.Pipe()
	reader.Close()
	if _, err := NewDetachableWriter(writer).Write([]byte("text")); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

// stalledWrite starts a write that blocks until the returned reader is read or closed. It must run within
// synctest.Test.
func stalledWrite() (*DetachableWriter, *io.PipeReader, <-chan error) {
	reader, writer := io.Pipe()
	w, result := NewDetachableWriter(writer), make(chan error, 1)
	go func() {
		_, err := w.Write([]byte("stalled"))
		result <- err
	}()
	synctest.Wait()
	return w, reader, result
}

func TestDetachWaitsForAWriteInProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, reader, _ := stalledWrite()
		detached := make(chan struct{}, 1)
		go func() {
			w.Detach()
			detached <- struct{}{}
		}()
		synctest.Wait()
		if len(detached) > 0 {
			t.Error("Detach returned while the caller's writer was in use")
		}
		reader.Close()
		synctest.Wait()
		if len(detached) == 0 {
			t.Error("Detach did not return when the write ended")
		}
	})
}

// If Detach or the second write blocked, synctest would report a deadlock.
func TestDetachGivesUpOnAStalledWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, reader, result := stalledWrite()
		w.Detach()
		write(t, w, "later")
		reader.Close()
		if err := <-result; err != nil {
			t.Errorf("the job would get an error from a caller that has gone: %v", err)
		}
	})
}
