//go:build soak

package soak

import (
	"context"
	"errors"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

// A trial is a server under load, with one more client for the test's own calls.
type trial struct {
	*load
	ledger  *ledger
	witness *soakClient
	scratch string
}

func beginTrial(f *harness.Fixture, l *ledger, tokens []string) *trial {
	f.T.Helper()
	s := serveSoak(f)
	// The first client uses the revision without sessions, so it can stay idle without timing out.
	tr := &trial{s.startLoad(l, tokens), l, s.connectAll(l, []string{s.watcher})[0], s.name()}
	tr.wantWorking("")
	return tr
}

func (tr *trial) touch(session string) supervisor.Result {
	tr.T.Helper()
	result, err := tr.witness.touch(session)
	harness.Check(tr.T, err)
	return result
}

func (tr *trial) wantWorking(session string) {
	tr.T.Helper()
	if result := tr.touch(session); result.Status != supervisor.StatusSuccess {
		tr.T.Errorf("session %q: %v", session, unexpected(result))
	}
}

// wantClear checks that each result has an error from cordon that matches the regular expression cause. It reports each
// other message once.
func (tr *trial) wantClear(cause string, results ...supervisor.Result) {
	tr.T.Helper()
	pattern, reported := regexp.MustCompile(cause), map[string]bool{}
	for _, result := range results {
		said := "no error"
		if result.Error != nil {
			said = strconv.Itoa(result.Error.Code) + ": " + result.Error.Message
		}
		if !pattern.MatchString(said) && !reported[said] {
			reported[said] = true
			tr.T.Errorf("want an error like %q: %v", cause, unexpected(result))
		}
	}
}

// conclude checks that the load has recovered, that calls failed for no other cause, that no record is lost, and that
// nothing is left behind.
func (tr *trial) conclude(cause string) {
	tr.T.Helper()
	tr.wantWorking("after the fault")
	tr.awaitProgress()
	tr.halt()
	tr.witness.close()
	failures, unanswered := tr.sofar()
	tr.wantClear(cause, failures...)
	if err := errors.Join(unanswered...); err != nil {
		tr.T.Error(err)
	}
	tr.stop()
	tr.WantNothingLeft(tr.scratch)
	wantRecords(tr.Fixture, tr.ledger)
}

// noFailure is a cause that nothing matches.
const noFailure = `^$`

// startStubborn returns a function that waits for the end of a call which would never end by itself.
func (tr *trial) startStubborn() func() (supervisor.Result, error) {
	var result supervisor.Result
	ended := make(chan error, 1)
	go func() {
		var err error
		result, err = tr.witness.bash(context.Background(),
			harness.Arguments{Command: harness.Stubborn + "sleep 300 # " + tr.ledger.newMark()})
		ended <- err
	}()
	tr.AwaitStubborn()
	return func() (supervisor.Result, error) {
		err := <-ended
		return result, err
	}
}

func TestSoakKilledServer(t *testing.T) {
	f, l := soakFixture(t), newLedger()
	tokens := lastingTokens(f, loadClients)
	killed := beginTrial(f, l, tokens)
	wait := killed.startStubborn()
	_ = killed.end(syscall.SIGKILL)
	if result, err := wait(); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a call to a killed server must fail, and not hang: %+v, %v", result, err)
	}
	killed.halt()
	failures, _ := killed.sofar()
	killed.wantClear(noFailure, failures...)
	harness.Eventually(t, "the end of every process", func() bool { return len(f.Processes()) == 0 })

	restarted := beginTrial(f, l, tokens)
	harness.Eventually(t, "the killed server's scratch directory and cgroups to be swept", func() bool {
		return len(f.Traces(killed.scratch)) == 0
	})
	restarted.conclude(noFailure)
}

func TestSoakKilledPid1(t *testing.T) {
	const cause = `^103: .*its init ended`
	f := soakFixture(t)
	tr := beginTrial(f, newLedger(), lastingTokens(f, loadClients))
	wait := tr.startStubborn()
	for _, p := range f.Processes() {
		// A job has pid 1's command line between its fork and its exec, so check the pid too.
		status, _ := os.ReadFile("/proc/" + strconv.Itoa(p.PID) + "/status")
		if strings.Contains(p.Cmdline, "cordon-resident-init") && regexp.MustCompile(`NSpid:.*\t1\n`).Match(status) {
			harness.Check(t, syscall.Kill(p.PID, syscall.SIGKILL))
		}
	}
	result, err := wait()
	harness.Check(t, err)
	tr.wantClear(cause, result)
	tr.ledger.enter(markPattern.FindString(result.Command),
		owed{id: result.ID, status: result.Status, errorText: "its init ended"})
	tr.wantWorking("")
	tr.conclude(cause)
}

// Locking the main thread here keeps tests off it. That thread can never exit, and /proc/self shows its mounts.
func init() { runtime.LockOSThread() }

// mountSmallDisk mounts a tmpfs that only this goroutine and the processes that it starts can see.
func mountSmallDisk(f *harness.Fixture, dir string, size int) {
	// The thread stays locked, so that it ends with the test and takes the namespace with it.
	runtime.LockOSThread()
	harness.Check(f.T, syscall.Unshare(syscall.CLONE_NEWNS))
	harness.Check(f.T, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""))
	harness.Check(f.T, syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=0700,size="+strconv.Itoa(size)))
	f.T.Cleanup(func() { harness.Check(f.T, syscall.Unmount(dir, syscall.MNT_DETACH)) })
}

func TestSoakFullDisk(t *testing.T) {
	const cause, size = `^103: .*audit.*no space left on device`, 32 << 20
	f := soakFixture(t)
	mountSmallDisk(f, f.Mkdir("state"), size)
	tr := beginTrial(f, newLedger(), lastingTokens(f, loadClients))
	ballast := f.Path("state/ballast")
	if err := os.WriteFile(ballast, make([]byte, size), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	tr.awaitFailures()
	tr.wantClear(cause, tr.touch(""), tr.touch("during the fault"))
	harness.Check(t, os.Remove(ballast))
	tr.wantWorking("")
	tr.conclude(cause)
}

func TestSoakDeletedWorkspace(t *testing.T) {
	f := soakFixture(t)
	path := regexp.QuoteMeta(f.Workspace)
	cause := `^10[23]: .*(` + path + `: no such file|deleted or replaced ` + path + `)`
	tr := beginTrial(f, newLedger(), lastingTokens(f, loadClients))
	wantNewWorkspace := func(when string) {
		t.Helper()
		f.Write("ws/.env", "secret")
		f.Write("ws/file", when)
		result, err := tr.witness.bash(context.Background(),
			harness.Arguments{Command: "cat file; grep secret .env; echo > written"})
		harness.Check(t, err)
		if result.Stdout != when || !f.Exists("ws/written") {
			t.Errorf("%s: %v", when, unexpected(result))
		}
	}

	harness.Check(t, os.RemoveAll(f.Workspace))
	tr.wantClear(cause, tr.touch(""), tr.touch("during the fault"))
	tr.awaitFailures()
	wantNewWorkspace("made again after a call had failed")
	tr.awaitProgress()

	harness.Check(t, os.RemoveAll(f.Workspace))
	wantNewWorkspace("made again between two calls")
	tr.conclude(cause)
}
