package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/test/internal/harness"
)

func TestContainNetworkGate(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		o, unlisted := harness.HTTPOrigin(t, harness.Greet), harness.HTTPOrigin(t, harness.Greet)
		f.PinNames()
		// The second request is made while a job listens on the same port, on every address.
		result := f.Result("--ro", harness.BinDir, "--allow-host", o.Host, "-c", fmt.Sprintf(`%[1]s
			probe listen tcp :%[2]s /tmp/ready & until [ -e /tmp/ready ]; do sleep 0.02; done; %[1]s; kill $!; wait
			%[3]s; %[4]s`, harness.Curl(o.Host), o.Port, harness.Curl(o.Other), harness.Curl(unlisted.Host)))
		harness.ExitOf(result).Want(t, 7, harness.Greeting+harness.Greeting, "Could not resolve host: other.test")
		harness.WantHint(t, result, "--allow-host "+o.Other+" ")
		harness.WantHint(t, result, "--allow-host "+unlisted.Host+" ")
		o.WantHits(t, 2)
		unlisted.WantHits(t, 0)
	})
}

func TestNetworkDenyWins(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		o := harness.HTTPOrigin(t, harness.Greet)
		run := func(deny, host string) harness.Outcome {
			f.PinNames("deny: [" + deny + "]")
			return f.Cordon("run", "--allow-host", "*.test:"+o.Port, "--allow-host", o.Other, "-c", harness.Curl(host))
		}
		refused := run("other.test", o.Other).Want(t, 6, "network.deny covers it,")
		if strings.Contains(refused.Stderr, "approvals approve") {
			t.Error("a denied host was put to a person")
		}
		run("127.0.0.0/8", o.Host).Want(t, 7, "network.deny covers its address")
		o.WantHits(t, 0)
		run("other.test", o.Host).Want(t, 0, harness.Greeting)
	})
}

func TestNetworkEmptyListAndDefaultPorts(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		o := harness.HTTPOrigin(t, harness.Greet)
		loopback := "127.0.0.1:" + o.Port
		f.PinNames("allow: []")
		f.Cordon("run", "-c", harness.Curl(o.Host)).Want(t, 6, "--allow-host "+o.Host+" ")
		f.Cordon("run", "-c", "curl -sS https://allowed.test:443/").Want(t, 6, "--allow-host allowed.test ")
		f.Cordon("run", "-c", harness.Curl(loopback)).Want(t, 7)
		f.Cordon("run", "--allow-host", "allowed.test", "-c", harness.Curl(o.Host)).
			Want(t, 7, "--allow-host "+o.Host+" ")
		f.Cordon("run", "--allow-host", "allowed.test:443", "-c", harness.Curl("allowed.test")).
			Want(t, 7, "--allow-host allowed.test ", "approvals approve")
		o.WantHits(t, 0)
		f.Cordon("run", "--allow-host", "localhost:"+o.Port, "-c", harness.Curl(loopback)).Want(t, 0, harness.Greeting)
	})
}

func TestNetworkClientMustNameTheAllowedHost(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		secure, plain := harness.HTTPSOrigin(t, harness.Greet), harness.HTTPOrigin(t, harness.Greet)
		f.PinNames()
		f.Trust(secure)
		c := f.Serve("--allow-host", secure.Host, "--allow-host", plain.Host)
		for o, script := range map[*harness.Origin]string{
			secure: "curl -fsS --connect-to ::" + secure.Host + " https://NAME/",
			plain:  harness.Curl(plain.Host) + " -H 'Host: NAME'",
		} {
			harness.WantHint(t, c.Bash(strings.Replace(script, "NAME", "other.test", 1)), o.Host,
				`HTTP host was "other.test"`)
			o.WantHits(t, 0)
			c.WantOutput(strings.Replace(script, "NAME", "allowed.test", 1), harness.Greeting)
		}
		// The gate does not decrypt TLS, so it cannot see the Host header. The manual says so.
		c.WantOutput("curl -fsS -H 'Host: other.test' https://"+secure.Host, harness.Greeting)
	})
}

func TestNetworkHostThatIsDownIsNotBlamedOnTheSandbox(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	o := harness.HTTPOrigin(t, harness.Greet)
	// Nothing listens on this address, since the origin has the port on 127.0.0.1 alone.
	f.Configure("network: {hosts: {a.test: 127.0.0.2, b.test: 127.0.0.2, c.test: 127.0.0.2, d.test: 127.0.0.2, " +
		"e.test: 127.0.0.2}}")
	down := "for name in a b c d e; do " + harness.Curl("$name.test:"+o.Port) + "; done"
	wantHints(f.Serve("--allow-host", "*.test:"+o.Port), []hintRow{
		{down, noHint},
		{down + "; " + harness.Curl("a.test"), "--allow-host a.test "},
	})
}

