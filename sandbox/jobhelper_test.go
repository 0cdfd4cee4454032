package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/fileop"
)

// shellHelper runs each request as a script. It does not protect itself, as the file tools' helper does.
func shellHelper(script string) HelperCall {
	c := shell(`while read -r line; do eval "$line"; done`, nil)
	return HelperCall{Command: c, Request: []byte(script), MaxResponse: 100, Keep: true}
}

func (r *jobRig) ask(call HelperCall) string {
	r.t.Helper()
	reply, err := r.CallHelper(r.t.Context(), call)
	check(r.t, errors.Join(err, reply.Err))
	return strings.TrimSpace(string(reply.Response))
}

func (r *jobRig) askFileTool(request fileop.Request) (response fileop.Response) {
	r.t.Helper()
	line, err := json.Marshal(request)
	check(r.t, err)
	c := Command{Path: "/proc/self/exe", Args: []string{"cordon", fileop.Argument}}
	text := r.ask(HelperCall{Command: c, Request: line, MaxResponse: 1 << 20, Keep: true})
	check(r.t, json.Unmarshal([]byte(text), &response))
	return response
}

func (r *jobRig) idleHelper() *Job {
	r.helpers.mu.Lock()
	defer r.helpers.mu.Unlock()
	return r.helpers.idle.job
}

func TestHelperIsKeptAndReplaced(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *jobRig) {
		pid := shellHelper("echo $$")
		for name, lose := range map[string]func(){
			"it was killed": func() { check(t, r.idleHelper().Signal(unix.SIGKILL)); waitForJob(t, r.idleHelper()) },
			"it expired":    r.helpers.expire,
			"it was not to be kept": func() {
				once := pid
				once.Keep = false
				r.ask(once)
			},
			"there is a new mount": func() { r.grantDirectory() },
		} {
			first := r.ask(pid)
			old := r.idleHelper()
			check(t, old.Signal(unix.SIGSTOP))
			if again := r.ask(pid); again != first {
				t.Fatalf("helper %s was followed by %s", first, again)
			}
			lose()
			if next := r.ask(pid); next == first || next == "" {
				t.Errorf("%s, and helper %s was followed by %q", name, first, next)
			}
			waitForJob(t, old)
		}

		// A request that has been read is not repeated.
		reply, err := r.CallHelper(t.Context(), shellHelper("echo x >>"+r.work+"/count; echo why >&2; exit 3"))
		count, _ := os.ReadFile(r.work + "/count") // An error shows as the wrong count.
		if err != nil || reply.Response != nil || reply.Exit.Code != 3 || string(reply.Stderr)+string(count) != "why\nx\n" {
			t.Errorf("%+v, %v, with the count %q", reply, err, count)
		}
		reply, err = r.CallHelper(t.Context(), shellHelper("yes | tr -d '\\n'"))
		if err != nil || !errors.Is(reply.Err, errLongResponse) {
			t.Errorf("%+v, %v", reply, err)
		}
		r.awaitJobCount(0)
	})
}

func TestHelperWaitsForBeforeExec(t *testing.T) {
	r := newJobRig(t, HostOptions{})
	touch, refusal := shellHelper("touch "+r.work+"/ran; echo"), errors.New("refused")
	refused := touch
	refused.Command.BeforeExec = func() error { return refusal }
	for _, state := range []string{"new", "idle"} {
		_, err := r.CallHelper(t.Context(), refused)
		r.awaitJobCount(0)
		if !errors.Is(err, refusal) || r.has("ran") {
			t.Fatalf("with a %s helper, it ran: %v; the error is %v", state, r.has("ran"), err)
		}
		r.ask(shellHelper("echo"))
	}
	if r.ask(touch); !r.has("ran") {
		t.Error("the control did not run")
	}
}

