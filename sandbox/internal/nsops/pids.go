package nsops

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"
)

// The usual values of kernel.pid_max: the highest that the kernel takes, and its default.
const (
	largePIDMax = 1 << 22
	smallPIDMax = 1 << 15
)

// RandomizePIDs makes the PID namespace of the process initPID go on counting from a random number.
//
// It must be called before the sandbox has a job, because a process that shares our memory enters the namespace.
func (n *Namespaces) RandomizePIDs(initPID int) error {
	pids, err := os.Open(fmt.Sprintf("/proc/%d/ns/pid", initPID))
	if err != nil {
		return err
	}
	defer pids.Close()
	_, err = whileOpen(n, func() (struct{}, error) {
		t := target{n.user, int(pids.Fd())}
		// Since Linux 6.14 each namespace has a pid_max of its own, so the host's does not say what is valid.
		err := t.setLastPID(rand.IntN(largePIDMax))
		if errors.Is(err, unix.EINVAL) {
			err = t.setLastPID(rand.IntN(smallPIDMax))
		}
		return struct{}{}, err
	})
	return err
}
