package egress

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
)

func query(name string, typ dnsmessage.Type) []byte {
	question := dnsmessage.Question{Name: dnsmessage.MustNewName(name), Type: typ, Class: dnsmessage.ClassINET}
	return must((&dnsmessage.Message{Questions: []dnsmessage.Question{question}}).Pack())
}

func resolverFor(rules fakeRules, report func(Event)) *resolver {
	return &resolver{gate: &Gate{opts: Options{Rules: func() Rules { return rules }, Report: report}}}
}

func TestRefusedLookupIsReportedOnceAndNeverLeaves(t *testing.T) {
	s := newSite(t, fakeRules{deny: []string{"denied.test 443"}}, Options{})
	for name, reason := range map[string]Reason{"other.test": NotAllowed, "denied.test": Denied} {
		for range 2 {
			_, err := s.lookup(name)
			if dns, ok := errors.AsType[*net.DNSError](err); !ok || !dns.IsNotFound {
				t.Fatal(err)
			}
			if e := s.wantReported(reason); e.Kind != Lookup || e.Host != name || (e.AllowHost() == name) != (reason == NotAllowed) {
				t.Errorf("%+v", e)
			}
		}
	}
	s.wantOutside("", "")
}

func TestAnswersByType(t *testing.T) {
	r := resolverFor(allow("* 443"), func(e Event) { t.Errorf("%+v", e) })
	for _, row := range []struct {
		name    string
		typ     dnsmessage.Type
		code    dnsmessage.RCode
		answers int
	}{
		{"a.test.", dnsmessage.TypeA, 0, 1}, {"a.test.", dnsmessage.TypeAAAA, 0, 0}, {"a.test.", dnsmessage.TypeHTTPS, 0, 0},
		{"a.test.", dnsmessage.TypeTXT, 0, 0}, {"1.0.128.127.in-addr.arpa.", dnsmessage.TypePTR, dnsmessage.RCodeNameError, 0},
		{"0x7f.1.", dnsmessage.TypeA, dnsmessage.RCodeNameError, 0}, {"2130706433.", dnsmessage.TypeA, dnsmessage.RCodeNameError, 0},
		{"a\r\nb.test.", dnsmessage.TypeA, dnsmessage.RCodeNameError, 0}, {"\u212a.test.", dnsmessage.TypeA, dnsmessage.RCodeNameError, 0},
	} {
		var reply dnsmessage.Message
		if err := reply.Unpack(r.reply(query(row.name, row.typ))); err != nil || reply.RCode != row.code || len(reply.Answers) != row.answers {
			t.Errorf("%+v: %+v, %v", row, reply, err)
		}
	}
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
			if err = step(); err != nil {
				return
			}
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, database := range []string{"ahosts", "ahostsv4"} {
		var out []byte
		if s.ns.do(func() { out, err = exec.Command("getent", database, "allowed.test").Output() }); !strings.HasPrefix(string(out), "127.128.0.1 ") {
			t.Errorf("%s: %q, %v", database, out, err)
		}
	}
}

func TestNameTableIsBoundedAndKeepsWhatIsUsed(t *testing.T) {
	var table nameTable
	table.last = standInCount - 100
	used, unused := table.address("used.test"), table.address("unused.test")
	for n := range 5 * namesPerGeneration {
		if addr := table.address(fmt.Sprint(n, ".test")); !isStandIn(addr) || addr == standIn(standInCount-1) {
			t.Fatal(addr)
		}
		if name, _ := table.name(used); name != "used.test" {
			t.Fatalf("after %d names: %q", n, name)
		}
	}
	if _, known := table.name(unused); known || len(table.young.names)+len(table.old.names) > 2*namesPerGeneration {
		t.Error("the table grows")
	}
}

func FuzzResolver(f *testing.F) {
	f.Add(query("allowed.test.", dnsmessage.TypeA))
	f.Add(query(strings.Repeat("a.", 126), dnsmessage.TypeAAAA))
	f.Fuzz(func(t *testing.T, query []byte) {
		packed := resolverFor(allow("allowed.test 443"), func(e Event) {
			if !consistsOf(e.Host, "-_.") {
				t.Errorf("reported %q", e.Host)
			}
		}).reply(query)
		if packed == nil {
			return
		}
		var reply dnsmessage.Message
		if err := reply.Unpack(packed); err != nil || len(packed) > maxMessage {
			t.Fatal(len(packed), err)
		}
		if len(reply.Answers) > 0 && !strings.EqualFold(reply.Questions[0].Name.String(), "allowed.test.") {
			t.Errorf("%+v", reply)
		}
	})
}
