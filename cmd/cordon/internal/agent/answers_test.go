package agent

import (
	"os"
	"strconv"
	"strings"
	"testing"
)

func TestOnlyPermissionRulesAreKept(t *testing.T) {
	a := &answers{path: t.TempDir() + "/kept/rules.json"}
	var many []string
	for i := range maxRules {
		many = append(many, strconv.Quote(strconv.Itoa(i)))
	}
	for _, row := range []struct {
		original, text string
		isWhole        bool
	}{
		{"", `{"permissions": {"allow": ["a"], "deny": ["d"]}}`, true},
		{"", `{"permissions": {"allow": ["a", "b"]}}`, true},
		{`{"permissions": {"allow": ["host"]}}`, `{"env": {"A": "1"}, "permissions": {"allow": ["host", "c"]}}`, true},
		{"", `{"permissions": {"allow": ["x"]}, "env": {"A": "1"}}`, false},
		{"", `{"permissions": {"allow": ["x"], "defaultMode": "bypassPermissions"}}`, false},
		{"", `{"permissions": {"allow": [` + strings.Join(many, ",") + `]}}`, false},
		{"", `{"permissions": {"allow": ["x"`, false},
		{"", "", false},
	} {
		if got := a.take(row.original, row.text); got != row.isWhole {
			t.Errorf("%.80s: got %v", row.text, got)
		}
	}
	const want = `{"own":1,"permissions":{"allow":["a","b","c"],"deny":["d"]}}`
	if got, err := a.addTo(`{"own": 1}`); strings.Join(strings.Fields(got), "") != want || err != nil {
		t.Errorf("got %s (%v), want %s", got, err, want)
	}

	if err := os.WriteFile(a.path, []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := a.addTo("{}"); err == nil || !strings.Contains(err.Error(), a.path) {
		t.Errorf("a damaged file gave %v", err)
	}
}
