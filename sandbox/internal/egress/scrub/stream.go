package scrub

import (
	"errors"
	"io"
	"slices"
)

// minHeld is the shortest start of a pattern that a stream holds back. Any message may end in one or two bytes that
// start a pattern, and holding those back would stall a client that must answer the message before it gets more.
const minHeld = 4

// A Stream replaces secrets in data that comes in pieces.
type Stream struct {
	set   *Set
	found func(name string)
	// end is the end of the data so far that may be the start of a pattern. Its first released bytes have been returned.
	end      []byte
	released int
}

// NewStream returns a stream that calls found with the name of each secret, before it returns the replacement.
func (s *Set) NewStream(found func(name string)) *Stream { return &Stream{set: s, found: found} }

// Next takes the next piece, which it may overwrite, and returns the bytes that are now known to be safe.
func (s *Stream) Next(piece []byte) []byte {
	if len(s.end) > 0 {
		piece = slices.Concat(s.end, piece)
	}
	s.set.replace(piece, s.found)
	open := len(piece) - s.set.unfinished(piece)
	from, to := s.released, len(piece)
	if to-open >= minHeld {
		to = max(from, open)
	}
	s.end, s.released = append(s.end[:0], piece[open:]...), to-open
	return piece[from:to]
}

// End returns the bytes that were held back, and makes the stream ready for other data.
func (s *Stream) End() []byte {
	held := s.end[s.released:]
	s.end, s.released = nil, 0
	return held
}

// Reader returns what r gives, with the secrets replaced. If r fails, the bytes that were held back are dropped.
func (s *Set) Reader(r io.Reader, found func(name string)) io.Reader {
	return &reader{from: r, stream: s.NewStream(found)}
}

type reader struct {
	from   io.Reader
	stream *Stream
	// ready is yet to be returned, and err comes after it.
	ready []byte
	err   error
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.from.Read(p)
		// Where Next returns a part of p, that fits, and so r.ready never keeps hold of p.
		r.ready = r.stream.Next(p[:n])
		if errors.Is(r.err, io.EOF) {
			r.ready = append(slices.Clip(r.ready), r.stream.End()...)
		}
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	if len(r.ready) > 0 {
		return n, nil
	}
	return n, r.err
}
