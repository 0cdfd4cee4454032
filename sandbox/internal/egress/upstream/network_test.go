package upstream

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/egress/task"
)

// failWith returns a dialer that reaches no name server.
func failWith(errno syscall.Errno) dialFunc {
	return func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Err: os.NewSyscallError("socket", errno)}
	}
}

func TestSilentAddressDoesNotHoldUpTheNext(t *testing.T) {
	const publicAddress, publicAddress6 = "11.0.0.1", "2a00::1"
	n := Network{Dial: func(ctx context.Context, address string) (net.Conn, error) {
		if address != publicAddress+":1" {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		conn, _ := net.Pipe()
		return conn, nil
	}}
	addrs := []netip.Addr{netip.MustParseAddr(publicAddress6), netip.MustParseAddr(publicAddress)}
	_, addr, err := n.HappyEyeballs(t.Context(), task.NewGroup(nil), addrs, 1)
	if addr != addrs[1] || err != nil {
		t.Error(addr, err)
	}
}

func TestNameWithoutADotIsFoundInTheHostsFile(t *testing.T) {
	found, err := resolve(t.Context(), "localhost", failWith(syscall.ENETUNREACH))
	if err != nil || !found[0].Unmap().IsLoopback() {
		t.Errorf("%v, %v", found, err)
	}
}

func TestShortageIsToldFromAnUnreachableNameServer(t *testing.T) {
	for errno, isShort := range map[syscall.Errno]bool{syscall.EMFILE: true, syscall.ENETUNREACH: false} {
		_, err := resolve(t.Context(), "name.test", failWith(errno))
		if err == nil || errors.Is(err, ErrNoResources) != isShort {
			t.Errorf("%v: %v", errno, err)
		}
	}
}
