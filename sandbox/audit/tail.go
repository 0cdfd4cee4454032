package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"time"
)

// A tail is the end of the live file, which the next record has to follow on from.
type tail struct {
	size  int64
	seq   uint64
	mac   string
	event Event
	// torn holds what a crash left after the last record.
	torn []byte
	// lacksNewline says that the file's last line is unfinished.
	lacksNewline bool
}

// readTail finds the last whole record in the first size bytes of f. It reads ever larger windows from the end.
func readTail(f *os.File, size int64) (tail, error) {
	for window := int64(8 << 10); window <= 4*maxLine; window *= 4 {
		from := max(size-window, 0)
		data := make([]byte, size-from)
		if _, err := f.ReadAt(data, from); err != nil {
			return tail{}, err
		}
		end := tail{size: size, lacksNewline: size > 0 && data[len(data)-1] != '\n'}
		for stop := len(data); stop > 0; {
			line := bytes.TrimSuffix(data[:stop], []byte("\n"))
			start := bytes.LastIndexByte(line, '\n') + 1
			if start == 0 && from > 0 {
				break // the line may begin before the window
			}
			if r, err := parse(line[start:]); err == nil {
				end.seq, end.mac, end.event, end.torn = r.Seq, r.MAC, r.Event, data[stop:]
				return end, nil
			}
			stop = start
		}
		if from == 0 {
			end.torn = data
			return end, nil
		}
	}
	return tail{}, fmt.Errorf("%s does not end in a record; %s", f.Name(), startAfresh)
}

// extend returns the bytes that add r to the chain, and the tail once they are written.
func (end tail) extend(r Record, key []byte) ([]byte, tail, error) {
	r.Version, r.Seq, r.Timestamp, r.Prev, r.Torn = Version, end.seq+1, time.Now().UTC(), end.mac, ""
	var text []byte
	if end.lacksNewline {
		text = []byte("\n")
	}
	if len(end.torn) > 0 {
		sum := sha256.Sum256(append(end.torn, text...))
		r.Torn = hex.EncodeToString(sum[:])
	}
	line, mac, err := seal(r, key)
	if err != nil {
		return nil, tail{}, err
	}
	if len(line) > maxLine {
		return nil, tail{}, fmt.Errorf("a record of %d bytes is too large for the log", len(line))
	}
	text = append(append(text, line...), '\n')
	return text, tail{size: end.size + int64(len(text)), seq: r.Seq, mac: mac, event: r.Event}, nil
}
