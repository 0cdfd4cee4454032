// Package output holds what a job writes to its standard output and standard error.
//
// A stream can go to three places, and [Tee] connects them: a [Capture] keeps its start and its end for the result
// and the audit log, a [Spool] keeps it for reading by offset, and a [DetachableWriter] passes it to the caller while
// the call lasts. All three are safe for concurrent use, and none calls another while it holds its own lock.
package output

import (
	"fmt"
	"sync"
)

// A Capture keeps the head and the tail of a stream of any length, in bounded memory.
type Capture struct {
	headSize, tailSize int

	// mu guards the fields below. The goroutine that copies an interrupted job's output may still be writing when
	// the result is read.
	mu   sync.Mutex
	head []byte
	// tail grows to twice tailSize before it is cut back, which keeps the cost of copying linear in the stream.
	tail  []byte
	total int64
}

// NewCapture returns a Capture that keeps size bytes: half from the start of the stream and half from its end.
func NewCapture(size int) *Capture {
	return &Capture{headSize: size - size/2, tailSize: size / 2}
}

// Write adds p to the stream. It never fails.
func (c *Capture) Write(p []byte) (int, error) {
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

// Text returns the stream so far and its full length. If the stream was too long to keep, cut is true and a line that
// counts the missing bytes stands in place of the middle.
func (c *Capture) Text() (text string, total int64, cut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	head, tail := c.head, lastBytes(c.tail, c.tailSize)
	if c.total == int64(len(head)+len(tail)) {
		return string(head) + string(tail), c.total, false
	}
	// Part of a UTF-8 sequence on either side of the gap would make valid text look like binary data.
	head, tail = TrimPartialRune(head), trimContinuationBytes(tail)
	missing := c.total - int64(len(head)+len(tail))
	return fmt.Sprintf("%s\n[cordon: %d bytes left out]\n%s", head, missing, tail), c.total, true
}

// isFull reports whether the head and the tail are both complete, so that any further output makes a gap.
func (c *Capture) isFull() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total >= int64(c.headSize+c.tailSize)
}

// skip counts n bytes of the stream that Write did not see. It drops the tail, which is no longer the stream's end.
func (c *Capture) skip(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total += int64(n)
	c.tail = c.tail[:0]
}

func lastBytes(b []byte, n int) []byte { return b[max(len(b)-n, 0):] }