func TestBlockedHelperCallStallsNoOtherAndIsCancelled(t *testing.T) {
	withAndWithoutCgroups(t, func(t *testing.T, r *jobRig) {
		r.ask(shellHelper("echo"))
		blocked := r.idleHelper()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var reply HelperReply
		var err error
		returned := make(chan struct{})
		go func() {
			defer close(returned)
			reply, err = r.CallHelper(ctx, shellHelper("touch "+r.work+"/blocked; sleep 300"))
		}()
		pollUntil(t, "the call to block", func() bool { return r.has("blocked") })
		if got := r.ask(shellHelper("echo other")) + output(t, r.Sandbox, "echo job"); got != "otherjob\n" {
			t.Errorf("got %q", got)
		}
		cancel()
		pollUntil(t, "the call to return", func() bool { return isClosed(returned) })
		if err != nil || !reply.Exit.Interrupted || reply.Response != nil || !isClosed(blocked.done) {
			t.Errorf("%+v, %v", reply, err)
		}
		r.awaitJobCount(1)
	})
}

func TestHelperHasItsLimits(t *testing.T) {
	r := spareRig(t)
	limited := func(script string) HelperCall {
		call := shellHelper(script)
		call.Command.Limits.Memory = 32 << 20
		return call
	}
	// The first helper keeps 6 MB, which the next call must not lack.
	const keep = "x=$(head -c %d /dev/zero | tr '\\0' x); echo $$"
	if first := r.ask(limited(fmt.Sprintf(keep, 6<<20))); first == "" || first == r.ask(limited("echo $$")) {
		t.Errorf("helper %q was kept", first)
	}
	reply, err := r.CallHelper(t.Context(), limited(fmt.Sprintf(keep, 64<<20)))
	if err != nil || !slices.Contains(reply.Exit.LimitsHit, LimitMemory) {
		t.Errorf("%+v, %v", reply, err)
	}
}

func TestJobCannotReachTheFileHelper(t *testing.T) {
	r := spareRig(t)
	control := r.runningProcess()
	// The helper sees as much of a job as another job does.
	path := fmt.Sprintf("/proc/%d/maps", control.inside)
	if got := r.askFileTool(fileop.Request{Op: fileop.Read, Path: path, FirstLine: 1, LastLine: 1}); got.Text == "" {
		t.Errorf("%+v", got)
	}
	helper := processOf(t, r.idleHelper())
	if got := r.reach(helper); got != "" {
		t.Errorf("a job has reached its\n%s", got)
	}
	if got := r.reach(control); got != fullReach {
		t.Errorf("the control reached only\n%s", got)
	}

	// Scopes came with the sixth version.
	const signal = "kill -KILL %d 2>/dev/null && echo sent"
	if got := r.beside(signal, helper.inside); got != "" && r.Isolation().LandlockABI >= 6 {
		t.Error("a job has signalled it")
	}
	if got := r.beside(signal, control.inside); got != "sent\n" {
		t.Errorf("the control printed %q", got)
	}
}

func TestFileHelperHasAJobsAccess(t *testing.T) {
	r := newJobRig(t, HostOptions{})
	check(t, os.WriteFile(r.work+"/secret", []byte("canary\n"), 0o644))
	read := fileop.Request{Op: fileop.Read, Path: r.work + "/secret", FirstLine: 1, LastLine: 1}
	if got := r.askFileTool(read); got.Text != "1. canary" {
		t.Fatalf("the control got %+v", got)
	}
	helper := r.idleHelper()
	check(t, r.Restrict([]Restriction{{Path: read.Path, Masked: true}}))
	if got := r.askFileTool(read); strings.Contains(got.Text, "canary") || r.idleHelper() != helper {
		t.Errorf("after a mask: %+v", got)
	}
	if got := r.askFileTool(fileop.Request{Op: fileop.Write, Path: r.grantDirectory() + "/new"}); got.Error != "" {
		t.Errorf("after a mount: %+v", got)
	}

	const layers = "grep -E '^(Seccomp|NoNew|CapEff)' /proc/self/status | tr -d '[:space:]'; echo"
	if got, want := r.ask(shellHelper(layers))+"\n", output(t, r.Sandbox, layers); got != want {
		t.Errorf("a helper has %q, and a job %q", got, want)
	}
	// Only Landlock keeps a process from signalling pid 1.
	const landlock = "kill -0 1 2>/dev/null; echo $?"
	if got, want := r.ask(shellHelper(landlock))+"\n", output(t, r.Sandbox, landlock); got != want {
		t.Errorf("a helper got %q, and a job %q", got, want)
	}
}
