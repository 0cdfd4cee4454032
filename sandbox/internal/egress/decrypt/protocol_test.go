package decrypt

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"
)

// send connects to the gate, and writes the start of a request as it is.
func (s *site) send(t *testing.T, text string) *tls.Conn {
	conn := must(tls.Dial("tcp", s.address, s.tlsConfig()))
	t.Cleanup(func() { conn.Close() })
	must(0, conn.SetDeadline(time.Now().Add(20*time.Second)))
	must(io.WriteString(conn, text))
	return conn
}

func readResponse(t *testing.T, from *bufio.Reader) (status int, body string) {
	t.Helper()
	res, err := http.ReadResponse(from, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	data, err := io.ReadAll(res.Body)
	if err != nil {
		t.Fatalf("after %d %q: %v", res.StatusCode, data, err)
	}
	return res.StatusCode, string(data)
}

const uploadHead = "POST / HTTP/1.1\r\nHost: " + testHost + "\r\nContent-Length: 4\r\n"

func TestAnUploadWaitsForTheServersConsent(t *testing.T) {
	s := newSite(t, http1, func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(must(io.ReadAll(r.Body))) })
	conn := s.send(t, uploadHead+"Expect: 100-continue\r\n\r\n")
	answers := bufio.NewReader(conn)
	status, body := readResponse(t, answers)
	must(io.WriteString(conn, "data"))
	if status != http.StatusContinue {
		t.Fatal(status)
	}
	for status == http.StatusContinue {
		status, body = readResponse(t, answers)
	}
	if body != "data" {
		t.Errorf("got %d %q", status, body)
	}
}

func TestAnEarlyAnswerEndsThoughTheUploadDoesNot(t *testing.T) {
	t.Parallel()
	s := newSite(t, http1, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack() // HTTP/1 always allows it.
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 401 No\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n0\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
	})
	for _, rest := range []string{"Expect: 100-continue\r\n\r\n", "\r\nda"} {
		answers := bufio.NewReader(s.send(t, uploadHead+rest))
		if status, body := readResponse(t, answers); status != http.StatusUnauthorized || body != "no" {
			t.Errorf("%q: got %d %q", rest, status, body)
		}
		// The rest of the upload must not be taken for another request.
		if _, err := answers.ReadByte(); !errors.Is(err, io.EOF) {
			t.Errorf("%q: the connection has not ended: %v", rest, err)
		}
	}
}

// In HTTP/1.0 only the end of the connection ends a body, so the alert that closes TLS would vouch for half of one.
func TestOnlyAWholeResponseEndsWithTheClosingAlert(t *testing.T) {
	s := newSite(t, http1, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "the start")
		_ = http.NewResponseController(w).Flush()
		if r.URL.Path == "/cut" {
			panic(http.ErrAbortHandler)
		}
	})
	for path, wantsAlert := range map[string]bool{"/whole": true, "/cut": false} {
		socket := &endWatcher{Conn: must(net.Dial("tcp", s.address))}
		conn := tls.Client(socket, s.tlsConfig())
		fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", path)
		text, _ := io.ReadAll(conn) // Go takes a bare end of the socket for an end too.
		if !strings.HasSuffix(string(text), "the start") || socket.hasEnded == wantsAlert {
			t.Errorf("%s: got %q, and the alert: %t", path, text, !socket.hasEnded)
		}
		conn.Close()
	}
}

// An endWatcher notes that a read has met the end of the socket.
type endWatcher struct {
	net.Conn
	hasEnded bool
}

func (w *endWatcher) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	w.hasEnded = err != nil
	return n, err
}

func TestAClientThatStopsSendingIsToldWhyItGotNoAnswer(t *testing.T) {
	s := newSite(t, http1, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	conn := s.send(t, "GET / HTTP/1.0\r\n\r\n")
	must(0, conn.CloseWrite())
	if status, body := readResponse(t, bufio.NewReader(conn)); status != 502 || !strings.Contains(body, "its side") {
		t.Errorf("got %d %q", status, body)
	}
}

func TestRangesAndHeadKeepTheirLengths(t *testing.T) {
	inEachVersion(t, func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("0123456789"))
	}, func(t *testing.T, s *site, client *http.Client) {
		res, body, err := fetch(t, client, s.request("GET", "/", nil, "Range", "bytes=2-4", "Accept-Encoding", "gzip"))
		if body != "234" || res.Header.Get("Content-Range") != "bytes 2-4/10" || err != nil {
			t.Errorf("got %q, %v, %v", body, res.Header, err)
		}
		if res, _, err := fetch(t, client, s.request("HEAD", "/", nil)); res.ContentLength != 10 {
			t.Errorf("got %v, %v", res.Header, err)
		}
	})
}

