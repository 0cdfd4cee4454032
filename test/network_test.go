package test

import (
	"fmt"
	"io"
	"net"
	"net/http"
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
)

func TestContainNetworkGate(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		o, unlisted := httpOrigin(t, greet), httpOrigin(t, greet)
		f.pinNames()
		// The second request is made while a job listens on the same port, on every address.
		result := f.result("--ro", binDir, "--allow-host", o.host, "-c", fmt.Sprintf(`%[1]s
			probe listen tcp :%[2]s /tmp/ready & until [ -e /tmp/ready ]; do sleep 0.02; done; %[1]s; kill $!; wait
			%[3]s; %[4]s`, curl(o.host), o.port, curl(o.other), curl(unlisted.host)))
		exitOf(result).want(t, 7, greeting+greeting, "Could not resolve host: other.test")
		hinted(t, result, "--allow-host "+o.other+" ")
		hinted(t, result, "--allow-host "+unlisted.host+" ")
		o.wantVisits(t, 2)
		unlisted.wantVisits(t, 0)
	})
}

func TestNetworkDenyWins(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		o := httpOrigin(t, greet)
		run := func(deny, host string) outcome {
			f.pinNames("deny: [" + deny + "]")
			return f.cordon("run", "--allow-host", "*.test:"+o.port, "--allow-host", o.other, "-c", curl(host))
		}
		if refused := run("other.test", o.other).want(t, 6, "network.deny covers it,"); strings.Contains(refused.stderr, "approvals approve") {
			t.Error("a denied host was put to a person")
		}
		run("127.0.0.0/8", o.host).want(t, 7, "network.deny covers its address")
		o.wantVisits(t, 0)
		run("other.test", o.host).want(t, 0, greeting)
	})
}

func TestNetworkEmptyListAndDefaultPorts(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		o := httpOrigin(t, greet)
		loopback := "127.0.0.1:" + o.port
		f.pinNames("allow: []")
		f.cordon("run", "-c", curl(o.host)).want(t, 6, "--allow-host "+o.host+" ")
		f.cordon("run", "-c", "curl -sS https://allowed.test:443/").want(t, 6, "--allow-host allowed.test ")
		f.cordon("run", "-c", curl(loopback)).want(t, 7)
		f.cordon("run", "--allow-host", "allowed.test", "-c", curl(o.host)).want(t, 7, "--allow-host "+o.host+" ")
		f.cordon("run", "--allow-host", "allowed.test:443", "-c", curl("allowed.test")).want(t, 7, "--allow-host allowed.test ", "approvals approve")
		o.wantVisits(t, 0)
		f.cordon("run", "--allow-host", "localhost:"+o.port, "-c", curl(loopback)).want(t, 0, greeting)
	})
}

func TestNetworkClientMustNameTheAllowedHost(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		secure, plain := httpsOrigin(t, greet), httpOrigin(t, greet)
		f.pinNames()
		f.trust(secure)
		c := f.serve("--allow-host", secure.host, "--allow-host", plain.host)
		for o, script := range map[*origin]string{
			secure: "curl -fsS --connect-to ::" + secure.host + " https://NAME/",
			plain:  curl(plain.host) + " -H 'Host: NAME'",
		} {
			hinted(t, c.bash(strings.Replace(script, "NAME", "other.test", 1)), o.host, `HTTP host was "other.test"`)
			o.wantVisits(t, 0)
			c.prints(strings.Replace(script, "NAME", "allowed.test", 1), greeting)
		}
		// Nothing is decrypted, and the manual says so.
		c.prints("curl -fsS -H 'Host: other.test' https://"+secure.host, greeting)
	})
}

func TestNetworkHostThatIsDownIsNotBlamedOnTheSandbox(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	o := httpOrigin(t, greet)
	// Nothing listens on this address, since the origin has the port on 127.0.0.1 alone.
	f.configure("network: {hosts: {a.test: 127.0.0.2, b.test: 127.0.0.2, c.test: 127.0.0.2, d.test: 127.0.0.2, e.test: 127.0.0.2}}")
	down := "for name in a b c d e; do " + curl("$name.test:"+o.port) + "; done"
	f.serve("--allow-host", "*.test:"+o.port).wantHints([]hintRow{
		{down, noHint},
		{down + "; " + curl("a.test"), "--allow-host a.test "},
	})
}

