//go:build soak

package soak

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// soakRaces reports whether the tests were built with -race. If so, the server is built with it too.
func soakRaces() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

var buildRacingCordon = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("go", "build", "-race", "-o", racingCordon(), "../../cmd/cordon").CombinedOutput()
})

func racingCordon() string { return filepath.Join(harness.BinDir, "cordon-race") }

// soakFixture returns a fixture for root, because the soak needs cgroups and mounts.
func soakFixture(t *testing.T) *harness.Fixture {
	t.Helper()
	f := harness.RootFixture(t)
	harness.Need(t, f.HasCgroups(), "cgroups")
	// Only the idle timeout ends a session. max_jobs is high because a cancelled command overlaps its client's next
	// one.
	f.Configure("security: {session_timeout: 5s}\nlimits: {max_jobs: 256}\ncommands: {blocked: [" +
		blockedProgram + "]}")
	f.Mkdir("marks")
	return f
}

// A soakServer is an HTTP server without a deadline, whose standard error goes to a file.
type soakServer struct {
	*harness.HTTPServer
	stderr string
	// watcher is the token for /metrics.
	watcher string
}

func serveSoak(f *harness.Fixture, flags ...string) *soakServer {
	f.T.Helper()
	model := f.ServeCommand("--rw", f.Path("marks"), "--memory", "64M", "--workspace", f.Workspace,
		"--http", "127.0.0.1:0")
	if soakRaces() {
		if out, err := buildRacingCordon(); err != nil {
			f.T.Fatalf("go build -race: %v\n%s", err, out)
		}
		model.Path = racingCordon()
	}
	// The shares of descriptors follow from this limit, which is a million on some hosts.
	var limit syscall.Rlimit
	harness.Check(f.T, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	model.Args = slices.Insert(model.Args[1:], 0, "prlimit", fmt.Sprint("--nofile=", min(limit.Max, 20_000)), model.Path)
	model.Path = "prlimit"
	stderr, err := os.CreateTemp(f.Dir, "stderr-")
	harness.Check(f.T, err)
	defer stderr.Close()
	// The fixture's own commands have a deadline that a soak outlasts.
	cmd := exec.Command(model.Path, append(model.Args[1:], flags...)...)
	cmd.Dir, cmd.Env, cmd.Stderr = f.Dir, model.Env, stderr
	s := &soakServer{
		&harness.HTTPServer{Fixture: f, Cmd: cmd, Transport: &http.Transport{}}, stderr.Name(),
		f.CreateToken("--ttl", "never"),
	}
	harness.Check(f.T, cmd.Start())
	f.T.Cleanup(s.stop)
	address := regexp.MustCompile(`url=(\S+)/mcp\n`)
	harness.Eventually(f.T, "the server's address", func() bool { return address.MatchString(s.said()) })
	s.URL = address.FindStringSubmatch(s.said())[1]
	return s
}

func (s *soakServer) said() string { return s.Read(filepath.Base(s.stderr)) }

// stop sends SIGTERM, and checks that the server exits with 0.
func (s *soakServer) stop() {
	if s.Cmd.ProcessState != nil {
		return
	}
	if err := s.end(syscall.SIGTERM); err != nil {
		s.T.Errorf("the server ended with %v:\n%.8000s", err, s.said())
	}
}

// end signals the server and waits for it. It checks standard error for races and panics, because a killed server
// cannot report them in its exit status.
func (s *soakServer) end(signal syscall.Signal) error {
	harness.Check(s.T, s.Cmd.Process.Signal(signal))
	err := s.Cmd.Wait()
	if said := s.said(); strings.Contains(said, "DATA RACE") || strings.Contains(said, "panic") {
		s.T.Errorf("the server said:\n%.16000s", said)
	}
	return err
}

// name returns the name of the server's scratch directory and cgroups. The server must have a live sandbox.
func (s *soakServer) name() string {
	s.T.Helper()
	for _, p := range s.Processes() {
		// The traces are the control for every check that none is left.
		if name := harness.ScratchName.FindString(p.Mounts); name != "" && len(s.Traces(name)) >= 2 {
			return name
		}
	}
	s.T.Fatal("no sandbox leads to the server's scratch directory and cgroups")
	return ""
}
