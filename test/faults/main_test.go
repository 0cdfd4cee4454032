// Package faults runs the built binary while its system calls fail or its descriptors run out, and checks that it fails
// closed, keeps its deadlines and recovers.
//
// The binary has no hook for this. It starts under a seccomp filter that hands chosen system calls to the test, which
// lets each one through or answers it with an errno (injector_test.go). One trial is a fresh directory tree with
// canaries in it (canaries_test.go), a fresh cordon, one scenario (scenarios_test.go) and one fault. A sweep first runs
// each scenario with no fault, to count its calls, and then runs a trial for each N that it picks (sweep_test.go).
//
// Two variables steer TestFaultSweep:
//
//	CORDON_FAULTS_SEED=7                               picks another sample
//	CORDON_FAULTS_ONLY=root/start/open/37/once/EMFILE  runs one trial
//
// CORDON_FAULTS_ONLY also takes a prefix, such as user/job/mount, and then runs every trial that starts with it:
// each N, once and as a burst. Cordon's goroutines race, so the Nth call can differ by a few places between runs.
package faults

import (
	"runtime"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// The injector puts a filter on a thread and then lets that thread exit. Go never ends the main thread, so the main
// goroutine keeps it.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	// Every filtered call waits for an injector, so an injector must never wait for another goroutine's processor.
	runtime.GOMAXPROCS(2 * parallelTrials)
	harness.Main(m)
}
