package egress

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

// connect opens a way to host through the proxy.
func (s *proxyServer) connect(ctx context.Context, out outside, host string, port uint16, pinned bool) (upstream, error) {
	raw, err := out.dial(ctx, s.address)
	if err != nil {
		return upstream{}, fmt.Errorf("reaching the upstream proxy: %w", err)
	}
	keep := context.AfterFunc(ctx, func() { raw.Close() })
	up := upstream{conn: raw}
	if s.scheme == "https" {
		secure := tls.Client(raw, &tls.Config{ServerName: s.host, RootCAs: out.roots})
		up.conn, err = secure, secure.Handshake()
	}
	switch authority := net.JoinHostPort(host, strconv.Itoa(int(port))); {
	case err != nil:
	case strings.HasPrefix(s.scheme, "socks"):
		err = s.tunnelSOCKS(raw, authority)
	case port == 80 && !pinned:
		// Most proxies refuse to tunnel to port 80. A pinned name must try, or the proxy would resolve it.
		up.forwarding = s
	default:
		err = s.tunnelHTTP(up.conn, authority)
	}
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		raw.Close()
		return upstream{}, fmt.Errorf("through the upstream proxy: %w", err)
	}
	return up, nil
}

// authorization returns a header line without its end, or nothing.
func (s *proxyServer) authorization() string {
	if s.user == nil {
		return ""
	}
	password, _ := s.user.Password()
	return "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(s.user.Username()+":"+password))
}

func (s *proxyServer) tunnelHTTP(conn io.ReadWriter, authority string) error {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", authority)
	if line := s.authorization(); line != "" {
		request += line + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return err
	}
	// Read by the byte, since a server that speaks first may follow the answer directly.
	var head []byte
	for next := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); {
		if len(head) == maxHead {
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

func (s *proxyServer) tunnelSOCKS(conn net.Conn, authority string) error {
	var auth *proxy.Auth
	if s.user != nil {
		auth = &proxy.Auth{User: s.user.Username()}
		auth.Password, _ = s.user.Password()
	}
	dialer, err := proxy.SOCKS5("tcp", s.address, auth, dialled{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", authority)
	}
	return err
}

// dialled hands the SOCKS client a connection that exists already.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }
