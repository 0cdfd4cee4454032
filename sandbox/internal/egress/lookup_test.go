package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/egress/dns"
	"github.com/cordon/cordon/sandbox/internal/egress/upstream"
)

func TestRefusedLookupIsReportedOnceAndNeverLeaves(t *testing.T) {
	s := newSite(t, fakeRules{deny: []string{"denied.test 443"}}, Options{})
	for name, reason := range map[string]Reason{"other.test": NotAllowed, "denied.test": Denied} {
		for range 2 {
			_, err := s.lookup(name)
			if dns, ok := errors.AsType[*net.DNSError](err); !ok || !dns.IsNotFound {
				t.Fatal(err)
			}
			if e := s.wantReported(reason); e.Kind != Lookup || e.Host != name ||
				(e.AllowHost() == name) != (reason == NotAllowed) {
				t.Errorf("%+v", e)
			}
		}
	}
	s.wantOutside("", "")
}

// getent asks with AI_ADDRCONFIG.
func TestCLibraryResolves(t *testing.T) {
	s := newSite(t, allow("allowed.test 443"), Options{})
	var err error
	s.ns.do(func() {
		for _, step := range []func() error{
			func() error { return unix.Unshare(unix.CLONE_NEWNS) },
			func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
			func() error { return unix.Mount("tmpfs", "/etc", "tmpfs", 0, "") },
			func() error { return os.WriteFile("/etc/resolv.conf", []byte(ResolvConf), 0o644) },
		} {
			err = step()
			if err != nil {
				return
			}
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, database := range []string{"ahosts", "ahostsv4"} {
		var out []byte
		s.ns.do(func() { out, err = exec.Command("getent", database, "allowed.test").Output() })
		if !strings.HasPrefix(string(out), "127.128.0.1 ") {
			t.Errorf("%s: %q, %v", database, out, err)
		}
	}
}

// recordSite returns a site whose outside calls answer for each lookup of records, and the names asked about.
func recordSite(t *testing.T, rules fakeRules, opts Options, answer func(context.Context)) (*site, chan string) {
	asked := make(chan string, 100)
	return newSite(t, rules, opts, func(_ *Options, outside *upstream.Network) {
		outside.Records = func(ctx context.Context, name string, _ dnsmessage.Type) ([]dnsmessage.ResourceBody, error) {
			asked <- name
			answer(ctx)
			// This is too long for UDP.
			long := &dnsmessage.TXTResource{TXT: slices.Repeat([]string{strings.Repeat("a", 250)}, 8)}
			return []dnsmessage.ResourceBody{long}, ctx.Err()
		}
	}), asked
}

func TestOnlyRecordsOfAllowedNamesAreLookedUp(t *testing.T) {
	rules := fakeRules{
		allow: []string{"allowed.test 443", "_own._tcp.listed.test 443", "pinned.test 443"},
		deny:  []string{"_ldap._tcp.allowed.test 443"}, pinned: map[string]string{"pinned.test": "10.0.0.5"},
	}
	for _, row := range []struct {
		name, asked, reported string
		reason                Reason
		addressesOnly         bool
	}{
		{name: "aLLowed.test", asked: "allowed.test", reported: "allowed.test"},
		{name: "_http._tcp.allowed.test", asked: "_http._tcp.allowed.test", reported: "_http._tcp.allowed.test"},
		{name: "_own._tcp.listed.test", asked: "_own._tcp.listed.test", reported: "_own._tcp.listed.test"},
		{name: "_data._tcp.allowed.test", reported: "_data._tcp.allowed.test", reason: NotAllowed},
		{name: "_http._tcp._http._tcp.allowed.test", reported: "_http._tcp.allowed.test", reason: NotAllowed},
		{name: "_mongodb._tcp.other.test", reported: "other.test", reason: NotAllowed},
		{name: "_ldap._tcp.allowed.test", reported: "_ldap._tcp.allowed.test", reason: Denied},
		{name: "allowed.test", reported: "allowed.test", reason: RecordType, addressesOnly: true},
		{name: "_grpc_config.pinned.test"},
	} {
		s, asked := recordSite(t, rules, Options{AddressesOnly: row.addressesOnly}, func(context.Context) {})
		found, err := s.resolver().LookupTXT(t.Context(), row.name+".")
		s.Close()
		close(asked)
		close(s.events)
		if e := <-s.events; <-asked != row.asked || e.Host != row.reported || e.Reason != row.reason ||
			(len(strings.Join(found, "")) == 2000) != (row.asked != "") {
			t.Errorf("%+v: %+v, %d records, %v", row, e, len(found), err)
		}
	}
}

func TestSlowNameServerHoldsUpNoOtherLookup(t *testing.T) {
	s, asked := recordSite(t, allow("allowed.test 443"), Options{}, func(ctx context.Context) { <-ctx.Done() })
	question := dnsmessage.Question{
		Name: dnsmessage.MustNewName("allowed.test."), Type: dnsmessage.TypeTXT, Class: dnsmessage.ClassINET,
	}
	query := must((&dnsmessage.Message{Questions: []dnsmessage.Question{question}}).Pack())
	var conn net.Conn
	s.ns.do(func() { conn = must(net.Dial("udp", dns.Address+":53")) })
	defer conn.Close()
	const maxLookups = 32
	for range maxLookups {
		must(conn.Write(query))
		<-asked
	}
	if _, err := s.resolver().LookupTXT(t.Context(), "allowed.test."); err == nil || len(asked) > 0 {
		t.Errorf("one lookup too many: %v, and %d more were made", err, len(asked))
	}
	must(s.lookup("allowed.test"))
	if len(s.events) > 0 {
		t.Errorf("a slow lookup had to end first: %+v", <-s.events)
	}
	s.Close()
	if len(s.events) != maxLookups {
		t.Errorf("closing the gate ended %d lookups", len(s.events))
	}
}

func TestLookupsOverTCPAreCappedAndEndWithTheGate(t *testing.T) {
	s := newSite(t, allow("allowed.test 443"), Options{})
	const maxStreams = 32
	var silent []*net.TCPConn
	for range maxStreams + 1 {
		silent = append(silent, must(s.connectTo(dns.Address+":53")))
	}
	must(io.ReadAll(silent[maxStreams]))
	must(s.lookup("allowed.test"))
	// The first connection is still served. An empty question gets a reply of only its header.
	if reply, err := exchange(silent[0], "\x00\x0c"+strings.Repeat("\x00", 12)); len(reply) != 2+12 {
		t.Errorf("%q, %v", reply, err)
	}
	s.Close()
	must(io.ReadAll(silent[1]))
}
