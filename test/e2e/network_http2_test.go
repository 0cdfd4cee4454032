package e2e

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// nodeHTTP2Origin starts Node's plaintext HTTP/2 server. Like a gRPC server, it echoes a stream and adds a trailer.
func nodeHTTP2Origin(t *testing.T) *harness.Origin {
	server := harness.NewFixture(t, harness.Self()).Unconfined(needProgram(t, "node"), "-e", `
		const server = require("http2").createServer((request, response) => {
			response.addTrailers({"grpc-status": "0"})
			response.write("for " + request.authority + ";")
			request.pipe(response)
		}).listen(0, "127.0.0.1", () => console.log(server.address().port))`)
	out, err := server.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, server.Start())
	t.Cleanup(func() {
		harness.Check(t, server.Process.Kill())
		_ = server.Wait() // It was killed.
	})
	port, err := bufio.NewReader(out).ReadString('\n')
	harness.Check(t, err)
	return harness.OriginAt(":" + strings.TrimSpace(port))
}

func TestNetworkPlaintextHTTP2(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// The server has a deadline, so it must not start while the test still waits for its turn.
		o := nodeHTTP2Origin(t)
		f.PinNames()
		// Each request has a body of many frames. The last one names another host on the same connection.
		f.Write("ws/client.js", `
			const session = require("http2").connect("http://" + process.argv[2]).on("error", () => {})
			const call = headers => new Promise((resolve, reject) => {
				let size = 0
				session.request({":method": "POST", ...headers}).on("data", data => size += data.length)
					.on("trailers", trailers => resolve(trailers["grpc-status"] + (size > 1e6)))
					.on("error", reject).on("close", reject).end(Buffer.alloc(1e6))
			})
			Promise.all([call({}), call({}), call({big: "b".repeat(40000)})]).then(r => console.log(r.join()))
				.then(() => call({":authority": "other.test"})).then(() => "passed", () => "ended")
				.then(console.log).finally(() => session.destroy())`)
		const curl = "curl -fsS --http2-prior-knowledge http://"
		result := f.Result("--allow-host", o.Host, "--allow-host", "localhost:"+o.Port, "-c",
			curl+o.Host+"; "+curl+"localhost:"+o.Port+"; node client.js "+o.Host)
		harness.ExitOf(result).Want(t, 0, "for "+o.Host+";for localhost:"+o.Port+";0true,0true,0true\nended\n")
		harness.WantHint(t, result, `HTTP host was "other.test"`)
		// Without the gate, the server serves the other host.
		f.Finish(f.Unconfined("node", "client.js", "127.0.0.1:"+o.Port)).Want(t, 0, "passed")
	})
}

// The server accepts the upgrade by hand, since Node and Go have dropped it, and answers it as stream 1.
func TestNetworkUpgradeToHTTP2(t *testing.T) {
	t.Parallel()
	o := harness.TCPOrigin(t, func(conn *net.TCPConn) {
		const (
			settings = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
			status   = "\x00\x00\x01\x01\x04\x00\x00\x00\x01\x88"
			body     = "\x00\x00\x02\x00\x01\x00\x00\x00\x01ok"
		)
		// curl reports whatever fails here.
		in := bufio.NewReader(conn)
		if r, err := http.ReadRequest(in); err != nil || r.Header.Get("Upgrade") != "h2c" {
			return
		}
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
		if preface, _ := in.ReadString('\n'); preface == "PRI * HTTP/2.0\r\n" {
			_, _ = io.WriteString(conn, settings+status+body)
			_, _ = io.Copy(io.Discard, in)
		}
	})
	f := harness.NewFixture(t, harness.Self())
	f.PinNames()
	harness.OutcomeOf(t, f.Result("--allow-host", o.Host, "-c", harness.Curl(o.Host)+" --http2 -w ' %{http_version}'")).
		Want(t, 0, "ok 2")
}
