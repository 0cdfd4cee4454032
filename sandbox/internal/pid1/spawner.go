package pid1

import (
	"fmt"
	"runtime"

	landlocksys "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

// A spawner is the thread that starts jobs, or creates the threads that do. They are the only threads of pid 1 that
// Landlock and the jobs' seccomp filter restrict.
//
// Jobs inherit the thread's Landlock domain, and so all share one. In separate domains they could
// not signal, debug or connect to each other, as the commands of one shell can.
type spawner chan func()

// newSpawner starts the thread. Closing the spawner ends the thread.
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
	err := rules.apply()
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

// splitOffHelpers starts the thread that starts helpers, and returns the socket that leads to it.
// It must run on the spawner's thread.
//
// It then applies the same rules again, which puts the jobs in a domain beneath that of the helpers. A helper so
// has exactly a job's access, to the jobs' own files in /proc too, and no job can signal or trace it.
func splitOffHelpers(rules ruleset) (*wire.ForkSocket, error) {
	socket, err := wire.NewForkSocket()
	if err != nil {
		return nil, err
	}
	err = socket.HandOver(func(fd int) error { return serveForks(fd, true) })
	if err != nil {
		return nil, err
	}
	err = rules.apply()
	if err != nil {
		return nil, fmt.Errorf("applying the Landlock rules: %w", err)
	}
	return socket, nil
}

// apply puts the calling thread in a new Landlock domain.
func (r ruleset) apply() error {
	if r.fd == noFD {
		return nil
	}
	return landlocksys.LandlockRestrictSelf(r.fd, 0)
}

func (r ruleset) close() {
	if r.fd != noFD {
		unix.Close(r.fd)
	}
}
