package egress

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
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
