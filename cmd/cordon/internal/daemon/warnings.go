package daemon

import (
	"slices"
	"sync"
)

// maxWarnings is how many of the latest warnings are kept.
const maxWarnings = 16

// Warnings keeps the log lines of a process that has no standard error, until there is a client to show them to.
// Its zero value is empty. It is safe for concurrent use.
type Warnings struct {
	mu    sync.Mutex
	lines []string
}

// Add keeps a line, unless the same one is waiting.
func (w *Warnings) Add(line string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.lines, line) {
		w.lines = append(w.lines[max(0, len(w.lines)+1-maxWarnings):], line)
	}
}

// Take returns the lines, and forgets them.
func (w *Warnings) Take() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	lines := w.lines
	w.lines = nil
	return lines
}
