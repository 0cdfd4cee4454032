package sandbox

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A Terminal describes a job's private pseudo-terminal. It is the job's controlling
// terminal, its standard input and output, and with a nil Stderr that too.
type Terminal struct {
	Size WindowSize
	// Resized carries later sizes.
	Resized <-chan WindowSize
	// Modes are its settings at the start. With none, they are the kernel's.
	Modes *unix.Termios
	// Suspended is called when the job's first process stops, as at Ctrl-Z. The job goes on when it returns.
	Suspended func()
}

// A WindowSize is in characters.
type WindowSize struct{ Rows, Columns uint16 }

// openTerminal makes it in the sandbox's own /dev/pts, where the job can find its name.
func (s *Sandbox) openTerminal(t *Terminal) (ours, theirs *os.File, err error) {
	master, err := s.door.Open("/dev/pts/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK)
	if err != nil {
		return nil, nil, fmt.Errorf("making a terminal: %w", err)
	}
	ours = os.NewFile(uintptr(master), "terminal")
	err = errors.Join(unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), resize(ours, t.Size))
	if err == nil && t.Modes != nil {
		err = unix.IoctlSetTermios(master, unix.TCSETS, t.Modes)
	}
	if err == nil {
		slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
		if errno == 0 {
			return ours, os.NewFile(slave, "terminal"), nil
		}
		err = errno
	}
	ours.Close()
	return nil, nil, fmt.Errorf("making a terminal: %w", err)
}

func resize(terminal *os.File, size WindowSize) error {
	return control(terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	})
}

// control is for a file that must stay non-blocking, and may be closed meanwhile.
func control(f *os.File, use func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var inner error
	err = raw.Control(func(fd uintptr) { inner = use(int(fd)) })
	return errors.Join(err, inner)
}

// typeEnd types Ctrl-D, which is as near as a terminal comes to an end of input.
func typeEnd(terminal *os.File, midLine bool) {
	const ctrlD = "\x04"
	if midLine {
		// The first only hands over the line so far.
		_, _ = terminal.WriteString(ctrlD)
	}
	_, _ = terminal.WriteString(ctrlD) // the job may have ended
}

// attend passes on changes of size, and deals with stops, until the job ends.
func (j *Job) attend(t *Terminal, terminal *os.File) {
	resized := t.Resized
	for {
		select {
		case size, open := <-resized:
			if !open {
				resized = nil
				continue
			}
			_ = resize(terminal, size) // the job may have ended
		case <-j.stopped:
			if t.Suspended != nil {
				// The rest of it must not run on while the clock that would end it is stopped.
				j.signalAll(unix.SIGSTOP)
				j.streams.catchUp(j.done, j.sandbox.gone)
				t.Suspended()
			}
			j.signalAll(unix.SIGCONT)
		case <-j.done:
			return
		}
	}
}
