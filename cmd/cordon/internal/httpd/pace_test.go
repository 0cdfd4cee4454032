package httpd

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"
)

func TestStalledClientIsDropped(t *testing.T) {
	defer func(old time.Duration) { stallTimeout = old }(stallTimeout)
	stallTimeout = 100 * time.Millisecond
	for name, test := range map[string]struct {
		request string
		use     func(http.ResponseWriter, *http.Request) error
		want    error
	}{
		"it stops sending": {
			"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nsome",
			func(_ http.ResponseWriter, r *http.Request) error {
				_, err := io.ReadAll(r.Body)
				return err
			},
			os.ErrDeadlineExceeded,
		},
		"it stops reading": {
			"GET / HTTP/1.1\r\nHost: a\r\n\r\n",
			func(w http.ResponseWriter, _ *http.Request) (err error) {
				for range 1 << 14 {
					if _, err := w.Write(make([]byte, 32<<10)); err != nil {
						return err
					}
				}
				return nil
			},
			os.ErrDeadlineExceeded,
		},
		"it only waits for a slow command": {
			"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nsome",
			func(w http.ResponseWriter, r *http.Request) error {
				_, readErr := io.ReadAll(r.Body)
				time.Sleep(3 * stallTimeout)
				_, writeErr := w.Write(make([]byte, 8<<10))
				return errors.Join(readErr, writeErr, r.Context().Err())
			},
			nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			ended := make(chan error, 1)
			server := httptest.NewServer(Paced(func(w http.ResponseWriter, r *http.Request) error {
				err := test.use(w, r)
				ended <- err
				return err
			}, WriteRefusal))
			defer server.Close()
			conn, err := net.Dial("tcp", server.Listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			if _, err := io.WriteString(conn, test.request); err != nil {
				t.Fatal(err)
			}
			select {
			case err := <-ended:
				if !errors.Is(err, test.want) {
					t.Errorf("got %v, want %v", err, test.want)
				}
			case <-time.After(time.Minute):
				t.Error("the handler is still waiting")
			}
		})
	}
}

func TestFailedDownloadIsNotAShortFile(t *testing.T) {
	server := httptest.NewServer(Paced(func(w http.ResponseWriter, _ *http.Request) error {
		_, err := w.Write(make([]byte, 8<<10))
		return errors.Join(err, os.ErrNotExist)
	}, WriteRefusal))
	defer server.Close()
	response, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if _, err := io.ReadAll(response.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("reading it ended with %v", err)
	}
}
