// Package scrub takes the values of secrets out of what a server sends back.
//
// It finds a value as it is, inside base64, and escaped for a URL or for JSON. Those are the forms in which a server
// repeats a request's headers. It cannot find a value that the server has changed in any other way.
//
// Each replacement is as long as what it replaces, so the lengths and ranges in headers and frames stay true.
package scrub

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
)

// A Secret is a value to look for. Placeholder, cut or padded to length, takes its place.
type Secret struct{ Name, Value, Placeholder string }

// A pattern is one form of a value.
type pattern struct {
	name              string
	text, replacement []byte
}

// A Set is the forms of some secrets. It never changes, so goroutines may share it.
type Set struct {
	// patterns has the longest first, since one secret may contain another.
	patterns []pattern
	filter   *filter
}

// NewSet returns the set of the secrets, whose values must have at least MinLength bytes.
func NewSet(secrets []Secret) *Set {
	s := &Set{}
	for _, secret := range secrets {
		add := func(text, replacement string) {
			if !slices.ContainsFunc(s.patterns, func(p pattern) bool { return string(p.text) == text }) {
				s.patterns = append(s.patterns, pattern{secret.Name, []byte(text), []byte(replacement)})
			}
		}
		for _, text := range literalForms(secret.Value) {
			add(text, fit(secret.Placeholder, len(text)))
		}
		for offset := range 3 {
			replacement := inBase64(fit(secret.Placeholder, len(secret.Value)), offset)
			// Base64 has "+" and "/", which a server escapes when it repeats a Basic login in a URL or in JSON.
			for _, text := range literalForms(inBase64(secret.Value, offset)) {
				add(text, fit(replacement, len(text)))
			}
		}
	}
	slices.SortStableFunc(s.patterns, func(a, b pattern) int { return cmp.Compare(len(b.text), len(a.text)) })
	s.filter = newFilter(s.patterns)
	return s
}

func literalForms(value string) []string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // A string can always be encoded.
	inJSON := quoted.String()[1 : quoted.Len()-len("\"\n")]
	// Go escapes the characters of HTML, and PHP the slash.
	var inGoJSON bytes.Buffer
	json.HTMLEscape(&inGoJSON, []byte(inJSON))
	// A space is "+" in a form and "%20" elsewhere. Python leaves the slash alone, and .NET writes its digits small.
	inForm := url.QueryEscape(value)
	inURL := strings.ReplaceAll(inForm, "+", "%20")
	return []string{
		value, inJSON, inGoJSON.String(), strings.ReplaceAll(inJSON, "/", `\/`),
		inForm, inURL, strings.ReplaceAll(inURL, "%2F", "/"), url.PathEscape(value), withSmallEscapes(inForm),
	}
}

// withSmallEscapes puts the digits of each percent escape into lower case.
func withSmallEscapes(escaped string) string {
	parts := strings.Split(escaped, "%")
	for i, part := range parts[1:] {
		parts[i+1] = strings.ToLower(part[:2]) + part[2:]
	}
	return strings.Join(parts, "%")
}

// fit returns n bytes of a placeholder. It cuts the start, which is the part that is not random.
func fit(placeholder string, n int) string {
	return placeholder[max(0, len(placeholder)-n):] + strings.Repeat("_", max(0, n-len(placeholder)))
}

// inBase64 returns the characters that value alone decides, when it is encoded after offset other bytes.
func inBase64(value string, offset int) string {
	const bitsPerByte, bitsPerCharacter = 8, 6
	encoded := base64.StdEncoding.EncodeToString(append(make([]byte, offset), value...))
	from := (offset*bitsPerByte + bitsPerCharacter - 1) / bitsPerCharacter
	return encoded[from : (offset+len(value))*bitsPerByte/bitsPerCharacter]
}

// String returns text with the secrets replaced. It calls found with the name of each.
func (s *Set) String(text string, found func(name string)) string {
	data := []byte(text)
	s.replace(data, found)
	return string(data)
}

// replace overwrites each whole pattern in data.
func (s *Set) replace(data []byte, found func(name string)) {
	for from, to := range s.filter.candidates(data) {
		for _, p := range s.patterns {
			for rest := data[from:to]; ; {
				at := bytes.Index(rest, p.text)
				if at < 0 {
					break
				}
				found(p.name)
				rest = rest[at+copy(rest[at:], p.replacement):]
			}
		}
	}
}

// unfinished returns the length of the longest end of data that more bytes could make a pattern.
func (s *Set) unfinished(data []byte) (longest int) {
	for _, p := range s.patterns {
		for n := min(len(data), len(p.text)-1); n > longest; n-- {
			if end := data[len(data)-n:]; end[0] == p.text[0] && bytes.HasPrefix(p.text, end) {
				longest = n
			}
		}
	}
	return longest
}

// Longest returns the length of the longest text that the set looks for.
func (s *Set) Longest() int { return s.filter.longest }
