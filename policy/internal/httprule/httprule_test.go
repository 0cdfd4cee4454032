package httprule

import (
	"errors"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func mustParse(t testing.TB, text string) []Rule {
	t.Helper()
	rule, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return []Rule{rule}
}

func TestCheck(t *testing.T) {
	for rule, rows := range map[string]struct{ allowed, unmatched []string }{
		"GET /**":           {[]string{"GET /", "HEAD /a/b/", "GET /@scope%2fname", "GET /100%25"}, []string{"POST /", "get /"}},
		"post /a/app.git/*": {[]string{"POST /a/app.git/x", "POST /%61/app%2Egit/"}, []string{"POST /a/app.git", "POST /a/app.git/x/y", "POST /a/app.git/x%2Fy", "POST /a%2Fapp.git/x", "POST /A/app.git/x", "POST /a/app.github/x"}},
		"* /**/info/refs":   {[]string{"PUT /info/refs", "GET /a/b/info/refs"}, []string{"GET /a/info/refs/", "GET /a/xinfo/refs"}},
		"GET /v*/a*b*c":     {[]string{"GET /v1/abc", "GET /v/aXbXbXc"}, []string{"GET /v1/acb", "GET /v1/a/b/c"}},
		"GET /p/a%2Fb/**":   {[]string{"GET /p/a%2fb", "GET /p/a%2Fb/issues"}, []string{"GET /p/a/b", "GET /p/a%2Fbc"}},
	} {
		for want, requests := range map[error][]string{nil: rows.allowed, ErrNoMatch: rows.unmatched} {
			for _, request := range requests {
				method, path, _ := strings.Cut(request, " ")
				if err := Check(mustParse(t, rule), method, path); !errors.Is(err, want) {
					t.Errorf("%q under %q: %v, want %v", request, rule, err, want)
				}
			}
		}
	}
}

func TestAmbiguousPathsAreRefused(t *testing.T) {
	for path, cause := range map[string]string{
		"/a/../b": "dots", "/a/./b": "dots", "/a/%2e%2E/b": "dots", "/a/..%2fb": "dots", "/a/..%20/b": "dots", "/a//b": "empty",
		"/a/..;/b": ";", `/a\b`: ";", "/a%5Cb": ";", "/a%3Fb": ";", "/a%252Fb": "twice", "/%25u002e": "twice",
		"/a%00": "control", "/%c0%ae": "UTF-8", "/a%zz": "malformed", "*": "slash",
	} {
		if err := Check(mustParse(t, "* /**"), "GET", path); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v, want %q", path, err, cause)
		}
	}
}

func TestParseNamesTheMistake(t *testing.T) {
	for text, cause := range map[string]string{
		"/a": "method and a path", "GET a": "method and a path", "GET https://a.test/": "method and a path",
		"GET,POST /a": "one method", "GET /a?b=c": "query", "GET /a**": "whole segment", "GET /a/../b": "no request",
		"GET /%2A": "literal star",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v, want %q", text, err, cause)
		}
	}
}

// FuzzCheck has a server normalise an allowed path in each of the usual ways, and a regular expression judge the result.
func FuzzCheck(f *testing.F) {
	f.Add("/a/*/c", "/a/b/c")
	f.Add("/a/**", "/a/%2e%2e/b")
	f.Add("/**/x*", "/a%2fb/xy")
	f.Add("/a/**", "/a/b%252f..%252f..")
	f.Fuzz(func(t *testing.T, pattern, escaped string) {
		rule, err := Parse("GET " + pattern)
		if err != nil || strings.TrimSpace(pattern) != pattern || Check([]Rule{rule}, "GET", escaped) != nil {
			return
		}
		expression := ""
		for _, segment := range splitAtEscapedSlashes(rule.segments) {
			if segment == anySegments {
				expression += `(/[^/]*)*`
			} else {
				expression += "/" + strings.ReplaceAll(regexp.QuoteMeta(segment), `\*`, `[^/]*`)
			}
		}
		once, _ := url.PathUnescape(escaped)
		twice, err := url.PathUnescape(once)
		if err != nil {
			twice = once
		}
		cleaned := path.Clean(strings.ReplaceAll(twice, `\`, "/"))
		if strings.HasSuffix(twice, "/") && cleaned != "/" {
			cleaned += "/"
		}
		withoutParameters := regexp.MustCompile(`[;?#][^/]*`).ReplaceAllString(once, "")
		for _, reached := range []string{once, twice, cleaned, withoutParameters} {
			if !utf8.ValidString(reached) || !regexp.MustCompile("^"+expression+"$").MatchString(reached) {
				t.Errorf("%q allows %q, which a server may take for %q", pattern, escaped, reached)
			}
		}
	})
}
