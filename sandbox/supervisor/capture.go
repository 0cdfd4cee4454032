package supervisor

import (
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"unicode/utf8"
)

// A capture keeps the head and the tail of a stream of any length.
type capture struct {
	headSize, tailSize int

	// mu is needed because the relay of an interrupted job may outlive it.
	mu   sync.Mutex
	head []byte
	// tail grows to twice tailSize, and is then cut back; that keeps the copying linear.
	tail  []byte
	total int64
}

func newCapture(size int) *capture { return &capture{headSize: size - size/2, tailSize: size / 2} }

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total += int64(len(p))
	n := min(len(p), c.headSize-len(c.head))
	c.head = append(c.head, p[:n]...)

	rest := lastBytes(p[n:], c.tailSize)
	if len(c.tail)+len(rest) > 2*c.tailSize {
		c.tail = append(c.tail[:0], lastBytes(c.tail, c.tailSize-len(rest))...)
	}
	c.tail = append(c.tail, rest...)
	return len(p), nil
}

// A tap is a capture on the way to a caller's pipe.
type tap struct {
	*capture
	pipe *os.File
}

func (t tap) Write(p []byte) (int, error) {
	_, _ = t.capture.Write(p) // it cannot fail
	return t.pipe.Write(p)
}

func (t tap) Bypass() (*os.File, int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// With the tail full, the stream is known to be one that is cut.
	if len(t.head) < t.headSize || t.total < int64(t.headSize+t.tailSize) {
		return nil, 0
	}
	return t.pipe, t.tailSize
}

func (t tap) Bypassed(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.total, t.tail = t.total+int64(n), t.tail[:0]
}

func asPipe(w io.Writer) *os.File {
	if f, ok := w.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().Type() == fs.ModeNamedPipe {
			return f
		}
	}
	return nil
}

func lastBytes(b []byte, n int) []byte { return b[max(len(b)-n, 0):] }

// text returns the stream, with a note in place of its middle if it was cut.
func (c *capture) text() (text string, total int64, cut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	head, tail := c.head, lastBytes(c.tail, c.tailSize)
	if c.total == int64(len(head)+len(tail)) {
		return string(head) + string(tail), c.total, false
	}
	// Half a character at either edge would make a text look binary.
	head = withoutHalfRune(head)
	for i := 1; i < utf8.UTFMax && len(tail) > 0 && !utf8.RuneStart(tail[0]); i++ {
		tail = tail[1:]
	}
	return fmt.Sprintf("%s\n[cordon: %d bytes left out]\n%s", head, c.total-int64(len(head)+len(tail)), tail), c.total, true
}

func withoutHalfRune(text []byte) []byte {
	for i := len(text) - 1; i >= max(len(text)-utf8.UTFMax, 0); i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRune(text[i:]) {
				return text[:i]
			}
			break
		}
	}
	return text
}

// collectOutput puts into the result the streams that had no writer.
func (r *run) collectOutput() {
	result := &r.result
	collect := func(c *capture, streamed bool) (text, encoded string, total int64) {
		text, total, cut := c.text()
		if streamed {
			return "", "", total
		}
		result.Truncated = result.Truncated || cut
		if !utf8.ValidString(text) {
			encoded = base64.StdEncoding.EncodeToString([]byte(text))
		}
		return text, encoded, total
	}
	result.Stdout, result.StdoutBase64, result.StdoutBytes = collect(r.stdout, r.request.Stdout != nil)
	result.Stderr, result.StderrBase64, result.StderrBytes = collect(r.stderr, r.request.Stderr != nil)
	if !result.Truncated {
		result.StdoutBytes, result.StderrBytes = 0, 0
	}
}
