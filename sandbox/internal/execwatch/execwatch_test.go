package execwatch

import (
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/profiles"
	"github.com/cordon/cordon/sandbox/internal/seccomp"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The test stands in for pid 1. It watches one thread of its own, and the processes that the thread starts.
func TestExecsGoOnWhenTheirInspectionHangs(t *testing.T) {
	relay, fds, err := seccomp.NewRelay()
	check(t, err)
	initEnd, err := seccomp.OpenRelay(fds)
	check(t, err)
	defer initEnd.Close()
	programs, err := seccomp.Compile(profiles.Seccomp())
	check(t, err)
	filter, err := programs.Jobs.WithExecs()
	check(t, err)

	const count = maxInspections + 2
	reported, hanging := make(chan Exec, count), make(chan struct{}, count)
	w := newWatcher(relay, Options{
		ReporterFor: func(int) func(Exec) { return func(e Exec) { reported <- e } },
		Fail:        func(err error) { t.Error(err) },
	})
	w.timeout = 20 * time.Millisecond
	w.inspect = func(seccomp.Call, *memory) (Exec, bool) {
		hanging <- struct{}{}
		<-t.Context().Done()
		return Exec{}, true
	}

	var thread sync.WaitGroup
	thread.Go(func() {
		// The thread ends with this goroutine, and its filter with it.
		runtime.LockOSThread()
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) // Loading the filter fails without it.
		listener, err := filter.LoadOnThread()
		if err == nil {
			err = initEnd.HandOver(listener)
		}
		if err == nil {
			err = w.start()
		}
		if err != nil {
			t.Error(err)
			return
		}
		// The thread that forks cannot be preempted until the exec, so a collection would wait for it, and it for us.
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
		for range count {
			err := exec.Command("/usr/bin/true").Run()
			if err != nil {
				t.Error(err)
			}
		}
	})
	thread.Wait()
	if len(reported) != count || len(hanging) > maxInspections {
		t.Fatalf("%d of %d execs were reported, and %d inspections hang", len(reported), count, len(hanging))
	}
	if e := <-reported; !strings.Contains(e.Doubt, "could not be read within") {
		t.Errorf("reported %+v", e)
	}
}

// FuzzArguments reads a vector from a page of any content, which lies between pages that are not mapped.
func FuzzArguments(f *testing.F) {
	const base = 1 << 20
	f.Add([]byte("\x10\x00\x10\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00name\x00"), uint16(0))
	f.Add([]byte(strings.Repeat("\x00\x00\x10\x00\x00\x00\x00\x00", 512)), uint16(0))
	f.Add([]byte(strings.Repeat("x", 4096)), uint16(4093))
	f.Fuzz(func(t *testing.T, content []byte, offset uint16) {
		mapped := make([]byte, os.Getpagesize())
		copy(mapped, content)
		var m memory
		m.reset(func(address uint64, buffer []byte) ([]byte, error) {
			if address != base {
				return nil, unix.EFAULT
			}
			return buffer[:copy(buffer, mapped)], nil
		})
		args, _, _ := m.argsAt(base + uint64(offset))
		for _, arg := range args {
			if len(args) > maxArgs || !strings.Contains(string(mapped), arg+"\x00") {
				t.Fatalf("%q, one of %d arguments, is not a whole string of the page", arg, len(args))
			}
		}
	})
}
