package harness

import (
	"os"
	"testing"
)

// UnprivilegedUID is the uid and gid of the unprivileged caller. It needs no account.
const UnprivilegedUID = 42420

// A Caller is somebody who runs cordon.
type Caller struct {
	Name     string
	UID, GID int
	// Delegated is a cgroup v2 directory, or empty. If it is set, each cordon starts alone in a new group beneath it
	// that the caller owns.
	Delegated string
}

// Self returns the user who runs the tests.
func Self() Caller { return Caller{Name: "self", UID: os.Geteuid(), GID: os.Getegid()} }

// UnprivilegedUser returns a caller who is not root. Unless root runs the tests, that is Self.
func UnprivilegedUser() Caller {
	if os.Geteuid() != 0 {
		return Self()
	}
	return Caller{Name: "user", UID: UnprivilegedUID, GID: UnprivilegedUID}
}

// Callers returns every kind of caller that this host can test.
func Callers() []Caller {
	if os.Geteuid() != 0 {
		return []Caller{Self()}
	}
	all := []Caller{{Name: "root"}, UnprivilegedUser()}
	if dir := os.Getenv("CORDON_TEST_CGROUP"); dir != "" {
		all = append(all, Caller{"delegated", UnprivilegedUID, UnprivilegedUID, dir})
	}
	return all
}

// ForEachCaller marks the test as parallel, and runs it with a new fixture for each of Callers.
func ForEachCaller(t *testing.T, test func(t *testing.T, f *Fixture)) {
	t.Helper()
	t.Parallel()
	for _, c := range Callers() {
		t.Run(c.Name, func(t *testing.T) { test(t, NewFixture(t, c)) })
	}
}

// RootFixture returns a fixture for root, or skips the test.
func RootFixture(t *testing.T) *Fixture {
	t.Helper()
	Need(t, os.Geteuid() == 0, "root")
	return NewFixture(t, Callers()[0])
}
