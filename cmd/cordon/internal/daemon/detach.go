// Package daemon is the process behind "cordon session start" and behind a CI job: how it leaves its caller, and how
// it serves its session.
package daemon

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// childVariable tells the process that Start has started from its parent, whose arguments are the same.
	childVariable = "_CORDON_SESSION_CHILD"
	// readyPrefix starts the child's last line. Each of its other lines starts with "cordon:".
	readyPrefix = "ready "
)

// An ExitError says that the child ended before it was ready. It has said why on standard error.
type ExitError struct{ Code int }

func (e ExitError) Error() string { return fmt.Sprintf("the session's process exited with %d", e.Code) }

// Start runs this program again with the same arguments, in a new session of the kernel's, and copies what it says
// to messages. It returns when the child has called Ready, with the child's process and the id that it gave.
//
// This is the one place where a front end starts a process. It can start only cordon itself, whose commands all go
// through its supervisor.
func Start(environ []string, messages io.Writer) (child *os.Process, id string, _ error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, "", err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, "", err
	}
	defer reader.Close()
	child, err = os.StartProcess(binary, os.Args, &os.ProcAttr{
		Env: append(environ, childVariable+"=1"), Files: []*os.File{os.Stdin, writer, writer},
		Sys: &syscall.SysProcAttr{Setsid: true},
	})
	writer.Close()
	if err != nil {
		return nil, "", err
	}

	lines := bufio.NewReader(reader)
	for {
		line, err := lines.ReadString('\n')
		if id, isReady := strings.CutPrefix(line, readyPrefix); isReady && err == nil {
			return child, strings.TrimSpace(id), nil
		}
		// If this fails, there is nowhere to say so.
		_, _ = io.WriteString(messages, line)
		if err != nil {
			break
		}
	}
	state, err := child.Wait()
	if err != nil {
		return nil, "", err
	}
	if state.ExitCode() <= 0 {
		return nil, "", fmt.Errorf("the session's process ended before it was ready: %v", state)
	}
	return nil, "", ExitError{state.ExitCode()}
}

// A Child is the process that Start has started, while it still has its caller's descriptors.
type Child struct{ inherited []int }

// AsChild returns nil in any process that Start has not started. Call it before starting a sandbox.
func AsChild() (*Child, error) {
	if os.Getenv(childVariable) == "" {
		return nil, nil
	}
	// If the parent has gone, Ready must fail, so that the session is closed in order.
	signal.Ignore(syscall.SIGPIPE)
	entries, err := os.ReadDir("/proc/self/fd")
	if err := errors.Join(err, os.Unsetenv(childVariable)); err != nil {
		return nil, err
	}
	// Whatever Go opens is close-on-exec, so the rest is inherited. It stays open for now, for --config <(...).
	child := &Child{}
	for _, entry := range entries {
		fd, err := strconv.Atoi(entry.Name())
		if err != nil || fd <= unix.Stderr {
			continue
		}
		// The descriptor with which the directory was read is closed by now, and gives an error.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.CloseOnExec(fd)
			child.inherited = append(child.inherited, fd)
		}
	}
	return child, nil
}

// Ready lets go of all the caller's descriptors, so that no pipe of the caller's waits for this process. It then
// lets Start return. It fails if the parent has gone.
func (c *Child) Ready(id string) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	for _, fd := range c.inherited {
		// Linux frees the descriptor whatever close(2) returns.
		_ = unix.Close(fd)
	}
	if err := unix.Dup3(int(null.Fd()), unix.Stdin, 0); err != nil {
		return os.NewSyscallError("dup3", err)
	}
	if _, err := fmt.Println(readyPrefix + id); err != nil {
		return err
	}
	err = errors.Join(unix.Dup3(int(null.Fd()), unix.Stdout, 0), unix.Dup3(int(null.Fd()), unix.Stderr, 0))
	return os.NewSyscallError("dup3", err)
}