func TestNetworkPublish(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		port := harness.FreePort(t)
		f.PinNames("publish: ['" + port + ":3000']")
		f.Write("ws/index.html", "from inside")
		const server = "exec python3 -u -m http.server -b 127.0.0.1 3000"
		visit := func() harness.Outcome { return f.Finish(f.Unconfined("curl", "-fsS", "http://127.0.0.1:"+port)) }
		first, second := f.Serve(), f.Serve()
		first.Await(first.Background(server), "Serving")
		visit().Want(t, 0, "from inside")
		f.AwaitConnection(func(n audit.Network) bool { return n.Kind == "inbound" && n.BytesSent > 0 })

		harness.WantHint(t, first.Run("run_bash", harness.Arguments{Command: "true", SessionID: "other"}),
			"Port "+port+" is not published", "HOSTPORT:3000")
		harness.WantHint(t, second.Bash("true"), "Port "+port+" is not published")
		harness.Check(t, first.Close())
		visit().Want(t, 7)
		second.Await(second.Background(server), "Serving")
		visit().Want(t, 0, "from inside")
	})
}

func TestNetworkPublishFlag(t *testing.T) {
	t.Parallel()
	f, port, same := harness.NewFixture(t, harness.Self()), harness.FreePort(t), harness.FreePort(t)
	f.Write("ws/index.html", "from inside")
	held := f.Hold("for port in 3000 "+same+"; do python3 -m http.server -b 127.0.0.1 $port >&- & done; ",
		"--publish", port+":3000", "--publish", same)
	for _, hostPort := range []string{port, same} {
		harness.Eventually(t, "the server", func() bool {
			return f.Finish(f.Unconfined("curl", "-fsS", "http://127.0.0.1:"+hostPort)).Stdout == "from inside"
		})
	}
	harness.Check(t, held.Input.Close())
	held.Outcome().Want(t, 0)
	f.Cordon("run", "--publish", "web", "--", "true").Want(t, 104, "--publish", "HOSTPORT:PORT")
}

func TestNetworkAudit(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		release := make(chan struct{})
		o := harness.TCPOrigin(t, func(conn *net.TCPConn) {
			_, _ = io.CopyN(io.Discard, conn, 5)
			_, _ = io.WriteString(conn, "goodbye\n")
			<-release
		})
		f.PinNames()
		c := f.Serve("--allow-host", o.Host)
		made := c.Bash(harness.DialOn("3", o.Host) + "; echo ping >&3; read <&3")
		c.Bash(harness.Curl(o.Other) + "; " + harness.Curl("allowed.test"))
		// The connection outlasts its job, and ends while another runs.
		c.Background("cat")
		close(release)
		record := f.AwaitConnection(func(n audit.Network) bool { return n.Reason == "" })
		port, _ := strconv.ParseUint(o.Port, 10, 16)
		want := audit.Network{
			Kind: "connection", Host: "allowed.test", Port: uint16(port), Address: "127.0.0.1", BytesSent: 5,
			BytesReceived: 8,
		}
		if *record.Network != want || record.Status != "allowed" || record.JobID != made.ID {
			t.Errorf("job %s got %+v with %+v", made.ID, record, record.Network)
		}
		f.Cordon("audit", "show").Want(t, 0, "host="+o.Host+" sent=5 received=8 address=127.0.0.1\n")
		f.Cordon("audit", "show", "--status", "denied").Want(t, 0,
			"kind=lookup host=other.test reason=not_allowed",
			"kind=connection host=allowed.test:80 sent=0 received=0 reason=not_allowed")
		f.Cordon("audit", "verify").Want(t, 0, "ok: ")
	})
}

func TestNetworkConnectionCap(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		o := harness.EchoOrigin(t)
		f.PinNames("max_connections: 2")
		c := f.Serve("--allow-host", o.Host, "--tools", "all")
		holder := c.Background(harness.DialOn("3", o.Host) + "; " + harness.DialOn("4", o.Host) + "; echo holding; cat")
		c.Await(holder, "holding")
		connect := harness.DialOn("3", o.Host)
		harness.WantHint(t, c.Bash(connect), "network.max_connections")
		// A read-only command has its own sandbox and gate, but shares the session's limit.
		c.CallJSON("execute_read_command", `{"command": %q}`, "cat < /dev/tcp/allowed.test/"+o.Port).
			Want(t, 0, "network.max_connections")
		o.WantHits(t, 2)
		harness.ExitOf(c.Run("run_bash", harness.Arguments{Command: connect, SessionID: "other"})).Want(t, 0)
		c.CallJSON("job_kill", `{"job_id":%q}`, holder).Want(t, 0)
		harness.Eventually(t, "a free place", func() bool { return c.Bash(connect).ExitCode == 0 })
	})
}

func TestNetworkIdleTimeout(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		o := harness.EchoOrigin(t)
		f.PinNames("idle_timeout: 300ms")
		f.Cordon("run", "--allow-host", o.Host, "-c", harness.DialOn("3", o.Host)+"; cat <&3").
			Want(t, 1, "reset by peer", "network.idle_timeout")
	})
}

