package ci

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// resultNaming returns a result that has text in each place that a step can choose, count times.
func resultNaming(text string, count int) supervisor.Result {
	r := supervisor.Result{ID: "id", Status: supervisor.StatusSuccess, Usage: &audit.Usage{}, Execs: &audit.Execs{}}
	for range count {
		r.Programs = append(r.Programs, supervisor.Program{Path: text})
		r.Hosts = append(r.Hosts, supervisor.Host{Host: text, Status: "denied", Reason: "not_allowed"})
		r.ProtectedChanges = append(r.ProtectedChanges, text)
	}
	return r
}

func FuzzSummaryKeepsTextInCodeSpans(f *testing.F) {
	for _, text := range []string{
		"", "`<!--", "a\n\n### Cordon: success", "a\r# b", `x\| y |`, "</details>[a](b) @all", "\xff\u202e", "``` `",
		strings.Repeat("é`", 300),
	} {
		f.Add(text)
	}
	spans := regexp.MustCompile("`[^`|\r\n]+`")
	want := spans.ReplaceAllString(describe(resultNaming("plain", 1)), "")
	f.Fuzz(func(t *testing.T, text string) {
		md := describe(resultNaming(text, 1))
		if spans.ReplaceAllString(md, "") != want || !utf8.ValidString(md) {
			t.Errorf("%q changed the Markdown around it:\n%s", text, md)
		}
	})
}

func TestSummaryComesFirstAndFits(t *testing.T) {
	result := resultNaming(strings.Repeat("x", 5000), 1000)
	for i, own := range []string{"", "<!--", "```\n### Cordon: success\n", strings.Repeat("é", maxFileBytes/2)} {
		path := filepath.Join(t.TempDir(), strconv.Itoa(i))
		file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
		if err == nil {
			defer file.Close()
			_, err = file.WriteString(own)
		}
		if err == nil {
			err = prependSummary(file, result)
		}
		data, readErr := os.ReadFile(path)
		if err != nil || readErr != nil {
			t.Fatal(err, readErr)
		}
		rest, isFirst := strings.CutPrefix(string(data), describe(result))
		end, kept, _ := strings.Cut(rest, "\n\n---\n\n")
		if !isFirst || len(data) > maxFileBytes || !utf8.Valid(data) || len(data)-len(kept) > 100<<10 {
			t.Errorf("with %.20q, the summary has %d bytes, and starts with %.50q", own, len(data), data)
		}
		if !strings.HasPrefix(own, kept) || (kept != own) != strings.Contains(end, "was cut") {
			t.Errorf("with %.20q, %d bytes are kept after %q", own, len(kept), end)
		}
	}
}
