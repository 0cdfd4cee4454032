package upstream

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func proxyFrom(env map[string]string) *Proxy {
	return ParseProxy(func(name string) string { return env[name] })
}

func TestProxyChoice(t *testing.T) {
	p := proxyFrom(map[string]string{
		"http_proxy": "plain:1", "HTTP_PROXY": "ignored:1", "HTTPS_PROXY": "https://secure",
		"ALL_PROXY": "socks5h://all",
		"NO_PROXY":  ".Direct.test, port.test:443,10.0.0.0/8,fd00::1",
	})
	for address, want := range map[string]string{
		"a.test:80": "plain:1", "a.test:443": "secure:443", "a.test:22": "all:1080", "direct.test:80": "",
		"a.direct.test:22": "",
		"indirect.test:80": "plain:1", "port.test:443": "", "port.test:80": "plain:1", "10.1.1.1:80": "",
		"[fd00::1]:80": "",
	} {
		name, port, _ := net.SplitHostPort(address)
		addr, err := netip.ParseAddr(name)
		if err == nil {
			name = ""
		}
		got := ""
		if server := p.ServerFor(name, addr, uint16(must(strconv.Atoi(port)))); server != nil {
			got = server.Address
		}
		if got != want {
			t.Errorf("%s: %q", address, got)
		}
	}
}

func TestProxyErrorsDoNotShowThePassword(t *testing.T) {
	for _, value := range []string{"ftp://user:secret@proxy", "http://user:secret%@proxy"} {
		server := proxyFrom(map[string]string{"https_proxy": value}).ServerFor("a.test", netip.Addr{}, 443)
		_, err := server.Connect(t.Context(), Network{}, "a.test", 443, false)
		if err == nil || !strings.Contains(err.Error(), "https_proxy") ||
			strings.Contains(server.Address+err.Error(), "secret") {
			t.Errorf("%s: %v", value, err)
		}
	}
}

func TestPasswordIsNotTakenForTheProxysAddress(t *testing.T) {
	if server, err := parseServer("http://me:1234/5@proxy.test:3128"); err == nil {
		t.Errorf("the proxy is %s", server.Address)
	}
}
