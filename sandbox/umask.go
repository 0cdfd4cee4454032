package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const ownerBits = 0o700

// originalUmask is the umask that Init found, if that had any of ownerBits. Otherwise it is 0.
var originalUmask atomic.Uint32

// keepOwnerPermissions clears ownerBits in the process's umask.
func keepOwnerPermissions() {
	// umask(2) cannot read without setting. A file that another thread creates in between is private.
	found := unix.Umask(0o077)
	unix.Umask(found &^ ownerBits)
	if found&ownerBits != 0 {
		originalUmask.Store(uint32(found))
	}
}

// commandUmask returns the umask for a new sandbox: the one that this process would have if Init had not changed it.
func commandUmask() (uint32, error) {
	current, err := readUmask()
	if err != nil {
		return 0, fmt.Errorf("reading the umask: %w", err)
	}
	if original := originalUmask.Load(); current == original&^ownerBits {
		return original, nil
	}
	return current, nil
}

// readUmask goes through /proc, because setting the umask in order to read it would race with other threads.
func readUmask() (uint32, error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(status)) {
		if text, found := strings.CutPrefix(line, "Umask:"); found {
			mask, err := strconv.ParseUint(strings.TrimSpace(text), 8, 32)
			return uint32(mask), err
		}
	}
	return 0, errors.New("/proc/self/status has no Umask line")
}
