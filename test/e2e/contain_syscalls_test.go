package e2e

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

func TestContainSystemCalls(t *testing.T) {
	var attempts []harness.Attempt
	for name := range strings.FieldsSeq(`
		bpf io_uring_setup io_uring_enter keyctl add_key request_key userfaultfd perf_event_open init_module
		finit_module delete_module vsock packet crypto netfilter tiocsti tiocsti-high tioclinux mount umount
		open_tree mount_setattr chroot setns unshare-user unshare-mount unshare-net clone-user`) {
		attempts = append(attempts, harness.Attempt{name, "EPERM", harness.NotRefused})
	}
	attempts = append(attempts,
		harness.Attempt{"clone3", "ENOSYS", "EINVAL"},
		harness.Attempt{"openat2", "ENOSYS", "EINVAL"},
		harness.Attempt{"future", "ENOSYS", "ENOSYS"},
		harness.Attempt{"tcgets", "EBADF", "EBADF"},
	)
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		f.Compare("inside", f.Cordon(harness.Confined(nil, harness.ProbeArgs(attempts)...)...), attempts)
		// The kernel itself answers some of these with EPERM for an unprivileged user, so the control runs as root.
		t.Run("control", func(t *testing.T) { harness.RootFixture(t).Control(attempts) })
	})
}

func TestContainForeignABIs(t *testing.T) {
	harness.Need(t, runtime.GOARCH == "amd64", "x86-64")
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		for _, abi := range []string{"i386", "x32"} {
			f.Cordon(harness.Confined(nil, abi)...).Want(t, 159, "32-bit or x32")
			f.Control([]harness.Attempt{{Operation: abi, Outside: "ok"}})
		}
	})
}

func TestContainNetwork(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		sockets := []string{listen(t, "unix", f.Path("outside.sock")), listen(t, "unix", f.Path("ws/host.sock"))}
		for _, path := range sockets {
			harness.Check(t, os.Chown(path, f.UID, f.GID))
		}
		// Landlock cannot refuse the connection before this ABI version, as SECURITY.md says.
		const refusesSockets = 9
		whitelisted := "ok"
		if f.Isolation().LandlockABI >= refusesSockets {
			whitelisted = "EACCES"
		}
		f.Try([]harness.Attempt{
			{"connect tcp " + listen(t, "tcp", "127.0.0.1:0"), "ECONNREFUSED", "ok"},
			{"connect unix " + listen(t, "unix", "@"+f.Dir), "ECONNREFUSED", "ok"},
			{"connect unix " + sockets[0], "ENOENT", "ok"},
			{"connect unix " + sockets[1], whitelisted, "ok"},
			{"loop tcp 127.0.0.1:0", "ok", "ok"},
			{"loop unix own.sock", "ok", "ok"},
			{"loop unix @" + f.Dir + "-own", "ok", "ok"},
		})

		// The gate's routes all lead to loopback. Other devices, such as a kernel's fallback tunnels, have none.
		routes := f.Cordon("run", "--", "tail", "-n", "+2", "/proc/net/route").Want(t, 0, "lo\t").Stdout
		for route := range strings.Lines(routes) {
			if !strings.HasPrefix(route, "lo\t") {
				t.Errorf("the sandbox has a route out: %s", route)
			}
		}
	})
}
