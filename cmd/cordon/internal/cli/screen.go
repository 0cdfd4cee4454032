package cli

import (
	"bytes"
	"slices"
	"strings"
	"sync"
)

// screenModes follows the DEC private modes that a program's output sets.
type screenModes struct {
	mu sync.Mutex
	// partial is the start of a sequence that the last write cut off.
	partial []byte
	changed []string
}

const (
	modeOpener = "\x1b[?"
	// cursorVisible is the one mode of these that is set on an untouched terminal.
	cursorVisible = "25"
	// troubleModes are those that leave a shell unusable: cursor keys, the alternate screen,
	// the mouse, focus events and pasting.
	troubleModes = "1 25 47 1000 1002 1003 1004 1006 1047 1049 2004"
	maxSequence  = 64
)

func (m *screenModes) note(output []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.partial != nil {
		output, m.partial = append(m.partial, output...), nil
	}
	for {
		start := bytes.IndexByte(output, modeOpener[0])
		if start < 0 {
			return
		}
		sequence := output[start:]
		numbers, isMode := bytes.CutPrefix(sequence, []byte(modeOpener))
		rest := bytes.TrimLeft(numbers, "0123456789;")
		switch {
		case isMode && len(rest) == 0 && len(sequence) < maxSequence || bytes.HasPrefix([]byte(modeOpener), sequence):
			m.partial = bytes.Clone(sequence)
			return
		case isMode && len(rest) > 0 && (rest[0] == 'h' || rest[0] == 'l'):
			for mode := range strings.SplitSeq(string(numbers[:len(numbers)-len(rest)]), ";") {
				m.set(mode, rest[0] == 'h')
			}
		}
		output = sequence[1:]
	}
}

func (m *screenModes) set(mode string, on bool) {
	m.changed = slices.DeleteFunc(m.changed, func(other string) bool { return other == mode })
	if on != (mode == cursorVisible) && slices.Contains(strings.Fields(troubleModes), mode) {
		m.changed = append(m.changed, mode)
	}
}

// isAlternate reports whether the program has switched to the alternate screen, as an editor does.
func (m *screenModes) isAlternate() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Contains(m.changed, "47") || slices.Contains(m.changed, "1047") || slices.Contains(m.changed, "1049")
}

// undo returns the output that puts the modes back, and the colours with them.
func (m *screenModes) undo() (output string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, mode := range slices.Backward(m.changed) {
		if mode == cursorVisible {
			output += modeOpener + mode + "h"
		} else {
			output += modeOpener + mode + "l"
		}
	}
	if output != "" {
		output += "\x1b[m"
	}
	return output
}
