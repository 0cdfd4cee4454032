// Package httprule matches HTTP requests against rules such as "POST /acme/app.git/*".
//
// A rule is a method, or "*" for any, and a path. In the path, "*" stands for any part of one segment, and the segment
// "**" for any number of segments. The query is never looked at.
//
// Servers differ in how they normalise a path, and a request could use that to match a rule and yet reach something
// else. So a path that servers are known to read in different ways is refused.
package httprule

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const anySegments = "**"

// ErrNoMatch says that a request is unambiguous, and that no rule allows it.
var ErrNoMatch = errors.New("no rule matches")

// A Rule allows some requests.
type Rule struct {
	method string
	// segments are percent-decoded. A star in them is always a wildcard.
	segments []string
}

// Parse reads a rule.
func Parse(text string) (Rule, error) {
	words := strings.Fields(text)
	if len(words) != 2 || !strings.HasPrefix(words[1], "/") {
		return Rule{}, errors.New(`write a method and a path, as in "GET /repos/acme/**"`)
	}
	method, path := strings.ToUpper(words[0]), words[1]
	if method != "*" && strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_") != "" {
		return Rule{}, fmt.Errorf("%q is not one method, or * for any", words[0])
	}
	if strings.ContainsAny(path, "?#") {
		return Rule{}, errors.New("rules compare only the path, and not the query")
	}
	if strings.Contains(strings.ToLower(path), "%2a") {
		return Rule{}, errors.New("a rule cannot ask for a literal star")
	}
	segments, err := split(path)
	if err != nil {
		return Rule{}, fmt.Errorf("no request could match, because %w", err)
	}
	for _, segment := range segments {
		if segment != anySegments && strings.Contains(segment, anySegments) {
			return Rule{}, errors.New(`"**" must be a whole segment, as in /repos/**/issues`)
		}
	}
	return Rule{method, segments}, nil
}

// Check returns nil if one of the rules allows a request. path is as it is sent, with its percent escapes. The error is
// ErrNoMatch, or says why the path is ambiguous.
func Check(rules []Rule, method, path string) error {
	segments, err := split(path)
	if err != nil {
		return err
	}
	// Some servers take %2F for a separator, and others, such as npm's and GitLab's, for a part of a name.
	// A rule must match under both readings.
	isAllowed := slices.ContainsFunc(rules, func(r Rule) bool {
		return r.allowsMethod(method) && matchSegments(r.segments, segments) &&
			matchSegments(splitAtEscapedSlashes(r.segments), splitAtEscapedSlashes(segments))
	})
	if !isAllowed {
		return ErrNoMatch
	}
	return nil
}

func (r Rule) allowsMethod(method string) bool {
	return r.method == "*" || r.method == method || r.method == http.MethodGet && method == http.MethodHead
}

// split returns the decoded segments of a path, or says why servers may disagree about them.
func split(path string) ([]string, error) {
	rest, isAbsolute := strings.CutPrefix(path, "/")
	if !isAbsolute {
		return nil, errors.New("the path does not start with a slash")
	}
	segments := strings.Split(rest, "/")
	for i, escaped := range segments {
		segment, err := url.PathUnescape(escaped)
		switch {
		case err != nil:
			return nil, errors.New("the path has a malformed percent escape")
		case !utf8.ValidString(segment) || strings.ContainsFunc(segment, unicode.IsControl):
			return nil, errors.New("the path has a control character, or is not UTF-8")
		case strings.ContainsAny(segment, `\;?#`):
			return nil, errors.New(`the path has one of \ ; ? and #`)
		case hasEscape(segment):
			return nil, errors.New("the path is percent-encoded twice")
		}
		segments[i] = segment
	}
	parts := splitAtEscapedSlashes(segments)
	for i, part := range parts {
		// Windows drops the dots and spaces at the end of a name.
		if strings.Trim(part, ". ") == "" && (part != "" || i < len(parts)-1) {
			return nil, errors.New("the path has a segment that is empty, or has only dots")
		}
	}
	return segments, nil
}

// hasEscape reports whether a server that decodes text once more would change it.
func hasEscape(text string) bool {
	for _, after := range strings.Split(text, "%")[1:] {
		isHex := len(after) >= 2 && strings.Trim(after[:2], "0123456789abcdefABCDEF") == ""
		if isHex || strings.HasPrefix(after, "u") {
			return true
		}
	}
	return false
}

func splitAtEscapedSlashes(segments []string) []string {
	return strings.Split(strings.Join(segments, "/"), "/")
}

func matchSegments(pattern, segments []string) bool {
	return match(pattern, segments, anySegments, func(want, segment string) bool {
		return match([]byte(want), []byte(segment), '*', func(a, b byte) bool { return a == b })
	})
}

// match reports whether pattern covers all of text, where wildcard stands for any run of elements. It goes back only to
// the last wildcard, so that a long path cannot cost exponential time.
func match[E comparable](pattern, text []E, wildcard E, covers func(want, got E) bool) bool {
	p, t := 0, 0
	afterWildcard, wildcardEnd := -1, 0
	for t < len(text) {
		switch {
		case p < len(pattern) && pattern[p] == wildcard:
			p++
			afterWildcard, wildcardEnd = p, t
		case p < len(pattern) && covers(pattern[p], text[t]):
			p, t = p+1, t+1
		case afterWildcard >= 0:
			wildcardEnd++
			p, t = afterWildcard, wildcardEnd
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(e E) bool { return e != wildcard })
}
