//go:build soak

package test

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
)

// A trial is a server under load, with one more client for the test's own calls.
type trial struct {
	*load
	ledger  *ledger
	witness *soakClient
	scratch string
}

func (f *fixture) beginTrial(l *ledger, tokens []string) *trial {
	f.t.Helper()
	s := f.serveSoak()
	// A first client has no protocol session, so the witness can wait without timing out.
	tr := &trial{s.startLoad(l, tokens), l, s.connectAll(l, []string{s.watcher})[0], s.name()}
	tr.wantWorking("")
	return tr
}

func (tr *trial) touch(session string) supervisor.Result {
	tr.t.Helper()
	result, err := tr.witness.touch(session)
	check(tr.t, err)
	return result
}

func (tr *trial) wantWorking(session string) {
	tr.t.Helper()
	if result := tr.touch(session); result.Status != supervisor.StatusSuccess {
		tr.t.Errorf("session %q: %v", session, unexpected(result))
	}
}

// wantClear wants an error of cordon's own that matches the cause. It reports each other wording once.
func (tr *trial) wantClear(cause string, results ...supervisor.Result) {
	tr.t.Helper()
	pattern, reported := regexp.MustCompile(cause), map[string]bool{}
	for _, result := range results {
		said := "no error"
		if result.Error != nil {
			said = strconv.Itoa(result.Error.Code) + ": " + result.Error.Message
		}
		if !pattern.MatchString(said) && !reported[said] {
			reported[said] = true
			tr.t.Errorf("want an error like %q: %v", cause, unexpected(result))
		}
	}
}

// conclude wants the load to have recovered, having failed for no other cause, and nothing to be lost or left.
func (tr *trial) conclude(cause string) {
	tr.t.Helper()
	tr.wantWorking("after the fault")
	tr.awaitProgress()
	tr.halt()
	tr.witness.close()
	failures, unanswered := tr.sofar()
	tr.wantClear(cause, failures...)
	if err := errors.Join(unanswered...); err != nil {
		tr.t.Error(err)
	}
	tr.stop()
	tr.wantNothingLeft(tr.scratch)
	tr.wantRecords(tr.ledger)
}

// noFailure is a cause that nothing matches.
const noFailure = `^$`

// startStubborn returns a function that waits for the end of a call which would never end by itself.
func (tr *trial) startStubborn() func() (supervisor.Result, error) {
	var result supervisor.Result
	ended := make(chan error, 1)
	go func() {
		var err error
		result, err = tr.witness.bash(context.Background(), arguments{Command: stubborn + "sleep 300 # " + tr.ledger.newMark()})
		ended <- err
	}()
	tr.awaitStubborn()
	return func() (supervisor.Result, error) {
		err := <-ended
		return result, err
	}
}

func TestSoakKilledServer(t *testing.T) {
	f, l := soakFixture(t), newLedger()
	tokens := f.lastingTokens(loadClients)
	killed := f.beginTrial(l, tokens)
	wait := killed.startStubborn()
	_ = killed.end(syscall.SIGKILL)
	if result, err := wait(); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a call to a killed server must fail, and not hang: %+v, %v", result, err)
	}
	killed.halt()
	failures, _ := killed.sofar()
	killed.wantClear(noFailure, failures...)
	eventually(t, "the end of every process", func() bool { return len(f.processes()) == 0 })

	restarted := f.beginTrial(l, tokens)
	eventually(t, "the killed server's folder and cgroups to be swept", func() bool { return len(f.traces(killed.scratch)) == 0 })
	restarted.conclude(noFailure)
}

func TestSoakKilledInit(t *testing.T) {
	const cause = `^103: .*its init ended`
	f := soakFixture(t)
	tr := f.beginTrial(newLedger(), f.lastingTokens(loadClients))
	wait := tr.startStubborn()
	for _, p := range f.processes() {
		// A job that has been forked, and has yet to exec, has the init's name too.
		status, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/status")
		if strings.Contains(p.cmdline, "cordon-resident-init") && regexp.MustCompile(`NSpid:.*\t1\n`).Match(status) {
			check(t, syscall.Kill(p.pid, syscall.SIGKILL))
		}
	}
	result, err := wait()
	check(t, err)
	tr.wantClear(cause, result)
	tr.ledger.enter(markPattern.FindString(result.Command), owed{id: result.ID, status: result.Status, errorText: "its init ended"})
	tr.wantWorking("")
	tr.conclude(cause)
}

// This keeps tests off the first thread, which cannot end, and whose mounts /proc/self shows.
func init() { runtime.LockOSThread() }

// mountSmallDisk mounts a tmpfs that only this goroutine and the processes that it starts can see.
func (f *fixture) mountSmallDisk(dir string, size int) {
	// The thread stays locked, so that it ends with the test and takes the namespace with it.
	runtime.LockOSThread()
	check(f.t, syscall.Unshare(syscall.CLONE_NEWNS))
	check(f.t, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""))
	check(f.t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=0700,size="+strconv.Itoa(size)))
	f.t.Cleanup(func() { check(f.t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
}

func TestSoakFullDisk(t *testing.T) {
	const cause, size = `^103: .*audit.*no space left on device`, 32 << 20
	f := soakFixture(t)
	f.mountSmallDisk(f.mkdir("state"), size)
	tr := f.beginTrial(newLedger(), f.lastingTokens(loadClients))
	ballast := f.path("state/ballast")
	if err := os.WriteFile(ballast, make([]byte, size), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	tr.awaitFailures()
	tr.wantClear(cause, tr.touch(""), tr.touch("during the fault"))
	check(t, os.Remove(ballast))
	tr.wantWorking("")
	tr.conclude(cause)
}

func TestSoakDeletedWorkspace(t *testing.T) {
	f := soakFixture(t)
	path := regexp.QuoteMeta(f.workspace)
	cause := `^10[23]: .*(` + path + `: no such file|deleted or replaced ` + path + `)`
	tr := f.beginTrial(newLedger(), f.lastingTokens(loadClients))
	wantNewWorkspace := func(when string) {
		t.Helper()
		f.write("ws/.env", "secret")
		f.write("ws/file", when)
		result, err := tr.witness.bash(context.Background(), arguments{Command: "cat file .env; echo > written"})
		check(t, err)
		if result.Stdout != when || !f.exists("ws/written") {
			t.Errorf("%s: %v", when, unexpected(result))
		}
	}

	check(t, os.RemoveAll(f.workspace))
	tr.wantClear(cause, tr.touch(""), tr.touch("during the fault"))
	tr.awaitFailures()
	wantNewWorkspace("made again after a call had failed")
	tr.awaitProgress()

	check(t, os.RemoveAll(f.workspace))
	wantNewWorkspace("made again between two calls")
	tr.conclude(cause)
}
