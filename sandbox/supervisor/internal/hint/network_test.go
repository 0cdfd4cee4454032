package hint

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/egress"
)

func refusedLookup(name string) []Refusal {
	return []Refusal{{Event: egress.Event{Kind: egress.Lookup, Host: name, Reason: egress.NotAllowed}, Certain: true}}
}

func notAllowed(host string) Hint {
	return Hint{Kind: HostNotAllowed, Host: host, Flag: "--allow-host " + host, Setting: "network.allow"}
}

// No name resolves in the fixture's network namespace, which has no route to a DNS server.
func TestPortOfARefusedLookup(t *testing.T) {
	t.Parallel()
	need(t, "curl", "wget", "ssh", "git", "psql")
	f := newFixture(t)
	f.write("ws/fetch", "git -c core.sshCommand='ssh -F /dev/null' ls-remote git@db.test:repo", 0o755)
	const ssh = "ssh -F /dev/null "
	for script, host := range map[string]string{
		"curl -sS https://db.test/":                    "db.test",
		"curl -sS https://db.test:443/":                "db.test",
		"curl -sS http://DB.test:8080/":                "db.test:8080",
		"wget -t 1 http://db.test:8080/":               "db.test:8080",
		ssh + "db.test":                                "db.test:22",
		ssh + "-p 2222 db.test":                        "db.test:2222",
		"./fetch":                                      "db.test:22",
		"psql -h db.test":                              "db.test:5432",
		"psql -h db.test --port=6432":                  "db.test:6432",
		"psql 'host=db.test port=6432'":                "db.test:6432",
		"curl -sS db.test:99999":                       "db.test",
		"echo other-db.test:81; curl -sS db.test":      "db.test",
		"echo -p 81; curl -sS db.test && echo x -p 82": "db.test",
	} {
		facts := f.run(script)
		hints := Network(refusedLookup("db.test"), script, facts.Stderr, true)
		f.compare(script+"\n"+facts.Stderr, hints, notAllowed(host))
	}
}

func TestRefusalsThatMayBeAnotherJobs(t *testing.T) {
	refused := egress.Event{Host: "a.test", Port: 22, Reason: egress.NotAllowed}
	proxy := egress.Event{Host: "a.test", Port: 22, Reason: egress.Failed, Proxy: "proxy.test:3128"}
	for name, row := range map[string]struct {
		refusal      Refusal
		out          string
		failed, want bool
	}{
		"the only job":           {Refusal{refused, true}, "", false, true},
		"a job that failed":      {Refusal{refused, false}, "", true, true},
		"a job that names it":    {Refusal{refused, false}, "trying A.test", false, true},
		"an unrelated job":       {Refusal{refused, false}, "trying b.test", false, false},
		"proxy, and job failed":  {Refusal{proxy, true}, "", true, true},
		"proxy, and job went on": {Refusal{proxy, true}, "trying a.test", false, false},
	} {
		if got := Network([]Refusal{row.refusal}, "./script", row.out, row.failed); (got != nil) != row.want {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestEachReasonOfTheGate(t *testing.T) {
	f, event := &fixture{t: t}, egress.Event{Host: "a.test", Port: 81, Address: netip.MustParseAddr("fd00::1")}
	for reason, want := range map[egress.Reason]Hint{
		egress.NotAllowed: notAllowed("a.test:81"),
		egress.Denied:     {Kind: HostDenied, Setting: "network.deny"},
		egress.Private:    {Kind: PrivateAddress, Flag: "--allow-host [fd00::1]:81", Setting: "network.hosts"},
		egress.Mismatch:   {Kind: HostMismatch},
		egress.TooMany:    {Kind: TooManyConnections, Setting: "network.max_connections"},
		egress.Idle:       {Kind: IdleConnection, Setting: "network.idle_timeout"},
		egress.Failed:     {Kind: ProxyFailed},
		egress.Unreadable: {Kind: GateRefused},
	} {
		event.Reason, want.Host = reason, "a.test:81"
		f.compare(string(reason), Network([]Refusal{{Event: event}}, "", "", true), want)
	}
}

func TestApprovalStates(t *testing.T) {
	h := Network(refusedLookup("a.test"), "curl a.test:81", "", true)[0]
	pending, denied, approved := h.AwaitingApproval("0123"), h.Denied(), h.SinceApproved()
	(&fixture{t: t}).compare("", []Hint{pending, denied, approved},
		notAllowed("a.test:81"), notAllowed("a.test:81"), Hint{Kind: HostApproved, Host: "a.test:81"})
	if !strings.Contains(pending.Text, "cordon approvals approve 0123") || denied == h {
		t.Errorf("pending: %s\ndenied: %s", pending.Text, denied.Text)
	}
}

// The host of this hint goes into a request for approval. A command's output may choose its port, and nothing else.
func FuzzOutputCannotChooseTheHost(f *testing.F) {
	for _, out := range []string{
		"a.test:8080", "a.test port 22", `("a.test", 81)`,
		"-p 0 a.test", "a.test:65536", "a.test:1@b.test", "\xffa.test:81",
	} {
		f.Add(out)
	}
	f.Fuzz(func(t *testing.T, out string) {
		hints := Network(refusedLookup("a.test"), "./script", out, true)
		if len(hints) != 1 || !textMentionsFields(hints[0]) {
			t.Fatalf("%+v", hints)
		}
		if hints[0].Host == "a.test" {
			return
		}
		host, port, err := net.SplitHostPort(hints[0].Host)
		check(t, err)
		if n, err := strconv.ParseUint(port, 10, 16); host != "a.test" || n == 0 || err != nil {
			t.Fatalf("%+v", hints)
		}
	})
}
