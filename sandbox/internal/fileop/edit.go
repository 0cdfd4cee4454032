package fileop

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/rootfs"
)

// maxEdited bounds a file before and after an edit, which holds it in memory.
const maxEdited = 8 << 20

// edit replaces text in a file, and writes the file as write does.
func (r *Response) edit(request Request) error {
	f, err := openLocked(request.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	content, err := readAtMost(f, maxEdited)
	switch {
	case err != nil:
		return err
	case string(content) == rootfs.StandInText:
		return errMasked
	}
	if kind := binaryKind(content); kind != "" {
		return notText(kind)
	}
	content, r.Replaced, err = replace(content, request.Old, request.Content, request.All)
	if err != nil {
		return err
	}
	return write(Request{Path: request.Path, Content: content, Overwrite: true})
}

// openLocked opens a file and takes its flock, so that of two edits at once neither undoes the other. The call's
// timeout ends the wait.
func openLocked(path string) (*os.File, error) {
	for {
		f, err := openRegular(path)
		if err != nil {
			return nil, err
		}
		err = unix.Flock(int(f.Fd()), unix.LOCK_EX)
		opened, openedErr := f.Stat()
		current, currentErr := os.Stat(path)
		err = errors.Join(err, openedErr, currentErr)
		if err == nil && os.SameFile(opened, current) {
			return f, nil
		}
		// Without an error, the edit that held the lock has put a new file in this one's place.
		f.Close()
		if err != nil {
			return nil, err
		}
	}
}

var (
	lf   = []byte("\n")
	crlf = []byte("\r\n")
)

// replace returns content with its one occurrence of oldText replaced, or with all of them, and how many there were.
//
// A read shows lines without their CR. So a newline in oldText matches CRLF too, and newText gets the line ending of
// the line that it goes into. If either text has a CR, both are taken exactly.
func replace(content, oldText, newText []byte, all bool) ([]byte, int, error) {
	switch {
	case len(oldText) == 0:
		return nil, 0, errors.New("old_text is empty; write_file creates or replaces a whole file")
	case bytes.Equal(oldText, newText):
		return nil, 0, errors.New("old_text and new_text are the same")
	}
	isExact := bytes.Contains(oldText, crlf[:1]) || bytes.Contains(newText, crlf[:1])
	// text is what is searched. content[i] and text[j] are the same place throughout.
	text, newWithCRLF := content, newText
	if !isExact {
		text, newWithCRLF = bytes.ReplaceAll(content, crlf, lf), bytes.ReplaceAll(newText, lf, crlf)
	}
	first := bytes.Index(text, oldText)
	if first < 0 {
		return nil, 0, errors.New("old_text does not occur in it; it must match exactly, without line numbers")
	}
	// An occurrence that overlaps the first is a second one too.
	if !all && bytes.Contains(text[first+1:], oldText) {
		return nil, 0, fmt.Errorf("old_text occurs %d times, first in line %d; give more of the text around it, "+
			"or set replace_all", max(2, bytes.Count(text, oldText)), 1+bytes.Count(text[:first], lf))
	}

	var i, j, count int
	advance := func(n int) []byte {
		start := i
		for end := j + n; j < end; i, j = i+1, j+1 {
			if !isExact && bytes.HasPrefix(content[i:], crlf) {
				i++
			}
		}
		return content[start:i]
	}
	// lineEnd is the newline that ends the current line. The last line, if it has none, goes by the one before it.
	lineEnd, lastEnd := -1, bytes.LastIndexByte(content, '\n')
	var edited []byte
	for next := first; next >= 0; next = bytes.Index(text[j:], oldText) {
		edited = append(edited, advance(next)...)
		if lineEnd < i && i <= lastEnd {
			lineEnd = i + bytes.IndexByte(content[i:], '\n')
		} else if lineEnd < i {
			lineEnd = lastEnd
		}
		if lineEnd > 0 && content[lineEnd-1] == '\r' {
			edited = append(edited, newWithCRLF...)
		} else {
			edited = append(edited, newText...)
		}
		advance(len(oldText))
		count++
		if len(edited) > maxEdited {
			break
		}
	}
	if len(edited)+len(content[i:]) > maxEdited {
		return nil, 0, fmt.Errorf("it would be larger than the limit of %d KiB", maxEdited>>10)
	}
	return slices.Concat(edited, content[i:]), count, nil
}
