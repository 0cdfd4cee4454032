package decrypt

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"testing"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
)

func TestAuthorityVouchesOnlyForItsHosts(t *testing.T) {
	for hosts, rows := range map[string]map[string]bool{
		"a.test *.b.test": {"a.test": true, "x.b.test": true, "c.test": false, "nota.test": false, "10.0.0.1": false, "::1": false},
		"10.0.0.1":        {"10.0.0.1": true, "10.0.0.2": false, "a.test": false, "localhost": false},
		"::1":             {"::1": true, "localhost": true, "127.0.0.1": false},
	} {
		ca := testKeyring(strings.Fields(hosts)...).authority
		roots := x509.NewCertPool()
		roots.AddCert(ca.certificate)
		for host, want := range rows {
			leaf := must(x509.ParseCertificate(must(ca.issue(host)).Certificate[0]))
			if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); (err == nil) != want {
				t.Errorf("the CA for %s, asked about %s: %v", hosts, host, err)
			}
		}
	}
}

func TestEveryPartOfAResponseIsScrubbed(t *testing.T) {
	inEachVersion(t, func(w http.ResponseWriter, r *http.Request) {
		login := r.Header.Get("Authorization")
		w.Header().Set("Link", login)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Trailer", "X-Late")
		for _, piece := range []string{login[:20], login[20:]} {
			_, _ = io.WriteString(w, piece)
			_ = http.NewResponseController(w).Flush()
		}
		w.Header().Set("X-Late", login)
	}, func(t *testing.T, s *site, client *http.Client) {
		r, early := s.request("GET", "/", nil), ""
		r = r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(_ int, h textproto.MIMEHeader) error {
				early = h.Get("Link")
				return nil
			},
		}))
		res, body, err := fetch(t, client, r)
		for _, got := range []string{early, res.Header.Get("Link"), body, res.Trailer.Get("X-Late")} {
			if got != r.Header.Get("Authorization") || err != nil {
				t.Errorf("got %q, %v", got, err)
			}
		}
		if report := <-s.reports; report.Problem == nil || report.Problem.Cause != Echoed || report.Status != 200 {
			t.Errorf("the report is %+v", report)
		}
	})
}

func TestAnAnswerThatIsNotHTTPIsNotQuoted(t *testing.T) {
	s := newSite(t, http1, func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack() // HTTP/1 always allows it.
		defer conn.Close()
		fmt.Fprintf(conn, "%s\r\n\r\n", strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	})
	res, body, _ := fetch(t, s.client(http1), s.request("GET", "/", nil))
	detail := (<-s.reports).Problem.Detail
	if res.StatusCode != 502 || !strings.Contains(body, s.keyring.Placeholder("TOKEN")) || strings.Contains(detail, realValue) {
		t.Errorf("%d %s, reported as %s", res.StatusCode, body, detail)
	}
}

// echoLines answers each line of the request at once, so the test hangs unless both directions are streamed.
func echoLines(w http.ResponseWriter, r *http.Request) {
	controller := http.NewResponseController(w)
	_ = controller.EnableFullDuplex()
	for lines := bufio.NewScanner(r.Body); lines.Scan(); {
		fmt.Fprintln(w, lines.Text(), r.Header.Get("Authorization") == "Bearer "+realValue)
		_ = controller.Flush()
	}
}

func converse(t *testing.T, s *site, client *http.Client, scheme string) {
	body, say := io.Pipe()
	r := s.request("POST", "/", io.MultiReader(strings.NewReader("0\n"), body))
	r.URL.Scheme, r.Host = scheme, testHost+":443"
	res := must(client.Do(r)) //nolint:bodyclose // The next line closes it.
	defer res.Body.Close()
	defer say.Close()
	answers := bufio.NewReader(res.Body)
	for i := range 3 {
		if got, err := answers.ReadString('\n'); got != fmt.Sprintln(i, true) {
			t.Fatalf("got %q, %v", got, err)
		}
		fmt.Fprintln(say, i+1)
	}
}

func TestBodiesAreStreamedBothWays(t *testing.T) {
	inEachVersion(t, echoLines, func(t *testing.T, s *site, client *http.Client) { converse(t, s, client, "https") })
	s := newSite(t, h2c, echoLines)
	converse(t, s, s.client(h2c), "http")
}

func compress(data []byte) []byte {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	must(writer.Write(data))
	must(0, writer.Close())
	return compressed.Bytes()
}

func TestCompressedResponses(t *testing.T) {
	noise := make([]byte, 300<<10)
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	clean := base64.StdEncoding.EncodeToString(noise)
	tainted := clean[:200<<10] + realValue + clean[200<<10:]
	bodies := map[string][]byte{"/clean": compress([]byte(clean)), "/tainted": compress([]byte(tainted))}
	s := newSite(t, http1, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Offered", r.Header.Get("Accept-Encoding"))
		w.Header().Set("Content-Encoding", r.FormValue("coding"))
		_, _ = w.Write(bodies[r.URL.Path])
	})
	get := func(path string, headers ...string) (http.Response, string, error) {
		return fetch(t, s.client(http1), s.request("GET", path, nil, headers...))
	}

	res, body, err := get("/tainted?coding=gzip", "Accept-Encoding", "br, gzip;q=0.5, zstd")
	if err != nil || res.Header.Get("Offered") != "gzip" || res.Header.Get("Content-Encoding") != "" ||
		body != strings.Replace(tainted, realValue, s.keyring.Placeholder("TOKEN"), 1) {
		t.Errorf("for a client that decodes: %v, %v", res.Header, err)
	}
	res, body, err = get("/clean?coding=gzip", "Accept-Encoding", "br, gzip;q=0")
	if err != nil || res.Header.Get("Offered") != "identity" || body != string(bodies["/clean"]) {
		t.Errorf("for a client that does not: %v, %d bytes, %v", res.Header, len(body), err)
	}
	_, body, err = get("/tainted?coding=gzip")
	decoded, _ := io.ReadAll(must(gzip.NewReader(strings.NewReader(body)))) // It is cut short.
	if err == nil || len(decoded) == 0 || len(decoded) > 200<<10 {
		t.Errorf("a body that cannot be changed gave %d bytes, %v", len(decoded), err)
	}
	if res, _, _ := get("/tainted?coding=br", "Accept-Encoding", "br"); res.StatusCode != http.StatusBadGateway {
		t.Errorf("an unknown coding gave %d", res.StatusCode)
	}
}

func TestAResponseThatIsCutShortFailsTheClient(t *testing.T) {
	inEachVersion(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "the start")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}, func(t *testing.T, s *site, client *http.Client) {
		if _, body, err := fetch(t, client, s.request("GET", "/", nil)); err == nil {
			t.Errorf("%q passed for the whole", body)
		}
	})
}

func TestTheRequestIsOtherwiseUnchanged(t *testing.T) {
	inEachVersion(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Type"] = nil
		fmt.Fprint(w, "<html>", r.Host, " ", r.RequestURI, " ", len(r.Header))
	}, func(t *testing.T, s *site, client *http.Client) {
		res, body, err := fetch(t, client, s.request("GET", "/a%2Fb//c?x=1;y=%zz", nil))
		// The headers are Authorization and User-Agent.
		if body != "<html>"+testHost+" /a%2Fb//c?x=1;y=%zz 2" || res.Header["Content-Type"] != nil {
			t.Errorf("got %q, %v, %v", body, res.Header, err)
		}
	})
}

func TestAnEarlyAnswerLeavesTheConnectionUsable(t *testing.T) {
	s := newSite(t, http1, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	client := s.client(http1)
	for range 20 {
		res, _, err := fetch(t, client, s.request("POST", "/", bytes.NewReader(make([]byte, 100<<10))))
		if res.StatusCode != http.StatusUnauthorized {
			t.Fatal(res.StatusCode, err)
		}
	}
}

func TestClosingEndsEveryRequestAndConnection(t *testing.T) {
	const streams = 5
	var arrived, ended sync.WaitGroup
	arrived.Add(streams)
	s := newSite(t, http1, func(_ http.ResponseWriter, r *http.Request) {
		arrived.Done()
		<-r.Context().Done()
	})
	client := s.client(http2)
	for range streams {
		ended.Go(func() { _, _, _ = fetch(t, client, s.request("GET", "/", nil)) })
	}
	arrived.Wait()
	if n := s.dialled.Load(); n != streams-1 {
		t.Errorf("%d more connections were made", n)
	}
	s.stop()
	ended.Wait()
	if s.dialled.Load() != 0 || len(s.reports) != streams {
		t.Errorf("%d connections are left, and %d requests were reported", s.dialled.Load(), len(s.reports))
	}
}

func TestWebSocketMessagesAreScrubbedAcrossFrames(t *testing.T) {
	s := newSite(t, http1, func(w http.ResponseWriter, r *http.Request) {
		conn, _, _, err := ws.UpgradeHTTP(r, w)
		if err != nil || r.Header["Sec-Websocket-Extensions"] != nil {
			return
		}
		defer conn.Close()
		login := []byte(r.Header.Get("Authorization"))
		for _, frame := range []ws.Frame{
			ws.NewFrame(ws.OpText, false, login[:25]), ws.NewPongFrame(login), ws.NewFrame(ws.OpContinuation, true, login[25:]),
			ws.NewTextFrame(login[:25]),
		} {
			_ = ws.WriteFrame(conn, frame)
		}
	})
	r := s.request("GET", "/", nil, "Connection", "Upgrade", "Upgrade", "websocket", "Sec-WebSocket-Version", "13",
		"Sec-WebSocket-Key", strings.Repeat("A", 22)+"==", "Sec-WebSocket-Extensions", "permessage-deflate")
	res := must(s.client(http1).Do(r)) //nolint:bodyclose // The next line closes it.
	defer res.Body.Close()
	var messages []wsutil.Message
	for len(messages) < 3 {
		messages = must(wsutil.ReadServerMessage(res.Body, messages))
	}
	login := r.Header.Get("Authorization")
	for i, want := range []string{login, login, ("Bearer " + realValue)[:25]} {
		if got := string(messages[i].Payload); got != want {
			t.Errorf("message %d is %q, want %q", i, got, want)
		}
	}
}

func TestNoTunnelIsMade(t *testing.T) {
	s := newSite(t, http1, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "upgrade:", r.Header["Upgrade"]) })
	for head, want := range map[string]string{
		"GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c": "upgrade:[]",
		"CONNECT " + testHost + ":443 HTTP/1.1":                 "no tunnel",
		"GET https://other.test/ HTTP/1.1":                      "named other.test",
		"GET https://" + testHost + ":8443/ HTTP/1.1":           "another port",
	} {
		conn := must(tls.Dial("tcp", s.address, s.tlsConfig()))
		fmt.Fprintf(conn, "%s\r\nHost: %s\r\n\r\n", head, testHost)
		res := must(http.ReadResponse(bufio.NewReader(conn), nil)) //nolint:bodyclose // Its connection is closed.
		if body := string(must(io.ReadAll(res.Body))); !strings.Contains(body, want) {
			t.Errorf("%q: got %q", head, body)
		}
		conn.Close()
	}
}

// FuzzSwap checks that a value goes only where the placeholder was, and that an echo of the header gives nothing away.
func FuzzSwap(f *testing.F) {
	f.Add("Authorization", "Bearer ", "", false)
	f.Add("Authorization", "me:", "", true)
	f.Add("Authorization", "", ":x-oauth-basic", true)
	f.Add("Cookie", "a=", "; b=c", false)
	f.Add("Referer", "https://a.test/?", "", false)
	keyring := testKeyring(testHost)
	e := keyring.entries[0]
	f.Fuzz(func(t *testing.T, name, before, after string, isBasic bool) {
		wrap := func(middle string) string {
			if isBasic {
				return "basic " + base64.StdEncoding.EncodeToString([]byte(before+middle+after))
			}
			return before + middle + after
		}
		for _, middle := range []string{"", e.placeholder[:len(e.placeholder)-1] + "-", e.placeholder} {
			h := http.Header{}
			h.Set(name, wrap(middle))
			want := wrap(middle)
			if middle == e.placeholder && e.takesHeader(http.CanonicalHeaderKey(name)) {
				want = wrap(realValue)
			}
			wasIn := e.isIn(h)
			e.swap(h, realValue)
			if got := h.Get(name); got != want || wasIn != (want != wrap(middle)) {
				t.Fatalf("%q became %q, want %q", wrap(middle), got, want)
			}
			echo, _ := keyring.Scrub(want)
			decoded, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(echo, "basic ")) // Only Basic is base64.
			if strings.Contains(echo+string(decoded), realValue[2:12]) && !strings.Contains(before+after, realValue[2:12]) {
				t.Fatalf("the echo of %q is %q", want, echo)
			}
		}
	})
}
