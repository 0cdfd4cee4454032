package output

import (
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// write fails the test unless w accepts all of text.
func write(t *testing.T, w io.Writer, text string) {
	t.Helper()
	if n, err := w.Write([]byte(text)); n != len(text) || err != nil {
		t.Fatalf("wrote %d of %d bytes: %v", n, len(text), err)
	}
}

func TestCaptureKeepsHeadAndTail(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	alphabet := []rune("ab\né漢🙂")
	for range 2000 {
		var stream string
		for range random.IntN(200) {
			stream += string(alphabet[random.IntN(len(alphabet))])
		}
		size := random.IntN(120)
		c := NewCapture(size)
		for rest := stream; rest != ""; {
			n := 1 + random.IntN(len(rest))
			write(t, c, rest[:n])
			rest = rest[n:]
			if held := len(c.head) + len(c.tail); held > 2*size {
				t.Fatalf("a capture of %d holds %d bytes", size, held)
			}
		}

		text, total, cut := c.Text()
		if total != int64(len(stream)) || cut != (len(stream) > size) || !cut && text != stream {
			t.Fatalf("size %d: %q came out as %q", size, stream, text)
		}
		if !cut {
			continue
		}
		head, rest, _ := strings.Cut(text, "\n[cordon: ")
		missing, tail, _ := strings.Cut(rest, " bytes left out]\n")
		kept := len(head) + len(tail)
		if !utf8.ValidString(text) || !strings.HasPrefix(stream, head) || !strings.HasSuffix(stream, tail) ||
			missing != strconv.Itoa(len(stream)-kept) || kept < size-2*(utf8.UTFMax-1) {
			t.Fatalf("size %d: %q came out as %q", size, stream, text)
		}
	}
}
