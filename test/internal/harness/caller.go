package harness

import (
	"os"
	"testing"
)

// UnprivilegedUID needs no account.
const UnprivilegedUID = 42420

// A Caller is somebody who runs cordon.
type Caller struct {
	Name     string
	UID, GID int
	// Delegated is a cgroup v2 directory. Each cordon starts alone in a group of the caller's beneath it.
	Delegated string
}

func Self() Caller { return Caller{Name: "self", UID: os.Geteuid(), GID: os.Getegid()} }

func UnprivilegedUser() Caller {
	if os.Geteuid() != 0 {
		return Self()
	}
	return Caller{Name: "user", UID: UnprivilegedUID, GID: UnprivilegedUID}
}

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

func ForEachCaller(t *testing.T, test func(t *testing.T, f *Fixture)) {
	t.Helper()
	t.Parallel()
	for _, c := range Callers() {
		t.Run(c.Name, func(t *testing.T) { test(t, NewFixture(t, c)) })
	}
}

func RootFixture(t *testing.T) *Fixture {
	t.Helper()
	Need(t, os.Geteuid() == 0, "root")
	return NewFixture(t, Callers()[0])
}