func TestNetworkHalfClose(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		counts := make(chan int64, 1)
		waits := harness.TCPOrigin(t, func(conn *net.TCPConn) {
			n, _ := io.Copy(io.Discard, conn)
			fmt.Fprintf(conn, "got %d", n)
		})
		closesFirst := harness.TCPOrigin(t, func(conn *net.TCPConn) {
			_ = conn.CloseWrite()
			n, _ := io.Copy(io.Discard, conn)
			counts <- n
		})
		f.PinNames()
		f.Write("ws/half.py", `import socket, sys
a, b = (socket.create_connection(("allowed.test", int(port))) for port in sys.argv[1:])
a.sendall(b"x\n" * 500000); a.shutdown(socket.SHUT_WR); print(a.makefile().read())
print(b.recv(1)); b.sendall(b"late\n")`)
		f.Serve("--allow-host", waits.Host, "--allow-host", closesFirst.Host).
			WantOutput("python3 half.py "+waits.Port+" "+closesFirst.Port, "got 1000000\nb''")
		harness.Eventually(t, "the second server's end", func() bool { return len(counts) > 0 })
		if <-counts != 5 {
			t.Error("what was sent after the server's half-close was lost")
		}
	})
}

func TestNetworkLeavesNothingAfterASession(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// The server never ends a connection, so only the gate can.
		o, published := harness.TCPOrigin(t, func(*net.TCPConn) { <-t.Context().Done() }), harness.FreePort(t)
		f.PinNames("publish: ['" + published + "']\nsecurity: {session_timeout: 1s}")
		cmd := f.WithoutWarmSandboxes().ServeCommand("--allow-host", o.Host)
		stacks, err := os.Create(f.Path("stacks"))
		harness.Check(t, err)
		defer stacks.Close()
		cmd.Stderr = stacks
		c := f.Connect(&mcp.CommandTransport{Command: cmd}, cmd, nil, "")
		held := func() (count int) {
			descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", cmd.Process.Pid))
			for _, descriptor := range descriptors {
				if target, _ := os.Readlink(descriptor); regexp.MustCompile(`^(socket|pipe|net):`).MatchString(target) {
					count++
				}
			}
			return count
		}
		before := held()
		job := c.Background(harness.DialOn("3", o.Host) + "; seq 9999 >&3; echo sent; read")
		c.Await(job, "sent")
		if held() <= before {
			t.Fatal("the session's descriptors cannot be seen")
		}
		c.Send(job, "\n")
		harness.Eventually(t, "the descriptors to be closed", func() bool { return held() == before })
		listen(t, "tcp", "127.0.0.1:"+published)

		// On SIGABRT the Go runtime prints the stack of every goroutine.
		harness.Check(t, cmd.Process.Signal(syscall.SIGABRT))
		_ = c.Wait()
		_ = c.Close()
		all := f.Read("stacks")
		if !strings.Contains(all, "mcpserver.") || strings.Contains(all, "internal/egress") {
			t.Errorf("want the server's goroutines and none of the gate's:\n%s", all)
		}
	})
}

func TestNetworkBadSettingsNameFileAndLine(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	for setting, problem := range map[string]string{
		"allow: ['https://example.test/']": "this is a URL",
		"allow: ['example.test:70000']":    "not a number from 1 to 65535",
		"allow: ['a.*.test']":              "*.example.com",
		"deny: [10.0.0.1/8]":               "10.0.0.0/8",
		"hosts: {db.test: '10.0.0.5:22'}":  "ports belong in network.allow",
		"publish: [web]":                   "HOSTPORT:PORT",
		"proxy_ports: [web]":               `or "all"`,
		"dns: all":                         "records, addresses",
		"max_connections: -1":              "max_connections",
		"idle_timeout: soon":               "idle_timeout",
	} {
		file := f.Write("bad.yaml", "profile: workspace\nnetwork:\n  "+setting+"\n")
		f.Cordon("run", "--config", file, "--", "true").Want(t, 104, file+":3", problem)
	}
	f.Cordon("run", "--allow-host", "example.test/path", "--", "true").Want(t, 104, "--allow-host", "no path")
}

func TestNetworkInCheck(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.Self())
	o := harness.HTTPOrigin(t, harness.Greet)
	row := func(flags ...string) string {
		printed := f.Cordon(slices.Concat([]string{"check"}, flags, []string{"-c", harness.Curl(o.Host)})...).
			Want(t, 0).Stdout
		return strings.Join(strings.Fields(regexp.MustCompile(`(?m)^network.*`).FindString(printed))[1:], " ")
	}
	if got := row(); got != "none" {
		t.Errorf("by default: %q", got)
	}
	f.PinNames("allow: [other.test]")
	if got := row("--allow-host", o.Host); got != "other.test, "+o.Host {
		t.Errorf("with a file and a flag: %q", got)
	}
	o.WantHits(t, 0)
}
