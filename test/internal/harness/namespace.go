package harness

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
)

// These addresses exist only under [InNetworkNamespace]. A server can listen on them and on the rest of their /24, on
// any port. No interface has them, so cordon does not take them for the host's own.
const (
	PublicAddress  = "11.0.0.1"
	PrivateAddress = "192.0.2.1"
)

// namespaceVariable names the test that a process was started for.
const namespaceVariable = "CORDON_TEST_NAMESPACE"

// InNetworkNamespace marks the test as parallel, and runs test in a new process with its own network and mount
// namespaces. The network has only loopback, so nothing can leave it, and every port is free. It needs root.
//
// The new process runs the calling test from its start, so make this call the first thing in it. test may call
// [ForEachCaller].
func InNetworkNamespace(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	if os.Getenv(namespaceVariable) == t.Name() {
		setUpLoopback(t)
		test(t)
		return
	}
	Need(t, os.Geteuid() == 0, "root")
	t.Parallel()

	var levels []string
	for name := range strings.SplitSeq(t.Name(), "/") {
		levels = append(levels, "^"+regexp.QuoteMeta(name)+"$")
	}
	self, err := os.Executable()
	Check(t, err)
	cmd := exec.Command(self, "-test.v", "-test.run="+strings.Join(levels, "/"), "-test.timeout="+(3*Timeout).String())
	cmd.Env = append(os.Environ(), namespaceVariable+"="+t.Name(), "CORDON_TEST_BIN="+BinDir)
	// With CLONE_NEWNS among these flags, package syscall also makes every mount private.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	runtime.LockOSThread() // Pdeathsig follows the thread.
	defer runtime.UnlockOSThread()
	out, err := cmd.CombinedOutput()
	switch {
	case err == nil && strings.Contains(string(out), "--- SKIP: "+t.Name()+" "):
		t.Skipf("in its network namespace:\n%s", out)
	case err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()+" "):
		t.Errorf("in its network namespace: %v\n%s", err, out)
	}
}

func setUpLoopback(t *testing.T) {
	t.Helper()
	links, err := netlink.LinkList()
	Check(t, err)
	for _, link := range links {
		if link.Attrs().Flags&net.FlagUp != 0 {
			t.Fatalf("%s is up, so this is not a new network namespace", link.Attrs().Name)
		}
	}
	loopback, err := netlink.LinkByName("lo")
	Check(t, err)
	Check(t, netlink.LinkSetUp(loopback))
	for _, address := range []string{PublicAddress, PrivateAddress} {
		_, network, err := net.ParseCIDR(address + "/24")
		Check(t, err)
		Check(t, netlink.RouteAdd(&netlink.Route{
			LinkIndex: loopback.Attrs().Index, Dst: network,
			Table: syscall.RT_TABLE_LOCAL, Type: syscall.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
		}))
	}
	ReplaceFile(t, "/etc/resolv.conf", "nameserver 127.0.0.1\n")
}

// ReplaceFile mounts a file with the text over path, such as /etc/hosts, for the rest of a test that runs under
// [InNetworkNamespace]. There /etc/resolv.conf names 127.0.0.1 already.
func ReplaceFile(t *testing.T, path, text string) {
	t.Helper()
	if os.Getenv(namespaceVariable) == "" {
		t.Fatalf("%s can be replaced only under InNetworkNamespace", path)
	}
	file := filepath.Join(t.TempDir(), "replacement")
	Check(t, os.WriteFile(file, []byte(text), 0o644))
	Check(t, os.Chmod(file, 0o644))
	Check(t, syscall.Mount(file, path, "", syscall.MS_BIND, ""))
}
