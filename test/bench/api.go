package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/cordon/cordon/test/internal/harness"
)

// sandboxAPI times the three requests of a sandbox's life. After a pause the server has a sandbox ready. Back to back,
// it has to build them as fast as they are used.
func sandboxAPI(l *lab, r *report) error {
	token, err := l.output(l.command(l.workspace, l.binary, "token", "create", "--name", "bench"))
	if err != nil {
		return err
	}
	server, err := l.serveAPI()
	if err != nil {
		return err
	}
	ours := &contender{name: "The sandbox API: create, run and kill", ours: true, once: func() (time.Duration, error) {
		l.calls++
		start := time.Now()
		err := useSandbox(server, token)
		return time.Since(start), err
	}}
	ofRunc := l.enter(r, runc)
	if err := l.race(r, []pace{backToBack, betweenSessions}, ours, ofRunc); err != nil {
		return err
	}
	r.compare(ours, ofRunc)
	// A median would hide the samples that wait for a build, if they were the fewer.
	for _, c := range []*contender{ours, ofRunc} {
		if c.failure == nil {
			r.figure(c.name+", sustained by one client", "%.0f a second", 1/c.samples[backToBack].mean().Seconds())
		}
	}
	return nil
}

// serveAPI starts a server on loopback, which lasts until the row ends.
func (l *lab) serveAPI() (*harness.HTTPServer, error) {
	cmd := l.command(l.workspace, l.binary, "serve", "--http", "127.0.0.1:0", "--sandbox-api")
	cmd.Stderr = nil
	pipe, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	transport := &http.Transport{}
	l.stops = append(l.stops, func() error {
		transport.CloseIdleConnections()
		return errors.Join(cmd.Process.Signal(syscall.SIGTERM), l.explain(cmd, cmd.Wait()))
	})
	log := bufio.NewReader(pipe)
	line, err := log.ReadString('\n')
	_, url, found := strings.Cut(strings.TrimSpace(line), "url=")
	if !found {
		return nil, errors.Join(fmt.Errorf("the server gave no address, and said %q", line), err)
	}
	go io.Copy(l.stderr, log) //nolint:errcheck // The log only explains a failure, and ends with the server.
	return &harness.HTTPServer{URL: strings.TrimSuffix(url, "/mcp"), Transport: transport}, nil
}

func useSandbox(server *harness.HTTPServer, token string) error {
	sandbox, err := server.CreateSandbox(token, `{"templateID": "base"}`)
	if err != nil {
		return err
	}
	outcome, err := sandbox.Run("true")
	if err != nil || outcome.Status != 0 {
		return errors.Join(fmt.Errorf("the command did not succeed: %+v", outcome), err)
	}
	kill, err := http.NewRequest(http.MethodDelete, server.URL+"/sandboxes/"+sandbox.ID, nil)
	if err != nil {
		return err
	}
	kill.Header.Set("X-Api-Key", token)
	response, err := server.Transport.RoundTrip(kill)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		return fmt.Errorf("killing a sandbox: %s", response.Status)
	}
	return nil
}
