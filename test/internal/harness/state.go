package harness

import (
	"regexp"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/audit"
)

func (f *Fixture) Events(event audit.Event) []string {
	var statuses []string
	for _, r := range f.Records() {
		if r.Event == event {
			statuses = append(statuses, r.Status)
		}
	}
	return statuses
}

// ApproveIn approves the request that a tool's text names.
func (f *Fixture) ApproveIn(o Outcome) string {
	f.T.Helper()
	found := regexp.MustCompile("`cordon approvals approve (\\w+)`").FindStringSubmatch(o.Stdout + o.Stderr)
	if found == nil {
		f.T.Fatalf("no request in %+v", o)
	}
	f.Cordon("approvals", "approve", found[1]).Want(f.T, 0, "Approved")
	return found[1]
}

func (f *Fixture) Records() []audit.Record {
	f.T.Helper()
	var records []audit.Record
	for line := range strings.Lines(f.Read("state/audit.jsonl")) {
		records = append(records, Decode[audit.Record](f.T, line))
	}
	return records
}

// AwaitConnection returns the first record of the gate's that matches. One that was allowed is written only when it has ended.
func (f *Fixture) AwaitConnection(matches func(audit.Network) bool) (found audit.Record) {
	f.T.Helper()
	Eventually(f.T, "a connection's record", func() bool {
		records := f.Records()
		i := slices.IndexFunc(records, func(r audit.Record) bool { return r.Network != nil && matches(*r.Network) })
		if i >= 0 {
			found = records[i]
		}
		return i >= 0
	})
	return found
}

func (f *Fixture) CreateToken(flags ...string) string {
	f.T.Helper()
	return strings.TrimSuffix(f.Cordon(append([]string{"token", "create"}, flags...)...).Want(f.T, 0).Stdout, "\n")
}
