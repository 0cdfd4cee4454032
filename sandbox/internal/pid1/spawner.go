package pid1

import (
	"fmt"
	"runtime"

	landlocksys "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// A spawner is the thread that starts jobs, and the only thread of pid 1 that Landlock and the jobs'
// seccomp filter restrict.
//
// Jobs inherit the thread's Landlock domain, and so all share one. In separate domains they could
// not signal, debug or connect to each other, as the commands of one shell can.
type spawner chan func()

// newSpawner starts the thread, and closes the ruleset's descriptor. Closing the spawner ends the thread.
func newSpawner(rules ruleset) (spawner, error) {
	s, ready := make(spawner), make(chan error)
	go s.serve(rules, ready)
	if err := <-ready; err != nil {
		return nil, fmt.Errorf("applying the Landlock rules: %w", err)
	}
	return s, nil
}

func (s spawner) serve(rules ruleset, ready chan<- error) {
	runtime.LockOSThread()
	// Landlock checks a signal to pid 1 against its first thread, which must stay outside the jobs' domain.
	// While this goroutine holds the first thread, the next one is sure to get another.
	if unix.Gettid() == unix.Getpid() {
		defer runtime.UnlockOSThread()
		other := make(chan error)
		go s.serve(rules, other)
		ready <- <-other
		return
	}
	var err error
	if rules.fd != noFD {
		err = landlocksys.LandlockRestrictSelf(rules.fd, 0)
		unix.Close(rules.fd)
	}
	ready <- err
	if err != nil {
		return
	}
	for work := range s {
		work()
	}
}

// do calls work on the spawner's thread, and waits for it.
func (s spawner) do(work func()) {
	done := make(chan struct{})
	s <- func() {
		defer close(done)
		work()
	}
	<-done
}
