package output

import (
	"io"
	"io/fs"
	"os"

	"github.com/cordon/cordon/sandbox"
)

// Tee returns the writer for one of a job's streams. It writes to c, then to s unless s is nil, and last to w, so
// that the output is kept even if the caller's writer blocks or fails.
//
// If there is no spool and the caller's writer is a pipe, the result also lets the sandbox move the middle of a long
// stream into that pipe with splice(2), because c would drop those bytes anyway.
func Tee(c *Capture, s *Spool, w *DetachableWriter) io.Writer {
	if s != nil {
		return io.MultiWriter(c, s, w)
	}
	both := io.MultiWriter(c, w)
	if pipe := asPipe(w.w); pipe != nil {
		return spliceSink{Writer: both, capture: c, caller: w, pipe: pipe}
	}
	return both
}

// The sandbox finds the two methods by a type assertion, so a mismatch would only make it slower, in silence.
var _ sandbox.SpliceSink = spliceSink{}

// A spliceSink is a writer that splice(2) may bypass.
type spliceSink struct {
	io.Writer
	capture *Capture
	caller  *DetachableWriter
	pipe    *os.File
}

// Bypass returns the pipe to splice to, and how many bytes at the end of the stream must still go through Write.
// It returns nil until the capture is full, since a stream that fits must be kept whole.
func (s spliceSink) Bypass() (pipe *os.File, end int) {
	if s.caller.detached.Load() || !s.capture.isFull() {
		return nil, 0
	}
	return s.pipe, s.capture.tailSize
}

// Bypassed records that n bytes were spliced to the pipe.
func (s spliceSink) Bypassed(n int) { s.capture.skip(n) }

// asPipe returns w if it is a pipe or a FIFO, and otherwise nil.
func asPipe(w io.Writer) *os.File {
	f, ok := w.(*os.File)
	if !ok {
		return nil
	}
	// If fstat fails, the output is copied instead of spliced, which is only slower.
	info, err := f.Stat()
	if err != nil || info.Mode().Type() != fs.ModeNamedPipe {
		return nil
	}
	return f
}
