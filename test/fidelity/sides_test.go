//go:build fidelity

package fidelity

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cordon/cordon/test/internal/harness"
)

// suiteTimeout is longer than the timeout that each suite has of its own.
const suiteTimeout = 15 * time.Minute

// A side returns the command line that runs a script as the fixture's caller.
type side func(t *testing.T, f *harness.Fixture, script string) []string

// run runs a suite in a new workspace. The suite's temporary files are there too, since the workspace is the mount
// that differs most from the host's.
func run(t *testing.T, s suite, caller harness.Caller, where side) results {
	f := harness.NewFixture(t, caller)
	// Some of root's tests become another user.
	harness.Check(t, os.Chmod(f.Dir, 0o755))
	argv := where(t, f, "export TMPDIR="+f.Mkdir("ws/tmp")+"; "+s.prepare(t, f))

	ctx, cancel := context.WithTimeout(t.Context(), suiteTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = f.Workspace, append(f.Env, "LANG=C.UTF-8", "USER="+userName(f))
	// The status says only whether every test passed.
	outcome := f.Finish(cmd)
	if !f.Exists("ws/report") {
		t.Fatalf("%s wrote no report: %+v", argv[0], outcome)
	}
	return s.parse(t, f.Read("ws/report"))
}

func userName(f *harness.Fixture) string {
	if f.UID == 0 {
		return "root"
	}
	return "tester"
}

func asCaller(f *harness.Fixture) []string {
	return []string{"setpriv", "--clear-groups", "--reuid", strconv.Itoa(f.UID), "--regid", strconv.Itoa(f.GID)}
}

// inside is cordon's default profile, with Go's root added in case it lies outside /usr.
func inside(t *testing.T, f *harness.Fixture, script string) []string {
	root, err := goRoot()
	harness.Check(t, err)
	return append(asCaller(f),
		harness.BinDir+"/cordon", "run", "--timeout", suiteTimeout.String(), "--ro", root, "-c", script)
}

// outside has no user namespace and no filter, so root is the real root. The suites send signals, change owners and
// mount, so they get namespaces of their own, in which only the fixture and new tmpfs mounts can be written.
func outside(t *testing.T, f *harness.Fixture, script string) []string {
	root, err := goRoot()
	harness.Check(t, err)
	argv := strings.Fields(`bwrap --die-with-parent --new-session --unshare-pid --unshare-net --unshare-ipc
		--unshare-uts --cap-add ALL --cap-drop CAP_SYS_BOOT --cap-drop CAP_SYS_MODULE --cap-drop CAP_SYS_RAWIO
		--cap-drop CAP_SYS_TIME --proc /proc --ro-bind /proc/sys /proc/sys --dev /dev
		--perms 1777 --tmpfs /dev/shm --perms 1777 --tmpfs /tmp`)
	for _, dir := range []string{"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", root} {
		argv = append(argv, "--ro-bind-try", dir, dir)
	}
	// Without an account, the tests that look the user up would fail here, and so never count.
	for file, entry := range map[string]string{
		"/etc/passwd": fmt.Sprintf("%s:x:%d:%d::%s:/bin/bash\n", userName(f), f.UID, f.GID, f.Home),
		"/etc/group":  fmt.Sprintf("%s:x:%d:\n", userName(f), f.GID),
	} {
		accounts, err := os.ReadFile(file)
		harness.Check(t, err)
		if f.UID != 0 {
			argv = append(argv, "--ro-bind", f.Write(file, string(accounts)+entry), file)
		}
	}
	argv = append(argv, "--bind", f.Dir, f.Dir, "--chdir", f.Workspace)
	return append(append(argv, asCaller(f)...), "bash", "-c", script)
}