func TestNetworkUpstreamProxy(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		const password, encoded = "hunter2", "bWU6aHVudGVyMg"
		o := httpsOrigin(t, greet)
		proxy := httpOrigin(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodConnect || r.Host != "0.0.0.0:"+o.port || r.Header.Get("Proxy-Authorization") != "Basic "+encoded+"==" {
				w.WriteHeader(http.StatusProxyAuthRequired)
				return
			}
			far, err := net.Dial("tcp", "127.0.0.1:"+o.port)
			if err != nil {
				return
			}
			defer far.Close()
			if near, _, err := http.NewResponseController(w).Hijack(); err == nil {
				defer near.Close()
				_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
				go func() { _, _ = io.Copy(near, far) }()
				_, _ = io.Copy(far, near)
			}
		})
		// Loopback never goes through a proxy. This address does, and if dialled leads only to the origin.
		f.configure("network: {hosts: {allowed.test: 0.0.0.0}, allow: ['" + o.host + "']}")
		f.trust(o)
		var seen strings.Builder
		run := func(variables ...string) outcome {
			cmd := f.command("run", "-c", "env; cat /proc/*/environ /proc/*/cmdline 2>&-; curl -fsS https://"+o.host)
			cmd.Env = slices.Concat(cmd.Env, variables)
			got := f.finish(cmd)
			seen.WriteString(got.stdout + got.stderr)
			return got
		}
		address := "127.0.0.1:" + proxy.port
		right := "HTTPS_PROXY=http://me:" + password + "@" + address
		run(right).want(t, 0, greeting)
		run("HTTPS_PROXY=http://you:"+password+"@"+address).want(t, 7, "through the host's proxy failed", "407")
		run("HTTPS_PROXY=ftp://me:"+password+"@"+address).want(t, 103, "HTTPS_PROXY")
		run(right, "NO_PROXY=.test").want(t, 0, greeting)
		proxy.wantVisits(t, 2)
		f.awaitConnection(func(n audit.Network) bool { return n.Proxy == address && n.BytesReceived > 0 })
		if all := seen.String() + f.read("state/audit.jsonl"); strings.Contains(all, password) || strings.Contains(all, encoded) {
			t.Errorf("the proxy's password got out:\n%s", all)
		}
	})
}

func TestNetworkPublish(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		port := freePort(t)
		f.pinNames("publish: ['" + port + ":3000']")
		f.write("ws/index.html", "from inside")
		const server = "exec python3 -u -m http.server -b 127.0.0.1 3000"
		visit := func() outcome { return f.finish(f.plain("curl", "-fsS", "http://127.0.0.1:"+port)) }
		first, second := f.serve(), f.serve()
		first.await(first.background(server), "Serving")
		visit().want(t, 0, "from inside")
		f.awaitConnection(func(n audit.Network) bool { return n.Kind == "inbound" && n.BytesSent > 0 })

		hinted(t, first.run("run_bash", arguments{Command: "true", SessionID: "other"}), "Port "+port+" is not published", "HOSTPORT:3000")
		hinted(t, second.bash("true"), "Port "+port+" is not published")
		check(t, first.Close())
		visit().want(t, 7)
		second.await(second.background(server), "Serving")
		visit().want(t, 0, "from inside")
	})
}

func TestNetworkAudit(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		release := make(chan struct{})
		o := tcpOrigin(t, func(conn *net.TCPConn) {
			_, _ = io.CopyN(io.Discard, conn, 5)
			_, _ = io.WriteString(conn, "goodbye\n")
			<-release
		})
		f.pinNames()
		c := f.serve("--allow-host", o.host)
		made := c.bash(dialOn("3", o.host) + "; echo ping >&3; read <&3")
		c.bash(curl(o.other) + "; " + curl("allowed.test"))
		// The connection outlasts its job, and ends while another runs.
		c.background("cat")
		close(release)
		record := f.awaitConnection(func(n audit.Network) bool { return n.Reason == "" })
		port, _ := strconv.ParseUint(o.port, 10, 16)
		want := audit.Network{Kind: "connection", Host: "allowed.test", Port: uint16(port), Address: "127.0.0.1", BytesSent: 5, BytesReceived: 8}
		if *record.Network != want || record.Status != "allowed" || record.JobID != made.ID {
			t.Errorf("job %s got %+v with %+v", made.ID, record, record.Network)
		}
		f.cordon("audit", "show").want(t, 0, "host="+o.host+" sent=5 received=8 address=127.0.0.1\n")
		f.cordon("audit", "show", "--status", "denied").want(t, 0,
			"kind=lookup host=other.test reason=not_allowed", "kind=connection host=allowed.test:80 sent=0 received=0 reason=not_allowed")
		f.cordon("audit", "verify").want(t, 0, "ok: ")
	})
}

func TestNetworkConnectionCap(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		o := echoOrigin(t)
		f.pinNames("max_connections: 2")
		c := f.serve("--allow-host", o.host, "--tools", "all")
		holder := c.background(dialOn("3", o.host) + "; " + dialOn("4", o.host) + "; echo holding; cat")
		c.await(holder, "holding")
		connect := dialOn("3", o.host)
		hinted(t, c.bash(connect), "network.max_connections")
		// A reading command has a sandbox and a gate of its own, and the same limit.
		c.raw("execute_read_command", `{"command": %q}`, "cat < /dev/tcp/allowed.test/"+o.port).want(t, 0, "network.max_connections")
		o.wantVisits(t, 2)
		exitOf(c.run("run_bash", arguments{Command: connect, SessionID: "other"})).want(t, 0)
		c.raw("job_kill", `{"job_id":%q}`, holder).want(t, 0)
		eventually(t, "a free place", func() bool { return c.bash(connect).ExitCode == 0 })
	})
}

