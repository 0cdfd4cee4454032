package cli

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// stopGrace is how long a command may outlive the SIGTERM or SIGHUP that was passed on to it.
	stopGrace = 5 * time.Second
	// lastGrace takes its place when a SIGINT came first. That is how GitHub's runner cancels,
	// and it kills 2.5 s after its SIGTERM, by when the record and the result must be written.
	lastGrace = time.Second
	// deliveryTime lets a SIGSTOP reach the job before we stop, and can no longer send it.
	deliveryTime = 100 * time.Millisecond
)

// catchSignals returns the signals to pass on. Whoever tells cordon to stop is
// owed that it stops, so a command that ignores them is cancelled after stopGrace.
func catchSignals(cancel func(), console *console) <-chan os.Signal {
	// With these ignored, a closed output and a terminal that we are in the background of are plain errors.
	signal.Ignore(syscall.SIGPIPE, syscall.SIGTTIN)

	const backlog = 16
	caught, passed := make(chan os.Signal, backlog), make(chan os.Signal, backlog)
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP} {
		if !signal.Ignored(sig) { // as under nohup
			signal.Notify(caught, sig)
		}
	}
	pass := func(sig os.Signal) {
		select {
		case passed <- sig:
		default:
		}
	}
	go func() {
		grace := stopGrace
		for sig := range caught {
			switch sig {
			case syscall.SIGINT:
				grace = lastGrace
			case syscall.SIGTSTP:
				if console != nil {
					console.suspending.Store(true) // it follows when the job has stopped
					break
				}
				// The job must not run on while the clock that would end it is stopped.
				pass(syscall.SIGSTOP)
				time.Sleep(deliveryTime)
				raise(syscall.SIGSTOP)
				sig = syscall.SIGCONT
			case syscall.SIGTERM, syscall.SIGHUP:
				time.AfterFunc(grace, cancel)
			}
			pass(sig)
		}
	}()
	return passed
}

// raise returns only after the signal has taken effect, which kill does not promise.
func raise(sig syscall.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig) // it cannot fail on our own thread
}

func isTerminal(f *os.File) bool {
	_, err := unix.IoctlGetTermios(int(f.Fd()), unix.TCGETS)
	return err == nil
}

// dieOfInterrupt ends this process as Ctrl-C ended the command. A shell takes a
// plain exit for "handled", and would carry on with its loop. It shows 130 either way.
// Where a raw terminal gave the key to the job alone, a calling script is owed the signal too.
func dieOfInterrupt(withGroup bool) {
	signal.Reset(syscall.SIGINT)
	if withGroup {
		_ = unix.Kill(0, syscall.SIGINT) // our own group is always there
	}
	raise(syscall.SIGINT)
}
