package audit

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"hash"

	fastjson "github.com/segmentio/encoding/json"
)

// A link holds the fields of a Record that make the chain.
type link struct {
	Seq   uint64 `json:"seq"`
	Event Event  `json:"event"`
	Torn  string `json:"torn"`
	Prev  string `json:"prev"`
	MAC   string `json:"mac"`
}

// A linkReader checks the MACs of lines, and reads their links. It keeps its state between lines, because setting
// up an HMAC costs as much as computing one.
type linkReader struct {
	mac hash.Hash
	sum [sha256.Size]byte
	// end is where the expected end of a line is put together.
	end [macSize]byte
	// last is the decoder's target, which would otherwise be allocated for each line.
	last link
}

func newLinkReader(key []byte) *linkReader { return &linkReader{mac: hmac.New(sha256.New, key)} }

// authentic reports whether a line, without its newline, was written with the key.
func (l *linkReader) authentic(line []byte) bool {
	signed := len(line) - macSize
	if signed < 0 {
		return false
	}
	l.mac.Reset()
	l.mac.Write(line[:signed])
	end := hex.AppendEncode(append(l.end[:0], macOpen...), l.mac.Sum(l.sum[:0]))
	return hmac.Equal(append(end, macClose...), line[signed:])
}

// read returns the link of a line, without its newline. A record that is not authentic has an empty link, and a
// line that is no record at all gives an error. The link's strings share the line's memory, so clone one to keep it.
//
// Decoding whole records with encoding/json takes nine tenths of a verification. The faster decoder uses package
// unsafe, so it sees only lines that cordon wrote.
func (l *linkReader) read(line []byte) (_ link, authentic bool, _ error) {
	if !l.authentic(line) {
		_, err := parse(line)
		return link{}, false, err
	}
	l.last = link{}
	_, err := fastjson.Parse(line, &l.last, fastjson.DontMatchCaseInsensitiveStructFields|fastjson.DontCopyString)
	return l.last, true, err
}
