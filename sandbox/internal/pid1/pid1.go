// Package pid1 is the first process of a sandbox. It checks the mounts, applies Landlock and seccomp,
// and then starts, signals and reaps jobs on request. It also answers the few system calls of jobs that
// a filter cannot judge (answer.go). It exits when cordon closes the control socket. Package wire has
// the protocol.
package pid1

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/wire"
)

const (
	// Argument is the command-line argument that selects Main.
	Argument = "cordon-resident-init"
	// controlFD is where pid 1 finds its end of the socket pair.
	controlFD = 3
)

// IdentityEnv returns the variables that make pid 1 take these ids before Go starts (see identity.c).
// That needs CAP_SETFCAP, which pid 1 then drops along with every other capability.
func IdentityEnv(uid, gid int) []string {
	return []string{"_CORDON_UID=" + strconv.Itoa(uid), "_CORDON_GID=" + strconv.Itoa(gid)}
}

// ExitWithOwner makes this process exit as soon as cordon's end of the control socket closes,
// whatever else it is waiting for. The kernel then kills the rest of the PID namespace.
func ExitWithOwner() {
	go func() {
		fds := []unix.PollFd{{Fd: controlFD, Events: unix.POLLRDHUP}}
		for {
			if _, err := unix.Poll(fds, -1); !errors.Is(err, unix.EINTR) {
				os.Exit(0)
			}
		}
	}()
}

// Main runs pid 1 and does not return. It writes a failure to standard error, which cordon reads.
func Main() { fatal(run()) }

func fatal(err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func run() error {
	if os.Getpid() != 1 {
		return errors.New("this mode runs only as pid 1 of a sandbox")
	}
	ExitWithOwner()
	// ExitWithOwner polls controlFD, so the file must stay open for as long as pid 1 works.
	control := os.NewFile(controlFD, "control")
	defer control.Close()
	conn, err := wire.NewConn(control)
	if err != nil {
		return err
	}

	first, err := conn.Receive()
	if err != nil {
		return err
	}
	var setup wire.Setup
	if err := json.Unmarshal(first.Body, &setup); err != nil {
		return fmt.Errorf("reading the set-up: %w", err)
	}
	last := max(len(first.FDs)-1, 0)
	rules, err := lockDown(setup)
	if err != nil {
		return err
	}
	makeSymlinks(setup.Links)
	table, err := newJobTable(conn, rules, setup, first.FDs[:last])
	if err != nil {
		return err
	}
	if err := table.takeForkSocket(first); err != nil {
		return err
	}
	unix.Close(first.FDs[last])
	if err := conn.Report(wire.Event{Kind: wire.Ready, Code: int32(rules.abi)}); err != nil {
		return err
	}

	go reap()
	return table.serve()
}

// makeSymlinks ignores errors. Each symlink is only a second name for a mount, so a missing one gives
// no access. It lies in a directory that commands can write to, and whatever an earlier command
// has put in its way must not keep the sandbox from starting.
func makeSymlinks(links []wire.Link) {
	// pid 1 has the umask that jobs are to inherit. That may be 0777, and no symlink can be made in a
	// directory with mode 0. No job has started yet, so none can inherit the temporary umask.
	const ownerBits = 0o700
	jobUmask := unix.Umask(0)
	defer unix.Umask(jobUmask)
	unix.Umask(jobUmask &^ ownerBits)

	for _, link := range links {
		_ = os.MkdirAll(filepath.Dir(link.Path), 0o755)
		if old, err := os.Readlink(link.Path); err == nil && old != link.Target {
			_ = os.Remove(link.Path)
		}
		_ = os.Symlink(link.Target, link.Path)
	}
}