func TestARequestKeepsTheTrailersThatItAnnounced(t *testing.T) {
	inEachVersion(t, func(w http.ResponseWriter, r *http.Request) {
		must(io.ReadAll(r.Body))
		fmt.Fprint(w, r.Trailer)
	}, func(t *testing.T, s *site, client *http.Client) {
		r := s.request("POST", "/", io.MultiReader(strings.NewReader("data")))
		r.Trailer = http.Header{"X-Checksum": {"1234"}}
		if _, body, err := fetch(t, client, r); body != "map[X-Checksum:[1234]]" {
			t.Errorf("got %q, %v", body, err)
		}
	})
}

func TestATrailerCannotOverrideTheMethod(t *testing.T) {
	s := newSite(t, http1, func(w http.ResponseWriter, r *http.Request) {
		must(io.ReadAll(r.Body))
		fmt.Fprint(w, r.Trailer)
	})
	s.keyring.entries[0].CheckRequest = func(string, string) error { return nil }
	for announced, want := range map[string]string{"X-Http-Method": "could get round", "X-Sum": "map[X-Sum:[1]]"} {
		conn := s.send(t, "POST / HTTP/1.1\r\nHost: "+testHost+"\r\nTransfer-Encoding: chunked\r\nTrailer: "+announced+
			"\r\n\r\n1\r\na\r\n0\r\nX-Sum: 1\r\nX-Http-Method: DELETE\r\n\r\n")
		if _, body := readResponse(t, bufio.NewReader(conn)); !strings.Contains(body, want) {
			t.Errorf("with %s announced: %q", announced, body)
		}
	}
}

// gRPC sends an error as one frame of headers that ends the stream. A client loses the status if the end comes apart.
func TestAResponseOfOnlyHeadersStaysOneFrame(t *testing.T) {
	s := newSite(t, http2, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Grpc-Status", "5") })
	client := s.client(http2)
	for range 50 {
		if res, _, err := fetch(t, client, s.request("POST", "/", nil)); res.ContentLength != 0 || err != nil {
			t.Fatalf("the stream went on after the headers: %v, %v", res.Header, err)
		}
	}
}

func TestCompressedMessagesAreNeitherOfferedNorPassedOn(t *testing.T) {
	s := newSite(t, http2, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(r.FormValue("header"), r.FormValue("coding"))
		fmt.Fprint(w, r.Header.Get("Grpc-Accept-Encoding"), " ", r.Header.Get("Connect-Accept-Encoding"))
	})
	for query, want := range map[string]string{
		"header=Grpc-Encoding&coding=identity":        "identity identity",
		"header=Grpc-Encoding&coding=gzip":            "cannot be searched",
		"header=Connect-Content-Encoding&coding=gzip": "cannot be searched",
	} {
		r := s.request("POST", "/?"+query, nil, "Grpc-Accept-Encoding", "gzip", "Connect-Accept-Encoding", "gzip")
		if _, body, err := fetch(t, s.client(http2), r); !strings.Contains(body, want) {
			t.Errorf("%s: got %q, %v", query, body, err)
		}
	}
}

func TestASessionHasOnlySoManyStreams(t *testing.T) {
	var arrived, ended sync.WaitGroup
	arrived.Add(maxSessionStreams)
	release := make(chan struct{})
	s := newSite(t, http2, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/wait" {
			arrived.Done()
			<-release
		}
	})
	clients := []*http.Client{s.client(http2), s.client(http2), s.client(http2), s.client(http2)}
	for i := range maxSessionStreams {
		ended.Go(func() { _, _, _ = fetch(t, clients[i%len(clients)], s.request("GET", "/wait", nil)) })
	}
	arrived.Wait()
	res, body, _ := fetch(t, s.client(http2), s.request("GET", "/", nil))
	close(release)
	ended.Wait()
	if res.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("one more got %d %q", res.StatusCode, body)
	}
	if res, body, _ := fetch(t, clients[0], s.request("GET", "/", nil)); res.StatusCode != http.StatusOK {
		t.Errorf("a later one got %d %q", res.StatusCode, body)
	}
}

// A client of gRPC connects long before its first call, and servers do not wait long for a handshake.
func TestAConnectionThatWaitedLongForItsFirstRequestIsMadeAgain(t *testing.T) {
	first, serversEnd := net.Pipe()
	second, _ := net.Pipe()
	opts := Options{Dial: func(bool) (Dialled, error) { return dialled(second), nil }, First: dialled(first)}
	s := newServer(opts)
	defer s.close()
	s.firstExpires = time.Now()
	conn, isServerConn := must(s.dial(t.Context(), "", "")).(*serverConn)
	if !isServerConn || conn.Conn != second {
		t.Error("the old connection was used")
	}
	if serversEnd.SetDeadline(time.Now()) == nil {
		t.Error("the old connection is still open")
	}
}
