package shell

import (
	"errors"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/vet/internal/word"
)

// maxRepairs bounds how often one text is parsed again.
const maxRepairs = 8

// parseRepaired parses w.src. Where the parser takes for arithmetic what bash does not, or checks it before bash
// would, the text is changed to a form that means the same to both, and parsed again.
func (w *walker) parseRepaired() ([]*syntax.Stmt, error) {
	stmts, firstErr := parse(w.src.text)
	repaired := *w.src
	for err, n := firstErr, 0; err != nil && n < maxRepairs && w.spend(0, len(repaired.text)); n++ {
		if !repaired.repair(err) {
			break
		}
		var all []*syntax.Stmt
		all, err = parse(repaired.text)
		if err == nil {
			*w.src = repaired
			return all, nil
		}
	}
	return stmts, firstErr
}

// repair mends the double parentheses or the subscript in which the parser stopped, and reports whether it could.
func (s *source) repair(err error) bool {
	var offset uint
	var parseErr syntax.ParseError
	var langErr syntax.LangError
	switch {
	case errors.As(err, &parseErr):
		offset = parseErr.Pos.Offset()
	case errors.As(err, &langErr):
		offset = langErr.Pos.Offset()
	}
	if !word.Like(err.Error(), "*arithmetic* *((* *expression*") {
		return false
	}
	before := s.text[:min(int(offset)+len("$(("), len(s.text))]
	parens, bracket := strings.LastIndex(before, "(("),
		strings.LastIndexByte(before[:min(int(offset), len(before))], '[')
	if bracket > parens && !strings.Contains(before[bracket:offset], "]") {
		length := strings.IndexByte(s.text[bracket:], ']')
		return length > 0 && !strings.ContainsAny(s.text[bracket:bracket+length], ";|&<>()") &&
			s.quote(bracket+1, bracket+length)
	}
	if parens < 0 {
		return false
	}
	end := closingParenthesis(s.text, parens+1)
	switch {
	case end < 0 || end+1 < int(offset):
		return false
	case strings.HasPrefix(s.text[end:], "))"):
		return s.quote(parens+len("(("), end)
	}
	// The inner parenthesis closes by itself, so bash reads two subshells.
	s.insert(parens+1, " ")
	return true
}

// closingParenthesis returns the index of the parenthesis that closes the one at open, or -1.
func closingParenthesis(text string, open int) int {
	depth := 0
	for i := open; i < len(text); i++ {
		switch text[i] {
		case '(':
			depth++
		case ')':
			depth--
		}
		if depth == 0 {
			return i
		}
	}
	return -1
}

// quote puts double quotes round a range, in which bash expands just what it would expand in them.
func (s *source) quote(start, end int) bool {
	if strings.ContainsAny(s.text[start:end], "\"'`\\\n#") {
		return false
	}
	s.insert(end, `"`)
	s.insert(start, `"`)
	return true
}

func (s *source) insert(at int, char string) {
	s.text = s.text[:at] + char + s.text[at:]
	s.inserted = slices.Clone(s.inserted)
	for i := range s.inserted {
		if s.inserted[i] >= at {
			s.inserted[i]++
		}
	}
	s.inserted = append(s.inserted, at)
}

// written returns where an offset of the text was before any repair.
func (s *source) written(offset int) int {
	original := offset
	for _, at := range s.inserted {
		if at < offset {
			original--
		}
	}
	return original
}
