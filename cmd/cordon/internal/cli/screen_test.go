package cli

import "testing"

func TestScreenModesAreUndone(t *testing.T) {
	var m screenModes
	m.note([]byte("\x1b[?1049h\x1b[?25l text \x1b[?1000;1006h\x1b[?1000l\x1b[?7l"))
	if got, want := m.undo(), "\x1b[?1006l\x1b[?25h\x1b[?1049l\x1b[m"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzScreenModesInPieces(f *testing.F) {
	f.Add([]byte("a\x1b[?1049h\x1b\x1b[?25;1l"), uint8(4))
	f.Fuzz(func(t *testing.T, output []byte, cut uint8) {
		output = output[:min(len(output), maxSequence)]
		var whole, pieces screenModes
		whole.note(output)
		at := min(int(cut), len(output))
		pieces.note(output[:at])
		pieces.note(output[at:])
		if whole.undo() != pieces.undo() {
			t.Errorf("%q, and in pieces %q", whole.undo(), pieces.undo())
		}
	})
}
