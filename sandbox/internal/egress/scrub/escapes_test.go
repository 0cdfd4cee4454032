package scrub

import "testing"

func TestEachServersWayOfEscapingIsFound(t *testing.T) {
	set := NewSet([]Secret{{Name: "TOKEN", Value: "ab?cd~ E/f+g=", Placeholder: "cordon_aaaaaaaaaaaaaaaaaaaaaaaaa"}})
	for way, text := range map[string]string{
		"JavaScript's encodeURIComponent": "ab%3Fcd~%20E%2Ff%2Bg%3D",
		"Python's quote":                  "ab%3Fcd~%20E/f%2Bg%3D",
		"Go's PathEscape":                 "ab%3Fcd~%20E%2Ff+g=",
		"small digits":                    "ab%3fcd~+E%2ff%2bg%3d",
		"base64 in PHP's JSON":            `YWI\/Y2R+IEUvZitnPQ==`,
		"base64 in a URL":                 "YWI%2FY2R%2BIEUvZitnPQ%3D%3D",
	} {
		if got := set.String(text, func(string) {}); len(got) != len(text) || got[:12] == text[:12] {
			t.Errorf("%s: got %q", way, got)
		}
	}
}
