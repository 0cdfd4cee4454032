//go:build agents

// Package agents tests cordon with real coding agents, which it installs from npm and drives with a mock model.
//
// The tests run in a network namespace that has only loopback, and need root. CORDON_TEST_AGENTS selects the agents, as
// in "claude,codex". The default is all of them.
package agents

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/test/internal/harness"
)

// isolatedVariable is set in the copy of the test binary that runs in the network namespace.
const isolatedVariable = "CORDON_TEST_ISOLATED"

func TestMain(m *testing.M) {
	if os.Getenv(isolatedVariable) == "" {
		exitOn(installAndIsolate())
		return
	}
	exitOn(startLoopback())
	harness.Main(m)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// installAndIsolate fetches what the tests need, and then runs them in a new network namespace.
func installAndIsolate() error {
	if os.Geteuid() != 0 {
		return errors.New("these tests need root, to make a network namespace and to run agents as another user")
	}
	agents, err := selectedAgents()
	if err != nil {
		return err
	}
	for _, a := range agents {
		err = a.install()
		if err != nil {
			return fmt.Errorf("installing %s: %w", a.name, err)
		}
	}
	// The harness builds cordon inside the namespace, where Go cannot fetch a module. Listing them fetches them.
	out, err := exec.Command("go", "list", "-deps", "../../cmd/cordon", "../internal/probe").CombinedOutput()
	if err != nil {
		return fmt.Errorf("go list: %w\n%s", err, out)
	}

	// The kernel sends the parent-death signal when the thread that forked ends.
	runtime.LockOSThread()
	tests := exec.Command(os.Args[0], os.Args[1:]...)
	tests.Env = append(os.Environ(), isolatedVariable+"=1")
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	tests.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	return tests.Run()
}

// startLoopback brings up the loopback interface. It fails if any interface is up already, since the namespace is then
// not a new one, and an agent might reach its maker.
func startLoopback() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 {
			return fmt.Errorf("%s is set, but the interface %s is up", isolatedVariable, i.Name)
		}
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
