package sandbox

import (
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/stdio"
)

// A Terminal describes a job's private pseudo-terminal. It is the job's controlling terminal and its
// standard input and output. If Command.Stderr is nil, it is also the job's standard error.
type Terminal struct {
	Size WindowSize
	// Resized carries later sizes.
	Resized <-chan WindowSize
	// Modes are the initial settings. If Modes is nil, they are the kernel's defaults.
	Modes *unix.Termios
	// Suspended is called when the job's main process stops, as at Ctrl-Z. The job resumes when it returns.
	Suspended func()
}

// A WindowSize is in characters.
type WindowSize struct{ Rows, Columns uint16 }

// terminalConfig describes t to package stdio. It returns nil if t is nil.
func (s *Sandbox) terminalConfig(t *Terminal) *stdio.Terminal {
	if t == nil {
		return nil
	}
	openMaster := func(flags int) (int, error) { return s.ns.Open("/dev/pts/ptmx", flags) }
	return &stdio.Terminal{OpenMaster: openMaster, Rows: t.Size.Rows, Columns: t.Size.Columns, Modes: t.Modes}
}

// serveTerminal passes on changes of size, and handles stops, until the job ends.
func (j *Job) serveTerminal(t *Terminal) {
	resized := t.Resized
	for {
		select {
		case size, open := <-resized:
			if !open {
				resized = nil
				continue
			}
			if err := j.streams.Resize(size.Rows, size.Columns); err != nil {
				// This is expected if the job has just ended.
				j.logger().Debug("a job's terminal could not be resized", "error", err)
			}
		case <-j.stopped:
			if t.Suspended != nil {
				// Suspended may stop cordon, and with it the job's timeout, so no process of the job may run on.
				j.signalAllOrLog(unix.SIGSTOP)
				j.streams.Flush(j.done, j.sandbox.gone)
				t.Suspended()
			}
			j.signalAllOrLog(unix.SIGCONT)
		case <-j.done:
			return
		}
	}
}
