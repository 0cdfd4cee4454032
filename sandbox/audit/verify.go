package audit

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A Summary describes a log as far as it was found sound.
type Summary struct {
	Records uint64 `json:"records"`
	// Head is the MAC of the last record.
	Head string `json:"head"`
	// TornLines lists the lines that a crash cut short.
	TornLines []int `json:"torn_lines,omitempty"`
}

// A BrokenError says where a log stops being the one that cordon wrote.
type BrokenError struct {
	Line    int
	Problem string
}

func (e *BrokenError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Problem) }

// Verify checks the whole chain of the log in dir, in constant memory. A log
// that was tampered with gives a *BrokenError.
//
// A log that lost its last records is still a sound chain. To see that, compare
// the Summary with one that was kept elsewhere.
func Verify(dir string) (Summary, error) {
	f, err := os.Open(filepath.Join(dir, FileName))
	if err != nil {
		return Summary{}, err
	}
	defer f.Close()
	size, err := settledSize(f)
	if err != nil || size == 0 {
		return Summary{}, err
	}
	key, err := readKey(dir)
	if err != nil {
		return Summary{}, err
	}
	return verify(io.LimitReader(f, size), key)
}

// settledSize returns a size at which no append was half done.
func settledSize(f *os.File) (int64, error) {
	if err := flock(f, unix.LOCK_SH); err != nil {
		return 0, err
	}
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), flock(f, unix.LOCK_UN)
}

type verifier struct {
	Summary
	key []byte
	// stray lists the lines since the last record, none of which is one; straySum is their hash.
	stray    []int
	straySum hash.Hash
}

func verify(r io.Reader, key []byte) (Summary, error) {
	v := verifier{key: key, straySum: sha256.New()}
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine+1)
	lines.Split(linesWithEnds)
	number, ended := 0, true
	for lines.Scan() {
		number++
		ended = bytes.HasSuffix(lines.Bytes(), []byte("\n"))
		if problem := v.check(number, lines.Bytes()); problem != nil {
			return v.Summary, problem
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return v.Summary, &BrokenError{number + 1, "it is longer than any record"}
	}
	// A record and its newline are written together, so a crash leaves no newline at the end.
	if len(v.stray) > 0 && ended {
		return v.Summary, &BrokenError{v.stray[0], "it is not a record"}
	}
	v.TornLines = append(v.TornLines, v.stray...)
	return v.Summary, lines.Err()
}

func linesWithEnds(data []byte, atEOF bool) (int, []byte, error) {
	if i := bytes.IndexByte(data, '\n'); i >= 0 {
		return i + 1, data[:i+1], nil
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

func (v *verifier) check(number int, raw []byte) *BrokenError {
	// Each crash in a row adds one; more than this is no accident, and must not fill memory.
	const maxStray = 1000
	line := bytes.TrimSuffix(raw, []byte("\n"))
	r, err := parse(line)
	if err != nil {
		if v.stray = append(v.stray, number); len(v.stray) > maxStray {
			return &BrokenError{v.stray[0], "it is not a record"}
		}
		v.straySum.Write(raw)
		return nil
	}

	torn := ""
	if len(v.stray) > 0 {
		torn = hex.EncodeToString(v.straySum.Sum(nil))
	}
	switch {
	case !authentic(line, r, v.key):
		return &BrokenError{number, fmt.Sprintf("record %d was edited, or written with another key", v.Records+1)}
	case torn != "" && r.Torn != torn:
		return &BrokenError{v.stray[0], "it is not a record, and no crash accounts for it"}
	case r.Seq != v.Records+1:
		return &BrokenError{number, fmt.Sprintf("record %d stands where record %d should: records were removed or reordered", r.Seq, v.Records+1)}
	case r.Prev != v.Head:
		return &BrokenError{number, fmt.Sprintf("record %d comes from another log", r.Seq)}
	case r.Torn != torn:
		return &BrokenError{number, fmt.Sprintf("the torn line before record %d was removed", r.Seq)}
	}
	v.Records, v.Head, v.TornLines = r.Seq, r.MAC, append(v.TornLines, v.stray...)
	v.stray = nil
	v.straySum.Reset()
	return nil
}
