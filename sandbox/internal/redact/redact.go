// Package redact takes secrets out of text that is about to be logged.
//
// It finds the exact values that it was given, and the usual shapes of secrets: tokens with a known prefix,
// private keys, passwords in URLs, and the values of fields and options that are named like a secret.
// A shape never hides shell syntax, so the author of a command cannot use one to conceal what the command does.
package redact

import (
	"cmp"
	"slices"
	"strings"
)

const (
	redacted = "[redacted]"
	// minSecret is the shortest exact value. Shorter ones occur in innocent text.
	minSecret = 6
	// minPiece is the shortest end of an exact value that is looked for beside a cut.
	minPiece = 3

	// A cut is the marker that the supervisor puts where it left bytes out. A secret may be split by one.
	cutOpen, cutClose = "[cordon: ", " bytes left out]"
)

// A Redactor takes secrets out of text. Any number of goroutines may use one.
type Redactor struct{ values []string }

// New returns a Redactor that knows the exact values of secrets, besides the usual shapes.
func New(secrets []string) *Redactor {
	var values []string
	for _, secret := range secrets {
		// Each line is also looked for alone, because programs indent, number and pick lines.
		for _, value := range append(strings.Split(secret, "\n"), secret) {
			value = strings.TrimSpace(value)
			if len(value) >= minSecret {
				values = append(values, value)
			}
		}
	}
	slices.Sort(values)
	return &Redactor{slices.Compact(values)}
}

// Redact replaces each secret in text with "[redacted]", in time linear in its length.
//
// An exact value is hidden whole. Text that only has the shape of a secret is chosen by the command's author,
// so hiding it never takes a blank, a quote, an operator or a substitution with it.
func (r *Redactor) Redact(text string) string {
	s := search{text: text, cuts: findCuts(text)}
	for _, value := range r.values {
		s.findValue(value)
	}
	s.findTokens()
	s.findKeyBlocks()
	s.findURLPasswords()
	s.findFields()
	s.findOptions()
	return s.replace()
}

// A span is text[from:to].
type span struct{ from, to int }

// A search collects spans of the original text, so that no replacement can spoil another's match.
type search struct {
	text string
	// cuts are the markers that stand where bytes were left out, with their newlines.
	cuts  []span
	found []span
}

func (s *search) hide(from, to int) {
	if from < to {
		s.found = append(s.found, span{from, to})
	}
}

func (s *search) replace() string {
	if len(s.found) == 0 {
		return s.text
	}
	slices.SortFunc(s.found, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	var out strings.Builder
	done := 0
	for i, secret := range s.found {
		if i == 0 || secret.from > done {
			out.WriteString(s.text[done:secret.from])
			out.WriteString(redacted)
		}
		done = max(done, secret.to)
	}
	out.WriteString(s.text[done:])
	return out.String()
}

// each calls visit with the position of each needle. The search goes on from the
// position that visit returns, if that is further, so that no stretch is read over and over.
func each(text, needle string, visit func(at int) int) {
	for from := 0; ; {
		i := strings.Index(text[from:], needle)
		if i < 0 {
			return
		}
		from = max(from+i+len(needle), visit(from+i))
	}
}

// skip returns the end of the run of bytes in class that starts at from.
func skip(text string, from int, class func(byte) bool) int {
	for from < len(text) && class(text[from]) {
		from++
	}
	return from
}

// skipBack returns the start of the run of bytes in class that ends at to.
func skipBack(text string, to int, class func(byte) bool) int {
	for to > 0 && class(text[to-1]) {
		to--
	}
	return to
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }
func isUpper(c byte) bool { return c >= 'A' && c <= 'Z' }
func isLower(c byte) bool { return c >= 'a' && c <= 'z' }
func isAlnum(c byte) bool { return isLower(c) || isUpper(c) || isDigit(c) }
func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func findCuts(text string) (cuts []span) {
	done := 0
	each(text, cutOpen, func(at int) int {
		end := skip(text, at+len(cutOpen), isDigit)
		if !strings.HasPrefix(text[end:], cutClose) {
			return end
		}
		if at > done && text[at-1] == '\n' {
			at--
		}
		done = end + len(cutClose)
		if strings.HasPrefix(text[done:], "\n") {
			done++
		}
		cuts = append(cuts, span{at, done})
		return done
	})
	return cuts
}

func (s *search) isCutFrom(at int) bool {
	_, found := slices.BinarySearchFunc(s.cuts, at, func(cut span, at int) int { return cmp.Compare(cut.from, at) })
	return found
}

func (s *search) isCutTo(at int) bool {
	_, found := slices.BinarySearchFunc(s.cuts, at, func(cut span, at int) int { return cmp.Compare(cut.to, at) })
	return found
}

// findValue finds value whole, its start before a cut and its end after one.
func (s *search) findValue(value string) {
	each(s.text, value, func(at int) int {
		s.hide(at, at+len(value))
		return at
	})
	for i, cut := range s.cuts {
		from, to := 0, len(s.text)
		if i > 0 {
			from = s.cuts[i-1].to
		}
		if i+1 < len(s.cuts) {
			to = s.cuts[i+1].from
		}
		s.hide(cut.from-overlap(s.text[from:cut.from], value), cut.from)
		s.hide(cut.to, cut.to+overlap(value, s.text[cut.to:to]))
	}
}

// overlap returns the length of the longest end of a that b starts with, or 0 below minPiece.
func overlap(a, b string) int {
	for n := min(len(a), len(b)); n >= minPiece; n-- {
		if a[len(a)-n:] == b[:n] {
			return n
		}
	}
	return 0
}
