package test

import (
	"bufio"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
)

// appendRecords writes to the fixture's log, in files of about three records.
func (f *fixture) appendRecords(keep int, records ...audit.Record) {
	f.t.Helper()
	log := audit.New(f.state)
	log.SetRotation(audit.Rotation{MaxBytes: 900, Keep: keep})
	for _, r := range records {
		check(f.t, log.Append(r))
	}
	check(f.t, log.Close())
}

func finishedBy(user, status string, commands ...string) (records []audit.Record) {
	for _, command := range commands {
		records = append(records, audit.Record{Event: audit.Finish, User: user, Status: status, Command: command})
	}
	return records
}

func TestAuditShowAndTail(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.cordon("audit", "show").want(t, 0)
	f.appendRecords(0, finishedBy("ann", "success", "a", "b", "c")...)
	f.appendRecords(0, finishedBy("bob", "denied", "d", "e")...)
	f.appendRecords(0, finishedBy("ann", "denied", "f")...)

	for args, want := range map[string]string{
		"show":                            "abcdef",
		"show --user ann":                 "abcf",
		"show --user ann --status denied": "f",
		"show --since 1d":                 "abcdef",
		"show --until 1d":                 "",
		"show --since 2999-01-01":         "",
		"tail -n 2 --user ann":            "cf",
		"tail -n 0":                       "",
		"tail":                            "abcdef",
	} {
		got := ""
		for line := range strings.Lines(f.cordon(strings.Fields("audit "+args+" --json")...).want(t, 0).stdout) {
			got += decode[audit.Record](t, line).Command
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", args, got, want)
		}
	}
	f.cordon("audit", "show").want(t, 0, "bob", "denied", "$ d\n", "rotate")
	f.cordon("audit", "show", "--since", "soon").want(t, 104, "--since", "a duration ago")
	f.cordon("audit", "tail", "-n", "-1").want(t, 104, "0 or more")
}

func TestAuditShowEscapesEveryField(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	const text = "a\nb\x1b[2J\u202e"
	f.appendRecords(0, audit.Record{Event: text, User: text + " root", Status: text, Command: text, Directory: text, Tool: text, Remote: text, ApprovalID: text})
	for _, asJSON := range []string{"--json=false", "--json"} {
		if out := f.cordon("audit", "show", asJSON).want(t, 0, `\u202e`).stdout; strings.ContainsAny(strings.TrimSuffix(out, "\n"), "\n\x1b\u202e") {
			t.Errorf("%q", out)
		}
	}
}

func TestAuditTailFollows(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.appendRecords(0, finishedBy("ann", "success", "old", "0")...)
	cmd := f.command("audit", "tail", "-f", "-n", "1", "--user", "ann")
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()

	lines := bufio.NewScanner(stdout)
	for _, next := range []string{"01", "12", "23", "34", "45"} {
		if !lines.Scan() || !strings.HasSuffix(lines.Text(), "$ "+next[:1]) {
			t.Fatalf("got %q, want the command %s", lines.Text(), next[:1])
		}
		f.appendRecords(0, append(finishedBy("bob", "success", "other"), finishedBy("ann", "success", next[1:])...)...)
	}
}

func TestAuditVerifyAcrossFilesWithAHead(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.appendRecords(2, finishedBy("ann", "success", strings.Split("abcdefghi", "")...)...)
	_, head, _ := strings.Cut(f.cordon("audit", "verify").want(t, 0, "ok: 9 records in 3 files", "3 earlier records were pruned").stdout, "head: ")
	head = strings.TrimSpace(head)
	f.cordon("audit", "verify", "--json", "--head", head).want(t, 0, `"head": "`+head+`"`)
	// As from a variable that is not set.
	f.cordon("audit", "verify", "--head", "").want(t, 104, "--head")

	lines := strings.SplitAfter(f.read("state/audit.jsonl"), "\n")
	f.write("state/audit.jsonl", lines[0]+lines[1])
	f.cordon("audit", "verify").want(t, 0, "ok: 8 records")
	f.cordon("audit", "verify", "--head", head).want(t, 1, "truncated", "record 12")

	check(t, os.Remove(filepath.Join(f.state, "audit-000000000004.jsonl")))
	f.cordon("audit", "verify").want(t, 1, "audit-000000000007.jsonl: line 1", "where record 4 should")
}

func TestAuditRootLeavesAServiceItsLog(t *testing.T) {
	t.Parallel()
	need(t, os.Geteuid() == 0, "root")
	f := newFixture(t, ordinaryUser())
	f.mkdir("state")
	f.appendRecords(0, finishedBy("root", "success", "a", "b", "c", "d")...)
	f.cordon("run", "--", "true").want(t, 0)
	f.cordon("audit", "verify").want(t, 0, "ok: 7 records in 2 files")
}
