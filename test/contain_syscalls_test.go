package test

import (
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
)

func TestContainSystemCalls(t *testing.T) {
	var attempts []attempt
	for name := range strings.FieldsSeq(`bpf io_uring_setup io_uring_enter keyctl add_key request_key userfaultfd
		perf_event_open init_module finit_module delete_module vsock packet crypto netfilter tiocsti tiocsti-high tioclinux
		mount umount open_tree mount_setattr chroot setns unshare-user unshare-mount unshare-net clone-user`) {
		attempts = append(attempts, attempt{name, "EPERM", notRefused})
	}
	attempts = append(attempts,
		attempt{"clone3", "ENOSYS", "EINVAL"},
		attempt{"openat2", "ENOSYS", "EINVAL"},
		attempt{"future", "ENOSYS", "ENOSYS"},
		attempt{"tcgets", "EBADF", "EBADF"},
	)
	forEachCaller(t, func(t *testing.T, f *fixture) {
		f.compare("inside", f.cordon(confined(nil, probeArgs(attempts)...)...), attempts)
		// The kernel has its own EPERM for a user on some of these. Root gets as far as the bad argument.
		t.Run("control", func(t *testing.T) { rootFixture(t).control(attempts) })
	})
}

func TestContainForeignABIs(t *testing.T) {
	need(t, runtime.GOARCH == "amd64", "x86-64")
	forEachCaller(t, func(t *testing.T, f *fixture) {
		for _, abi := range []string{"i386", "x32"} {
			f.cordon(confined(nil, abi)...).want(t, 159, "32-bit or x32")
			f.control([]attempt{{operation: abi, outside: "ok"}})
		}
	})
}

func listen(t *testing.T, network, address string) string {
	t.Helper()
	listener, err := net.Listen(network, address)
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

func TestContainNetwork(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		sockets := []string{listen(t, "unix", f.path("outside.sock")), listen(t, "unix", f.path("ws/host.sock"))}
		for _, path := range sockets {
			check(t, os.Chown(path, f.uid, f.gid))
		}
		// Before this ABI the kernel cannot refuse it, and SECURITY.md says so.
		const refusesSockets = 9
		whitelisted := "ok"
		if f.isolation().LandlockABI >= refusesSockets {
			whitelisted = "EACCES"
		}
		f.try([]attempt{
			{"connect tcp " + listen(t, "tcp", "127.0.0.1:0"), "ECONNREFUSED", "ok"},
			{"connect unix " + listen(t, "unix", "@"+f.dir), "ECONNREFUSED", "ok"},
			{"connect unix " + sockets[0], "ENOENT", "ok"},
			{"connect unix " + sockets[1], whitelisted, "ok"},
			{"loop tcp 127.0.0.1:0", "ok", "ok"},
			{"loop unix own.sock", "ok", "ok"},
			{"loop unix @" + f.dir + "-own", "ok", "ok"},
		})

		// The gate's routes all lead to loopback. Other devices, such as a kernel's fallback tunnels, have none.
		routes := f.cordon("run", "--", "tail", "-n", "+2", "/proc/net/route").want(t, 0, "lo\t").stdout
		for route := range strings.Lines(routes) {
			if !strings.HasPrefix(route, "lo\t") {
				t.Errorf("the sandbox has a route out: %s", route)
			}
		}
	})
}
