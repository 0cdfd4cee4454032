// Package pid1 is PID 1 of a sandbox. It locks itself down once, and then
// starts jobs on request for as long as its owner keeps the socket open.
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
	// controlFD is where the init finds its end of the socket pair.
	controlFD = 3
)

// IdentityEnv returns the variables that make the init take these ids before
// Go starts. It then needs CAP_SETFCAP, which it gives up with the rest.
func IdentityEnv(uid, gid int) []string {
	return []string{"_CORDON_UID=" + strconv.Itoa(uid), "_CORDON_GID=" + strconv.Itoa(gid)}
}

// ExitWithOwner ends this process, and so its whole PID namespace, as soon as
// the owner's end of the socket closes, whatever else it is waiting for.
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

// Main runs the init and does not return. The owner reads failures from standard error.
func Main() {
	fmt.Fprintln(os.Stderr, run())
	os.Exit(1)
}

func run() error {
	if os.Getpid() != 1 {
		return errors.New("the resident init runs only as PID 1 of a sandbox")
	}
	ExitWithOwner()
	// The file has to outlive ExitWithOwner's wait, which this function does.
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
	rules, err := lockDown(setup)
	if err != nil {
		return err
	}
	makeLinks(setup.Links)
	table, err := newJobs(conn, rules, setup.Sized)
	if err != nil {
		return err
	}
	if err := conn.Report(wire.Event{Kind: wire.Ready, Code: int32(rules.abi)}); err != nil {
		return err
	}

	go table.reap()
	return table.serve()
}

// makeLinks does its best: a link is only a second name for a mount, and what
// stands in its way was put there by an earlier command.
func makeLinks(links []wire.Link) {
	for _, link := range links {
		_ = os.MkdirAll(filepath.Dir(link.Path), 0o755)
		if old, err := os.Readlink(link.Path); err == nil && old != link.Target {
			_ = os.Remove(link.Path)
		}
		_ = os.Symlink(link.Target, link.Path)
	}
}
