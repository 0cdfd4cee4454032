package safefile

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

const (
	// unprivilegedID is the host uid and gid of root's commands. It lies above the ranges that distributions and
	// systemd hand out to users and containers.
	unprivilegedID = 1_900_000_000
	// smallUnprivilegedID takes its place inside a container that has only 16-bit ids.
	smallUnprivilegedID = 65533
	// allIDs is the number of valid uids.
	allIDs = 1<<32 - 1
)

// SandboxOwner returns the host uid and gid that commands run under.
func SandboxOwner() (Owner, error) {
	if os.Geteuid() != 0 {
		return Owner{UID: os.Geteuid(), GID: os.Getegid()}, nil
	}
	// Outside any user namespace, the map is one line that covers every id.
	uidMap, err := os.ReadFile("/proc/self/uid_map")
	if err != nil {
		return Owner{}, fmt.Errorf("finding which uids exist: %w", err)
	}
	if fields := strings.Fields(string(uidMap)); len(fields) == 3 && fields[2] == strconv.Itoa(allIDs) {
		return Owner{UID: unprivilegedID, GID: unprivilegedID}, nil
	}
	return Owner{UID: smallUnprivilegedID, GID: smallUnprivilegedID}, nil
}

// MakeStore makes sure of a directory in which commands keep files. No command may be able to write above it.
func MakeStore(path string, owner Owner) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	// An earlier command may have taken its own permissions away.
	if err := os.Chmod(path, 0o700); err != nil {
		return err
	}
	return os.Lchown(path, owner.UID, owner.GID)
}
