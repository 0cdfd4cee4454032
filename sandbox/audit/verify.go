package audit

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"
)

// A Summary describes a log as far as it was found sound.
type Summary struct {
	Records uint64 `json:"records"`
	Files   int    `json:"files"`
	// Pruned counts the earlier records whose removal the chain itself records.
	Pruned uint64 `json:"pruned,omitempty"`
	// Head stands for the last record.
	Head Head `json:"head"`
	// TornLines lists the lines that a crash cut short.
	TornLines []Place `json:"torn_lines,omitempty"`
}

// A Place is a line of a file in the state directory.
//
// Deprecated: Place is exported for cordon's own use, and is not part of the stable API.
type Place struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

func (p Place) String() string { return fmt.Sprintf("%s: line %d", p.File, p.Line) }

// A BrokenError says where a log stops being the one that cordon wrote.
type BrokenError struct {
	Place
	Problem string
}

func (e *BrokenError) Error() string { return fmt.Sprintf("%v: %s", e.Place, e.Problem) }

func broken(at Place, format string, args ...any) error {
	return &BrokenError{at, fmt.Sprintf(format, args...)}
}

// Verify checks the whole chain of the log in dir, through all its files, in
// constant memory. A log that was tampered with gives a *BrokenError.
//
// A log that lost its last records is still a sound chain. To see that, pass
// the Head of an earlier Summary that was kept elsewhere.
//
// Verify fails if a writer holds the log's lock for five seconds.
func Verify(dir string, kept ...Head) (Summary, error) { return verify(dir, nil, kept) }

func verify(dir string, hook faultHook, kept []Head) (Summary, error) {
	s, err := takeSnapshot(context.Background(), dir, hook)
	if err != nil {
		return Summary{}, err
	}
	defer s.close()
	var key []byte
	if len(s.rotated) > 0 || s.live.size > 0 {
		key, err = readKey(s.dir)
		if err != nil {
			return Summary{}, err
		}
	}
	v := newVerifier(key, kept)
	v.keptFrom, err = keptFrom(s)
	if err != nil {
		return Summary{}, err
	}
	for _, p := range s.parts() {
		err := s.use(p, func() error { return v.checkFile(p, io.NewSectionReader(p.file, 0, p.size)) })
		if err != nil {
			return v.Summary, err
		}
	}
	if s.live == nil {
		return v.Summary, broken(Place{FileName, 1},
			"the file is missing: the records from %d on were removed", v.Head.seq+1)
	}
	for _, head := range kept {
		if head.seq > v.Head.seq {
			return v.Summary, broken(v.next,
				"the log was truncated: it stops before record %d, and the kept head is record %d",
				v.Head.seq+1, head.seq)
		}
	}
	return v.Summary, nil
}

// keptFrom returns the record before which files may be missing. The claim is not
// checked here: the chain cannot be verified without passing the record that makes it.
func keptFrom(s *snapshot) (uint64, error) {
	if s.live != nil {
		r, _, err := firstRecord(s.live.file, s.live.size)
		// These two are faults in the text, which checkFile reports with their line.
		if err != nil && !errors.Is(err, errNoRecord) && !errors.Is(err, bufio.ErrTooLong) {
			return 0, err
		}
		if r.Event == Rotate {
			return r.KeptFrom, nil
		}
	}
	if len(s.rotated) == 0 {
		return 0, nil
	}
	// The live file is going to fail, and the blame should not fall on an earlier pruning.
	return s.rotated[0].first, nil
}

type verifier struct {
	Summary
	links    *linkReader
	keptFrom uint64
	kept     []Head
	// next is the line to be read.
	next Place
	// stray lists the lines since the last record, none of which is a record. straySum is their hash.
	stray    []Place
	straySum hash.Hash
}

func newVerifier(key []byte, kept []Head) *verifier {
	return &verifier{links: newLinkReader(key), kept: kept, straySum: sha256.New()}
}

func (v *verifier) checkFile(p *part, text io.Reader) error {
	v.Files++
	v.next = Place{p.name, 1}
	before, ended := v.Records, true
	lines := scanLines(text)
	for ; lines.Scan(); v.next.Line++ {
		ended = bytes.HasSuffix(lines.Bytes(), []byte("\n"))
		if err := v.checkLine(p, lines.Bytes(), v.Records == before); err != nil {
			return err
		}
	}
	isLive := p.name == FileName
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return broken(v.next, "it is longer than any record")
	case err != nil:
		return err
	// A record and its newline are written together, so a crash leaves no newline at the end.
	// A file is not rotated in that state.
	case len(v.stray) > 0 && (ended || !isLive):
		return broken(v.stray[0], "it is not a record")
	case v.Records == before && (v.Files > 1 || !isLive):
		return broken(Place{p.name, 1},
			"the file was emptied: the records from %d on were removed", max(v.Head.seq+1, p.first))
	}
	v.TornLines = append(v.TornLines, v.stray...)
	return nil
}

func (v *verifier) checkLine(p *part, raw []byte, opensFile bool) error {
	// Each crash in a row adds one stray line. More than this is no accident, and must not fill memory.
	const maxStray = 1000
	r, authentic, err := v.links.read(withoutNewline(raw))
	if err != nil {
		v.stray = append(v.stray, v.next)
		if len(v.stray) > maxStray {
			return broken(v.stray[0], "it is not a record")
		}
		v.straySum.Write(raw)
		return nil
	}

	torn := ""
	if len(v.stray) > 0 {
		torn = hex.EncodeToString(v.straySum.Sum(nil))
	}
	want := v.Head.seq + 1
	if opensFile && p.name != FileName {
		// Whole files may be missing, as far as they were pruned.
		want = max(want, min(p.first, v.keptFrom))
	} else if opensFile {
		want = max(want, v.keptFrom)
	}
	pruned := want - v.Head.seq - 1
	switch {
	case !authentic:
		return broken(v.next, "record %d was edited, or written with another key", want)
	case torn != "" && r.Torn != torn:
		return broken(v.stray[0], "it is not a record, and no crash accounts for it")
	case r.Seq != want:
		return broken(v.next,
			"record %d stands where record %d should: records were removed or reordered", r.Seq, want)
	case pruned == 0 && r.Prev != v.Head.mac:
		return broken(v.next, "record %d comes from another log", r.Seq)
	case r.Torn != torn:
		return broken(v.next, "the torn line before record %d was removed", r.Seq)
	case opensFile && (r.Seq > 1 && r.Event != Rotate || p.name != FileName && r.Seq != p.first):
		return broken(v.next, "record %d did not open this file: files were renamed, split or joined", r.Seq)
	}
	if err := v.checkKept(r); err != nil {
		return err
	}
	v.Records, v.Pruned, v.Head = v.Records+1, v.Pruned+pruned, Head{r.Seq, strings.Clone(r.MAC)}
	v.TornLines, v.stray = append(v.TornLines, v.stray...), nil
	v.straySum.Reset()
	return nil
}

// checkKept compares the kept heads that the chain passes on its way to r.
func (v *verifier) checkKept(r link) error {
	for _, head := range v.kept {
		switch {
		case head.seq <= v.Head.seq || head.seq > r.Seq:
		case head.seq < r.Seq-1:
			return broken(v.next, "the kept head is record %d, which was pruned and cannot be compared: "+
				"keep a head more often, or more files", head.seq)
		case !slices.Contains([]Head{{r.Seq, r.MAC}, {r.Seq - 1, r.Prev}}, head):
			return broken(v.next,
				"record %d is not the kept head: the log was truncated and continued, or replaced", head.seq)
		}
	}
	return nil
}