func TestNetworkIdleTimeout(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		o := echoOrigin(t)
		f.pinNames("idle_timeout: 300ms")
		f.cordon("run", "--allow-host", o.host, "-c", dialOn("3", o.host)+"; cat <&3").want(t, 1, "reset by peer", "network.idle_timeout")
	})
}

func TestNetworkHalfClose(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		counts := make(chan int64, 1)
		waits := tcpOrigin(t, func(conn *net.TCPConn) {
			n, _ := io.Copy(io.Discard, conn)
			fmt.Fprintf(conn, "got %d", n)
		})
		closesFirst := tcpOrigin(t, func(conn *net.TCPConn) {
			_ = conn.CloseWrite()
			n, _ := io.Copy(io.Discard, conn)
			counts <- n
		})
		f.pinNames()
		f.write("ws/half.py", `import socket, sys
a, b = (socket.create_connection(("allowed.test", int(port))) for port in sys.argv[1:])
a.sendall(b"x\n" * 500000); a.shutdown(socket.SHUT_WR); print(a.makefile().read())
print(b.recv(1)); b.sendall(b"late\n")`)
		f.serve("--allow-host", waits.host, "--allow-host", closesFirst.host).prints("python3 half.py "+waits.port+" "+closesFirst.port, "got 1000000\nb''")
		if eventually(t, "the second server's end", func() bool { return len(counts) > 0 }); <-counts != 5 {
			t.Error("what was sent after the server's half-close was lost")
		}
	})
}

func TestNetworkLeavesNothingAfterASession(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		// The server never ends a connection, so only the gate can.
		o, published := tcpOrigin(t, func(*net.TCPConn) { <-t.Context().Done() }), freePort(t)
		f.pinNames("publish: ['" + published + "']\nsecurity: {session_timeout: 1s}")
		cmd := f.withoutSpares().serveCommand("--allow-host", o.host)
		stacks, err := os.Create(f.path("stacks"))
		check(t, err)
		defer stacks.Close()
		cmd.Stderr = stacks
		c := f.connect(&mcp.CommandTransport{Command: cmd}, cmd, nil, "")
		held := func() (count int) {
			links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", cmd.Process.Pid))
			for _, link := range links {
				if target, _ := os.Readlink(link); regexp.MustCompile(`^(socket|pipe|net):`).MatchString(target) {
					count++
				}
			}
			return count
		}
		before := held()
		job := c.background(dialOn("3", o.host) + "; seq 9999 >&3; echo sent; read")
		if c.await(job, "sent"); held() <= before {
			t.Fatal("the session's descriptors cannot be seen")
		}
		c.send(job, "\n")
		eventually(t, "the descriptors to be closed", func() bool { return held() == before })
		listen(t, "tcp", "127.0.0.1:"+published)

		// The runtime answers this signal with the stack of every goroutine.
		check(t, cmd.Process.Signal(syscall.SIGABRT))
		_ = c.Wait()
		_ = c.Close()
		if all := f.read("stacks"); !strings.Contains(all, "sandbox/supervisor.") || strings.Contains(all, "internal/egress.") {
			t.Errorf("want the supervisor's goroutines and none of the gate's:\n%s", all)
		}
	})
}

func TestNetworkBadSettingsNameFileAndLine(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	for setting, problem := range map[string]string{
		"allow: ['https://example.test/']": "this is a URL",
		"allow: ['example.test:70000']":    "not a number from 1 to 65535",
		"allow: ['a.*.test']":              "*.example.com",
		"deny: [10.0.0.1/8]":               "10.0.0.0/8",
		"hosts: {db.test: '10.0.0.5:22'}":  "ports belong in network.allow",
		"publish: [web]":                   "HOSTPORT:PORT",
		"max_connections: -1":              "max_connections",
		"idle_timeout: soon":               "idle_timeout",
	} {
		file := f.write("bad.yaml", "profile: workspace\nnetwork:\n  "+setting+"\n")
		f.cordon("run", "--config", file, "--", "true").want(t, 104, file+":3", problem)
	}
	f.cordon("run", "--allow-host", "example.test/path", "--", "true").want(t, 104, "--allow-host", "no path")
}

func TestNetworkInCheck(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	o := httpOrigin(t, greet)
	row := func(flags ...string) string {
		printed := f.cordon(slices.Concat([]string{"check"}, flags, []string{"-c", curl(o.host)})...).want(t, 0).stdout
		return strings.Join(strings.Fields(regexp.MustCompile(`(?m)^network.*`).FindString(printed))[1:], " ")
	}
	if got := row(); got != "none" {
		t.Errorf("by default: %q", got)
	}
	f.pinNames("allow: [other.test]")
	if got := row("--allow-host", o.host); got != "other.test, "+o.host {
		t.Errorf("with a file and a flag: %q", got)
	}
	o.wantVisits(t, 0)
}
