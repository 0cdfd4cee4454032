package upstream

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"golang.org/x/net/proxy"
)

// maxAnswer bounds a proxy's answer to CONNECT.
const maxAnswer = 32 << 10

// A Conn is a connection that leads to a target.
type Conn struct {
	Socket net.Conn
	// IsForwarded says that Socket is no tunnel. It ends at a proxy, which forwards HTTP requests one by one.
	IsForwarded bool
	// Authorization is the value of the Proxy-Authorization header for those requests, if they need one.
	Authorization string
}

// Connect opens a way to host through the proxy.
//
// Most proxies refuse to tunnel to port 80, so a connection to that port is forwarded. mustTunnel overrides that. It is
// for a name that is pinned to the address in host: with forwarding, the proxy would resolve the name itself.
func (s *Server) Connect(ctx context.Context, n Network, host string, port uint16, mustTunnel bool) (Conn, error) {
	if s.unusable != nil {
		return Conn{}, s.unusable
	}
	raw, err := n.Dial(ctx, s.Address)
	if err != nil {
		return Conn{}, fmt.Errorf("reaching the upstream proxy: %w", err)
	}
	isReady := false
	defer func() {
		if !isReady {
			raw.Close()
		}
	}()
	// Closing the socket interrupts whichever handshake is under way.
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	conn, err := s.negotiate(raw, n, net.JoinHostPort(host, strconv.Itoa(int(port))), port == 80 && !mustTunnel)
	wasInterrupted := !stop()
	if wasInterrupted {
		err = ctx.Err()
	}
	if err != nil {
		return Conn{}, fmt.Errorf("through the upstream proxy: %w", err)
	}
	isReady = true
	return conn, nil
}

// negotiate speaks the proxy's protocol on raw, until what follows is the client's.
func (s *Server) negotiate(raw net.Conn, n Network, authority string, mayForward bool) (Conn, error) {
	if strings.HasPrefix(s.scheme, "socks") {
		return Conn{Socket: raw}, s.tunnelSOCKS(raw, authority)
	}
	socket := raw
	if s.scheme == "https" {
		secure := tls.Client(raw, &tls.Config{ServerName: s.host, RootCAs: n.Roots})
		if err := secure.Handshake(); err != nil {
			return Conn{}, err
		}
		socket = secure
	}
	if mayForward {
		return Conn{Socket: socket, IsForwarded: true, Authorization: s.authorization()}, nil
	}
	return Conn{Socket: socket}, s.tunnelHTTP(socket, authority)
}

// authorization returns the value of the Proxy-Authorization header, or "" if the proxy's URL has no user.
func (s *Server) authorization() string {
	if s.user == nil {
		return ""
	}
	password, _ := s.user.Password()
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(s.user.Username()+":"+password))
}

func (s *Server) tunnelHTTP(conn io.ReadWriter, authority string) error {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", authority)
	if value := s.authorization(); value != "" {
		request += "Proxy-Authorization: " + value + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return err
	}
	// The answer is read by the byte, since the first bytes of a server that speaks first may follow it directly.
	var head []byte
	next := make([]byte, 1)
	for !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
		if len(head) == maxAnswer {
			return errors.New("its answer is too long")
		}
		if _, err := io.ReadFull(conn, next); err != nil {
			return err
		}
		head = append(head, next[0])
	}
	var major, minor, status int
	if _, err := fmt.Sscanf(string(head), "HTTP/%d.%d %d", &major, &minor, &status); err != nil {
		return errors.New("its answer is not HTTP")
	}
	if status/100 != 2 {
		return fmt.Errorf("it answered with status %d", status)
	}
	return nil
}

func (s *Server) tunnelSOCKS(conn net.Conn, authority string) error {
	var auth *proxy.Auth
	if s.user != nil {
		auth = &proxy.Auth{User: s.user.Username()}
		auth.Password, _ = s.user.Password()
	}
	dialer, err := proxy.SOCKS5("tcp", s.Address, auth, dialled{conn})
	if err != nil {
		return err
	}
	_, err = dialer.Dial("tcp", authority) // The connection that it returns is conn.
	return err
}

// dialled hands the SOCKS client a connection that exists already.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }
