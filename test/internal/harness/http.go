package harness

import (
	"bufio"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// An HTTPServer is a "cordon serve --http" on loopback.
type HTTPServer struct {
	*Fixture
	Cmd       *exec.Cmd
	URL       string
	Transport http.RoundTripper
}

// ServeHTTP starts a server on a free loopback port.
func (f *Fixture) ServeHTTP(flags ...string) *HTTPServer {
	f.T.Helper()
	return f.StartHTTP(f.ServeCommand(append(flags, "--http", "127.0.0.1:0")...))
}

// StartHTTP starts a server, which ends with the test, and reads its address from the first line of its log.
func (f *Fixture) StartHTTP(cmd *exec.Cmd) *HTTPServer {
	f.T.Helper()
	log, err := cmd.StderrPipe()
	Check(f.T, err)
	Check(f.T, cmd.Start())
	f.T.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	})
	line, _ := bufio.NewReader(log).ReadString('\n')
	_, url, ok := strings.Cut(strings.TrimSpace(line), "url=")
	if !ok {
		f.T.Fatalf("the server said %q", line)
	}
	return &HTTPServer{f, cmd, strings.TrimSuffix(url, "/mcp"), &http.Transport{}}
}

// A BearerTransport adds a bearer token to each request.
type BearerTransport struct {
	Token string
	Next  http.RoundTripper
}

// RoundTrip sends the request with the token.
func (w BearerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+w.Token)
	return w.Next.RoundTrip(r)
}

// Client connects to the server with a token. An empty revision means the protocol's newest.
func (s *HTTPServer) Client(token, revision string) *Client {
	s.T.Helper()
	return s.Connect(&mcp.StreamableClientTransport{
		Endpoint: s.URL + "/mcp", HTTPClient: &http.Client{Transport: BearerTransport{token, s.Transport}},
	}, s.Cmd, nil, revision)
}

// Request sends one HTTP request. The headers are pairs of a name and a value. The outcome has the HTTP status and the
// body.
func (s *HTTPServer) Request(method, path, token, body string, headers ...string) Outcome {
	s.T.Helper()
	r, err := http.NewRequest(method, s.URL+path, strings.NewReader(body))
	Check(s.T, err)
	for pair := range slices.Chunk(append(headers, "Content-Type", "application/json", "Accept",
		"application/json, text/event-stream"), 2) {
		r.Header.Set(pair[0], pair[1])
	}
	r.Host = r.Header.Get("Host")
	response, err := BearerTransport{token, s.Transport}.RoundTrip(r)
	Check(s.T, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	Check(s.T, err)
	return Outcome{Stdout: string(text), Status: response.StatusCode}
}
