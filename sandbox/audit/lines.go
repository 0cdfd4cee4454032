package audit

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
)

// scanLines splits r into lines that keep their newlines.
func scanLines(r io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), maxLine+1)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if i := bytes.IndexByte(data, '\n'); i >= 0 {
			return i + 1, data[:i+1], nil
		}
		if atEOF && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	return lines
}

func withoutNewline(line []byte) []byte { return bytes.TrimSuffix(line, []byte("\n")) }

var errNoRecord = errors.New("no record")

// firstRecord returns the first record in size bytes of f, and its line.
func firstRecord(f *os.File, size int64) (Record, []byte, error) {
	lines := scanLines(io.NewSectionReader(f, 0, size))
	for lines.Scan() {
		line := withoutNewline(lines.Bytes())
		if r, err := parse(line); err == nil {
			return r, line, nil
		}
	}
	if err := lines.Err(); err != nil {
		return Record{}, nil, fmt.Errorf("%s: %w", f.Name(), err)
	}
	return Record{}, nil, fmt.Errorf("%s has %w", f.Name(), errNoRecord)
}

// linesBackward passes the lines in size bytes of f to visit, last first, until visit returns false.
func linesBackward(f *os.File, size int64, visit func(offset int64, line []byte) bool) error {
	buffer := make([]byte, 64<<10)
	for end := size; end > 0; {
		from := max(end-int64(len(buffer)), 0)
		data := buffer[:end-from]
		if _, err := f.ReadAt(data, from); err != nil {
			return fmt.Errorf("%s: %w", f.Name(), err)
		}
		for len(data) > 0 {
			line := withoutNewline(data)
			start := bytes.LastIndexByte(line, '\n') + 1
			if start == 0 && from > 0 {
				break // the line may begin before the buffer
			}
			if !visit(from+int64(start), line[start:]) {
				return nil
			}
			data = data[:start]
		}
		if len(data) == len(buffer) {
			if len(buffer) > maxLine+1 {
				return fmt.Errorf("%s: %w", f.Name(), bufio.ErrTooLong)
			}
			buffer = make([]byte, 2*len(buffer))
		}
		end = from + int64(len(data))
	}
	return nil
}
