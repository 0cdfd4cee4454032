package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// socket makes a socket in the sandbox's namespace, and prepares it.
func (g *Gate) socket(domain, typ, proto int, prepare func(fd int) error) (*os.File, error) {
	file, err := g.opts.Socket(domain, typ, proto)
	if err != nil {
		return nil, err
	}
	if err := control(file, prepare); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func control(socket syscall.Conn, use func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	if err := raw.Control(func(fd uintptr) { useErr = use(int(fd)) }); err != nil {
		return err
	}
	return useErr
}

func domainOf(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func sockaddr(at netip.AddrPort) unix.Sockaddr {
	if at.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	return &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
}

// listenInside listens in the sandbox. A port that a job holds is a refusal for [PortClash].
func (g *Gate) listenInside(at netip.AddrPort, prepare func(fd int) error) (*net.TCPListener, error) {
	file, err := g.socket(domainOf(at.Addr()), unix.SOCK_STREAM, 0, func(fd int) error {
		// Connections inherit this, so that neither a job nor the gate is kept off the port by them.
		if err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), prepare(fd)); err != nil {
			return err
		}
		if err := unix.Bind(fd, sockaddr(at)); err != nil {
			return err
		}
		return unix.Listen(fd, unix.SOMAXCONN)
	})
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, &refusal{reason: PortClash, detail: fmt.Sprintf("a program in the sandbox holds port %d", at.Port())}
	} else if err != nil {
		return nil, fmt.Errorf("listening in the sandbox: %w", err)
	}
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	return asTCP[*net.TCPListener](listener)
}

func (g *Gate) dialInside(ctx context.Context, to netip.AddrPort) (*net.TCPConn, error) {
	file, err := g.opts.Socket(domainOf(to.Addr()), unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	// Calling connect again gives the outcome of the first call.
	var outcome error
	err = raw.Write(func(fd uintptr) bool {
		outcome = unix.Connect(int(fd), sockaddr(to))
		return !errors.Is(outcome, unix.EINPROGRESS) && !errors.Is(outcome, unix.EALREADY)
	})
	if err := errors.Join(err, outcome); err != nil {
		return nil, fmt.Errorf("connecting to %v in the sandbox: %w", to, err)
	}
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return asTCP[*net.TCPConn](conn)
}

func asTCP[T any](socket interface{ Close() error }) (T, error) {
	tcp, ok := socket.(T)
	if !ok {
		socket.Close()
		return tcp, fmt.Errorf("the sandbox gave a %T for a TCP socket", socket)
	}
	return tcp, nil
}

// reset closes conn so that its peer sees an error, and cannot take a cut stream for a whole one.
func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // It fails only if conn is closed already.
	}
	conn.Close()
}
