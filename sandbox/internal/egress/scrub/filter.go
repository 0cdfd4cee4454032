package scrub

import (
	"encoding/binary"
	"iter"
)

// MinLength is the length of the shortest value that can be looked for. A shorter one occurs in innocent data too.
const MinLength = 6

const (
	// gramLength is the size of the pieces that a filter compares. Every pattern is longer.
	gramLength = 4
	hashBits   = 16
)

// A filter rules out most of a large body without reading most of it. Searching it once for each pattern would cost
// more than decrypting it.
//
// Every pattern has at least stride pieces of gramLength bytes, which start at consecutive bytes. So wherever a pattern
// lies, one of its pieces starts at a multiple of stride, and only those places need a look.
type filter struct {
	stride, longest int
	// grams has a bit for the hash of each piece of each pattern.
	grams [1 << hashBits / 64]uint64
}

// newFilter takes patterns with the longest first.
func newFilter(patterns []pattern) *filter {
	if len(patterns) == 0 {
		return &filter{}
	}
	f := &filter{stride: len(patterns[len(patterns)-1].text) - gramLength + 1, longest: len(patterns[0].text)}
	for _, p := range patterns {
		for i := range f.stride {
			h := hash(p.text[i:])
			f.grams[h/64] |= 1 << (h % 64)
		}
	}
	return f
}

// hash is Fibonacci hashing of the first gramLength bytes.
func hash(data []byte) uint32 {
	return binary.LittleEndian.Uint32(data) * 0x9e3779b1 >> (32 - hashBits)
}

// candidates yields ranges of data. Each pattern in data lies wholly in one of them.
func (f *filter) candidates(data []byte) iter.Seq2[int, int] {
	return func(yield func(from, to int) bool) {
		for i := 0; f.stride > 0 && i+gramLength <= len(data); i += f.stride {
			h := hash(data[i:])
			if f.grams[h/64]&(1<<(h%64)) != 0 && !yield(max(0, i-f.stride+1), min(len(data), i+f.longest)) {
				return
			}
		}
	}
}
