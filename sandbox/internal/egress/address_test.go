package egress

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/egress/upstream"
)

// dialName dials name.test, which has the given addresses, with a dialer that connects to nothing.
func dialName(rules fakeRules, addresses []string, adjust ...adjustment) (dialled []string, err error) {
	s := &site{records: map[string][]string{"name.test": addresses}}
	opts, outside := Options{}, s.fakeNetwork()
	for _, f := range adjust {
		f(&opts, &outside)
	}
	_, err = newGate(opts, outside).dial(target{name: "name.test", port: 443, rules: rules}, new(Event))
	return s.dialled, err
}

func screened(rules fakeRules, addresses ...string) (Reason, []string) {
	dialled, err := dialName(rules, addresses)
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.reason, dialled
	}
	return "", dialled
}

func TestNothingIsDialledIfTheHostsOwnAddressesAreUnknown(t *testing.T) {
	for _, failure := range []error{nil, unix.EMFILE} {
		dialled, err := dialName(allow(), []string{publicAddress}, func(_ *Options, outside *upstream.Network) {
			outside.OwnAddresses = func() ([]netip.Addr, error) { return nil, failure }
		})
		if isRefused := failure != nil; (dialled == nil) != isRefused || errors.Is(err, unix.EMFILE) != isRefused {
			t.Errorf("after %v: dialled %v, %v", failure, dialled, err)
		}
	}
}

func TestNameThatCouldNotBeCheckedDoesNotGoToTheProxy(t *testing.T) {
	// The second row is the control: behind a proxy, the host's name server need not answer.
	for failure, want := range map[error]int{upstream.ErrNoResources: 0, context.DeadlineExceeded: 1} {
		dialled, err := dialName(allow(), nil, func(opts *Options, outside *upstream.Network) {
			opts.Proxy = proxyFrom(map[string]string{"HTTPS_PROXY": "proxy.test"})
			outside.Resolve = func(context.Context, string) ([]netip.Addr, error) { return nil, failure }
		})
		if len(dialled) != want {
			t.Errorf("after %v: dialled %v, %v", failure, dialled, err)
		}
	}
}

func TestAddressesThatAreNotPublicAreRefusedUnlessListed(t *testing.T) {
	for text := range strings.FieldsSeq(`
		0.0.0.0 0.1.2.3 127.0.0.1 127.9.9.9 10.0.0.1 172.31.0.1 192.168.1.1 169.254.169.254 100.100.100.200
		168.63.129.16
		192.0.0.192 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fec0::1 fd00:ec2::254 ff02::1
		::ffff:127.0.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::169.254.169.254 64:ff9b:1::1 2002:a00:1::
		2001:0:b00:1::f5ff:fffe
		2a00::5efe:10.0.0.1 11.0.0.99 ::ffff:11.0.0.99 64:ff9b::11.0.0.99 2002:b00:63:: 2a00::99`) {
		if reason, dialled := screened(allow("* 443"), text); reason != Private || dialled != nil {
			t.Errorf("%s: %q, dialled %v", text, reason, dialled)
		}
		plain := netip.MustParseAddr(text).Unmap().WithZone("").String()
		for _, rules := range []fakeRules{allow(plain + " 443"), {pinned: map[string]string{"name.test": plain}}} {
			if reason, dialled := screened(rules, text); reason != "" || len(dialled) != 1 {
				t.Errorf("%s with %+v: %q, dialled %v", text, rules, reason, dialled)
			}
		}
	}
}

func TestOnlyPublicAddressesOfANameAreTried(t *testing.T) {
	_, dialled := screened(allow(), "10.0.0.1", "64:ff9b::11.0.0.1", "2002:b00:1::", "::ffff:11.0.0.1")
	if len(dialled) != 3 || strings.Contains(strings.Join(dialled, " "), "10.0.0.1") {
		t.Error(dialled)
	}
}

func TestDeniedAddressWinsInEveryForm(t *testing.T) {
	rules := fakeRules{allow: []string{"name.test 443"}, deny: []string{"11.0.0.2 443"}}
	for _, text := range []string{"11.0.0.2", "::ffff:11.0.0.2", "64:ff9b::11.0.0.2", "2002:b00:2::",
		"2001:0:b00:1::f4ff:fffd"} {
		if reason, dialled := screened(rules, publicAddress, text); reason != Denied || dialled != nil {
			t.Errorf("%s: %q, dialled %v", text, reason, dialled)
		}
	}
	rules.pinned = map[string]string{"name.test": "11.0.0.2"}
	if reason, _ := screened(rules); reason != Denied {
		t.Errorf("pinned: %q", reason)
	}
}

func TestPrivateLiteralIsRefusedUnderStar(t *testing.T) {
	err := target{addr: netip.MustParseAddr("169.254.169.254"), port: 80, rules: allow("* 80")}.check()
	if r, ok := errors.AsType[*refusal](err); !ok || r.reason != Private {
		t.Error(err)
	}
}
