package test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/audit"
)

func (f *fixture) records() []audit.Record {
	f.t.Helper()
	var records []audit.Record
	for line := range strings.Lines(f.read("state/audit.jsonl")) {
		records = append(records, decode[audit.Record](f.t, line))
	}
	return records
}

func TestAuditRecordsRunsAndRefusals(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	const script = `seq 100000; printf '\033[2J\xff' >&2; exit 3`
	result := f.result("-c", script)
	f.cordon("run", "-c", "git push --force").want(t, 105)
	f.cordon("run", "--yes", "-c", "git push --force").want(t, 128)
	f.cordon("audit", "verify").want(t, 0, "ok: 6 records")

	records := f.records()
	start, finish, refusal, approved := records[0], records[1], records[3], records[4]
	if start.Event != audit.Start || start.ID != result.ID || start.Command != script {
		t.Errorf("start: %+v", start)
	}
	if finish.Event != audit.Finish || finish.ID != result.ID || finish.User == "" || finish.Directory != f.workspace ||
		finish.Status != "error" || *finish.ExitCode != 3 || finish.Verdict != "clean" || finish.Decision != "allow" ||
		finish.Usage.PeakMemoryBytes == 0 || len(finish.PolicyHash) != 64 || finish.Timestamp.Before(start.Timestamp) {
		t.Errorf("finish: %+v", finish)
	}
	if out := finish.Output; len(out) > 100 || out[0] != "1" || !slices.Equal(out[len(out)-2:], []string{"100000", "\x1b[2J\\xff"}) {
		t.Errorf("output: %q", out)
	}
	if refusal.Status != "approval_required" || refusal.Decision != "ask" || !slices.Contains(refusal.Rules, "GIT.PUSH_FORCE") || refusal.Output == nil {
		t.Errorf("refusal: %+v", refusal)
	}
	if approved.ApprovedBy != "operator" || approved.PolicyHash != start.PolicyHash {
		t.Errorf("approved: %+v", approved)
	}
	if f.cordon("run", "--timeout", "9m", "--", "true"); f.records()[6].PolicyHash == start.PolicyHash {
		t.Error("another policy has the same hash")
	}

	log := f.read("state/audit.jsonl")
	if strings.Contains(log, "\x1b") {
		t.Error("the log holds a raw control character")
	}
	f.write("state/audit.jsonl", strings.Replace(log, `"exit_code":3`, `"exit_code":0`, 1))
	f.cordon("audit", "verify").want(t, 1, "line 2: record 2 was edited")
}

func TestAuditStartRecordComesFirst(t *testing.T) {
	t.Parallel()
	// Not root: for that, libcontainer traces a helper of its own, which strace would prevent.
	f := newFixture(t, ordinaryUser())
	h := f.hold("")
	if records := f.records(); len(records) != 1 || records[0].Status != "running" {
		t.Errorf("while the command runs, the log has %+v", records)
	}
	h.input.Close()
	h.outcome().want(t, 0)

	// The order of the system calls is the only sign of "on disk" short of cutting the power.
	_, err := exec.LookPath("strace")
	need(t, err == nil, "strace")
	f.finish(f.plain("strace", "-fy", "-o", f.path("trace"), "-e", "trace=fdatasync,execve", "cordon", "run", "--", "/bin/true")).want(t, 0)
	before, _, ran := strings.Cut(f.read("trace"), `execve("/bin/true"`)
	_, sync, began := strings.Cut(before, "audit.jsonl>")
	if !ran || !began || !strings.HasPrefix(sync, ") = 0") && !strings.Contains(sync, "fdatasync resumed>") {
		t.Errorf("the log was not flushed before the exec:\n%s", before)
	}
}

func TestAuditNoRecordNoRun(t *testing.T) {
	t.Parallel()
	f := rootFixture(t)
	// The disk is a tmpfs of one page, which the key takes.
	f.mkdir("state")
	f.inMountNamespace("mount -t tmpfs -o size=4k none "+f.state, "cordon", "run", "--", "touch", "ran").want(t, 103, "audit record could not be written", "no space left")
	if f.exists("ws/ran") {
		t.Error("the command ran with no record")
	}
	f.inMountNamespace("mount -t tmpfs -o size=64k none "+f.state, "cordon", "run", "--", "touch", "ran").want(t, 0)
	f.read("ws/ran")
}

func TestAuditManyProcessesAndATornLine(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.finish(f.plain("bash", "-c", "for i in {1..8}; do cordon run -- echo $i & done; wait")).want(t, 0)
	f.cordon("audit", "verify").want(t, 0, "ok: 16 records")

	check(t, os.Truncate(f.path("state/audit.jsonl"), int64(len(f.read("state/audit.jsonl"))-50)))
	f.cordon("audit", "verify").want(t, 0, "line 16 was torn", "ok: 15 records")
	f.cordon("run", "--", "true").want(t, 0)
	f.cordon("audit", "verify").want(t, 0, "line 16 was torn", "ok: 17 records")
}
