package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
)

const value, placeholder = `tok/en+"<4f9c1e7b2d8a6035c7e1b9d4`, "cordon_abcdefghijklmnopqrstuvwxyz"

func testSet() *Set { return NewSet([]Secret{{"TOKEN", value, placeholder}}) }

func ignore(string) {}

func TestEachFormIsReplaced(t *testing.T) {
	inJSON, _ := json.Marshal(value) // A string can always be encoded.
	forms := []string{value, url.QueryEscape(value), string(inJSON)}
	for _, user := range []string{"", "a", "ab"} {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(user+value+"!")))
	}
	for _, form := range forms {
		text, found := "before "+form+" after", ""
		got := testSet().String(text, func(name string) { found = name })
		if found != "TOKEN" || len(got) != len(text) || strings.Contains(got, form[len(form)/2:][:8]) {
			t.Errorf("%q became %q", text, got)
		}
	}
	if got := testSet().String(value+value, ignore); got != placeholder+placeholder {
		t.Errorf("got %q", got)
	}
}

// pieces returns data in pieces of random sizes.
func pieces(data []byte, random *rand.Rand) io.Reader {
	var readers []io.Reader
	for len(data) > 0 {
		n := 1 + random.IntN(min(len(data), 50))
		readers, data = append(readers, bytes.NewReader(data[:n])), data[n:]
	}
	return io.MultiReader(readers...)
}

// FuzzReader compares a stream, however it is split, with a plain replacement in the whole text.
func FuzzReader(f *testing.F) {
	for seed := range uint64(200) {
		f.Add(strings.Repeat("t", int(seed%70)), value[:seed%uint64(len(value))], seed)
	}
	set := testSet()
	f.Fuzz(func(t *testing.T, before, after string, seed uint64) {
		text := before + value + after + value + after
		want := []byte(text)
		for _, p := range set.patterns {
			want = bytes.ReplaceAll(want, p.text, p.replacement)
		}
		random := rand.New(rand.NewPCG(seed, 0))
		reader := set.Reader(pieces([]byte(text), random), ignore)
		if seed%5 == 0 {
			reader = iotest.OneByteReader(reader)
		}
		got, err := io.ReadAll(reader)
		if err != nil || len(got) != len(want) {
			t.Fatalf("%q became %q: %v", text, got, err)
		}
		// Only the first bytes of a pattern may get through, and so they may differ.
		run := 0
		for i := range got {
			if run++; got[i] == want[i] {
				run = 0
			}
			if run >= minHeld || run > 0 && got[i] != text[i] {
				t.Fatalf("%q became %q, want %q", text, got, want)
			}
		}
	})
}

func TestOnlyALikelyStartIsHeldBack(t *testing.T) {
	stream := testSet().NewStream(ignore)
	for _, step := range [][2]string{{"data: t", "data: t"}, {"o", "o"}, {"p\n\n", "p\n\n"}, {"a tok/e", "a "}, {"!", "tok/e!"}} {
		if got := string(stream.Next([]byte(step[0]))); got != step[1] {
			t.Errorf("after %q came %q", step[0], got)
		}
	}
	cutShort := io.MultiReader(strings.NewReader("a "+value[:20]), iotest.ErrReader(io.ErrUnexpectedEOF))
	got, err := io.ReadAll(testSet().Reader(cutShort, ignore))
	if string(got) != "a " || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a body that is cut short gave %q, %v", got, err)
	}
}

func BenchmarkStream(b *testing.B) {
	data := make([]byte, 16<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	stream := testSet().NewStream(ignore)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		stream.Next(data)
	}
}
