package pid1

import (
	"fmt"
	"runtime"

	landlocksys "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// A spawner is the thread that starts jobs, and the only one of the init under Landlock.
//
// Jobs inherit its domain, and so share one. In domains of their own they could
// not signal, debug or connect to each other, as the commands of one shell can.
type spawner chan func()

// newSpawner closes the ruleset. Closing the spawner ends its thread.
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
	// Landlock judges a signal to the init by its first thread, which must stay outside.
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
	if ready <- err; err == nil {
		for work := range s {
			work()
		}
	}
}

func (s spawner) do(work func()) {
	done := make(chan struct{})
	s <- func() {
		defer close(done)
		work()
	}
	<-done
}
