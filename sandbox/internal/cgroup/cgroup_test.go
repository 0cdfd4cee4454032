package cgroup

import (
	"os"
	"testing"
)

// The groups themselves are tested on the kernel, in test/: v1 on the host and v2 in the VM lane.

func TestEnclosingSlice(t *testing.T) {
	for _, test := range []struct {
		own  string
		uid  int
		want string
	}{
		{"/user.slice/user-0.slice/session-3.scope", 0, "user-0.slice"},
		{"/system.slice/runner.service/inner.slice", 0, "system.slice"},
		{"/user.slice/user-1000.slice/session-3.scope", 1000, ""},
		{"/user.slice/user-1000.slice/user@1000.service/app.slice/app-term.slice/tab.scope", 1000, "app-term.slice"},
	} {
		if got := enclosingSlice(mountPoint+test.own, test.uid); got != test.want {
			t.Errorf("%s: got %q, want %q", test.own, got, test.want)
		}
	}
}

func TestSweepTakesOnlyCgroups(t *testing.T) {
	dir := t.TempDir() + "/cordon-0123456789abcdef"
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	for _, note := range []string{dir, mountPoint + "/../../.." + dir} {
		if err := Sweep(note); err != nil {
			t.Error(err)
		}
		if _, err := os.Stat(dir); err != nil {
			t.Fatalf("the note %q removed a folder", note)
		}
	}
}
