package overlay

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/loader"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// Package sandbox tests the usual overlay. These are the paths that this host's kernel and binary would not take.

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testSize is less than the size of the program.
const testSize = 1 << 20

func mountForTest(t *testing.T, binary string) (_ *Root, diskDir string) {
	t.Helper()
	dir := t.TempDir()
	check(t, os.MkdirAll(dir+"/image/old/sub", 0o755))
	stat, err := safefile.Stat(dir + "/image")
	check(t, err)
	r, err := MountRoot(RootOptions{
		Lower: Lower{Path: dir + "/image", Dev: stat.Dev, Ino: stat.Ino}, Size: testSize, Binary: binary,
		Owner: safefile.Owner{UID: os.Geteuid(), GID: os.Getegid()}, DiskDir: dir + "/disk",
	})
	check(t, err)
	t.Cleanup(r.Close)
	return r, dir + "/disk"
}

func TestRootWhereATmpfsHasNoUserXattrs(t *testing.T) {
	defer func(real func(string) bool) { tmpfsTakesUserXattrs = real }(tmpfsTakesUserXattrs)
	tmpfsTakesUserXattrs = func(string) bool { return false }
	binary, err := os.Executable()
	check(t, err)
	r, diskDir := mountForTest(t, binary)

	// The new directory hides the old one's entries only if the overlay could mark it as opaque.
	old := r.Path() + "/old"
	check(t, errors.Join(os.RemoveAll(old), os.Mkdir(old, 0o755)))
	if entries, err := os.ReadDir(old); err != nil || len(entries) > 0 {
		t.Errorf("got %v and %v", entries, err)
	}
	_, err = os.Stat(diskDir + "/" + UpperDir + "/old")
	if isOnDisk := err == nil; isOnDisk == (os.Geteuid() == 0) {
		t.Errorf("the changes are on the disk: %v", isOnDisk)
	}
	if os.Geteuid() != 0 {
		return
	}

	// Another user can execute the test through its descriptor, and can write to /tmp.
	self, err := os.Open(binary)
	check(t, err)
	defer self.Close()
	again := exec.Command("/proc/self/fd/3", "-test.v", "-test.run", "^"+t.Name()+"$")
	again.Env, again.Dir, again.ExtraFiles = []string{}, "/", []*os.File{self}
	again.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 42420, Gid: 42420}}
	if out, err := again.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestRootCopiesAProgramThatWasReplaced(t *testing.T) {
	r, _ := mountForTest(t, "/bin/true")
	got, err := os.ReadFile(fdPath(r.tmpfs) + "/" + libDir + "/" + loader.ProgramName)
	check(t, err)
	want, err := os.ReadFile("/proc/self/exe")
	check(t, err)
	if string(got) != string(want) {
		t.Errorf("got %d bytes, and not the %d of the running program", len(got), len(want))
	}
	// The copy takes nothing from the room for changes, and adds nothing to it.
	check(t, os.WriteFile(r.Path()+"/most", make([]byte, testSize*9/10), 0o644))
	if err := os.WriteFile(r.Path()+"/more", make([]byte, testSize/5), 0o644); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v, want ENOSPC", err)
	}
}
