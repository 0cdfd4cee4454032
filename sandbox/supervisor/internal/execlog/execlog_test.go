package execlog

import (
	"log/slog"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

// A rig has a clock that stands still unless a test moves it. Its log takes every record, and stores none.
type rig struct {
	recorder *recorder.Recorder
	shares   Shares
	now      time.Time
	session  string
}

func newRig() *rig {
	return &rig{recorder: recorder.New(&policy.Config{}, nil, slog.New(slog.DiscardHandler)), now: time.Now()}
}

func (r *rig) job(user string) *Job {
	j := New(Options{
		Start: audit.Record{ID: "job", User: user, Session: r.session}, Recorder: r.recorder, Shares: &r.shares,
		Logger: slog.New(slog.DiscardHandler), Now: func() time.Time { return r.now },
	})
	j.flushTimeout = time.Minute
	return j
}

// add makes count execs, and returns how many of them got a record.
func add(j *Job, count int, path string) int64 {
	before, _ := j.Summary()
	for range count {
		j.Add(sandbox.Exec{Path: path})
	}
	after, _ := j.Summary()
	return int64(count) - (after.Unrecorded - before.Unrecorded)
}

func TestRepeatsAreBoundedAndHideNoNewProgram(t *testing.T) {
	r := newRig()
	j := r.job("ann")
	if got := add(j, 2*repeatBurst, "/bin/true"); got != 1+repeatBurst {
		t.Errorf("%d execs at once got a record", got)
	}
	total := int64(repeatBurst)
	for range 2 * maxRepeats / repeatsPerSecond {
		r.now = r.now.Add(time.Second)
		total += add(j, repeatsPerSecond, "/bin/true")
	}
	if total != maxRepeats || add(j, 2, "/bin/other") != 1 {
		t.Errorf("%d repeats got a record, or a new program did not get just one", total)
	}
	for i := range maxPrograms {
		j.Add(sandbox.Exec{Path: "/" + strconv.Itoa(i)})
	}
	execs, programs := j.Summary()
	if len(programs) != maxPrograms || programs[0].Count != 2*repeatBurst+2*maxRepeats ||
		execs.Count-execs.Unrecorded != maxRepeats+maxPrograms {
		t.Errorf("got %+v, and %d programs that start with %+v", execs, len(programs), programs[0])
	}
}

func TestOneCallerCannotFillTheLog(t *testing.T) {
	r := newRig()
	// Each of these bytes takes six in the log.
	r.session = strings.Repeat("\x01", 1<<16)
	const enough = shareBytes / (6 << 16)
	written := add(r.job("ann"), enough, "/bin/true") + add(r.job("ann"), 2, "/bin/true")
	if written >= enough || written < enough/2 {
		t.Errorf("%d records were written, and %d would fill the share", written, enough)
	}
	if add(r.job("ann"), 2, "/bin/other") != 1 || add(r.job("bob"), 2, "/bin/true") != 2 {
		t.Error("a full share must leave room for a new program only, and must not affect another caller")
	}
	r.now = r.now.Add(shareInterval)
	if add(r.job("ann"), 2, "/bin/true") != 2 {
		t.Error("the share was not renewed")
	}
}

func TestRecordsThatTheLogRefusesAreCounted(t *testing.T) {
	r := newRig()
	config := &policy.Config{StateDir: os.DevNull, Audit: policy.Audit{Enabled: true}}
	r.recorder = recorder.New(config, nil, slog.New(slog.DiscardHandler))
	if got := add(r.job("ann"), 3, "/bin/true"); got != 0 {
		t.Errorf("%d execs count as recorded", got)
	}
}

func TestASlowLogHoldsUpNeitherExecsNorTheResult(t *testing.T) {
	env, r := testenv.New(t, ""), newRig()
	r.recorder = env.Recorder
	j := r.job("ann")
	add(j, 1, "/bin/true")
	release := env.HoldLock(audit.FileName)
	j.flushTimeout = time.Millisecond
	if got := add(j, 5, "/bin/true"); got != 0 {
		t.Errorf("%d execs count as recorded", got)
	}
	release()
	j.flushTimeout = time.Minute
	if execs, _ := j.Summary(); int(execs.Count-execs.Unrecorded) != len(env.Records(audit.Exec)) {
		t.Errorf("got %+v, and the log has %d records", execs, len(env.Records(audit.Exec)))
	}
}
