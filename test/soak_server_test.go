//go:build soak

package test

import (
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
)

// soakRaces is "go test -race", which here means the server too.
func soakRaces() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

var buildRacingCordon = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("go", "build", "-race", "-o", racingCordon(), "../cmd/cordon").CombinedOutput()
})

func racingCordon() string { return filepath.Join(binDir, "cordon-race") }

// soakFixture needs root, for cgroups and mounts.
func soakFixture(t *testing.T) *fixture {
	t.Helper()
	f := rootFixture(t)
	need(t, f.hasCgroups(), "cgroups")
	// The timeout is the only way to end a session. Cancelled commands overlap their clients' next ones.
	f.configure("security: {session_timeout: 5s}\nlimits: {max_jobs: 256}\ncommands: {blocked: [" + blockedProgram + "]}")
	f.mkdir("marks")
	return f
}

// A soakServer is a site that may live for long, and whose standard error is kept.
type soakServer struct {
	*site
	stderr string
	// watcher is the token for /metrics.
	watcher string
}

func (f *fixture) serveSoak() *soakServer {
	f.t.Helper()
	model := f.serveCommand("--rw", f.path("marks"), "--memory", "64M", "--workspace", f.workspace, "--http", "127.0.0.1:0")
	if soakRaces() {
		if out, err := buildRacingCordon(); err != nil {
			f.t.Fatalf("go build -race: %v\n%s", err, out)
		}
		model.Path = racingCordon()
	}
	stderr, err := os.CreateTemp(f.dir, "stderr-")
	check(f.t, err)
	defer stderr.Close()
	// The fixture's own commands have a deadline that a soak outlasts.
	cmd := exec.Command(model.Path, model.Args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = f.dir, model.Env, stderr
	s := &soakServer{&site{fixture: f, cmd: cmd, transport: &http.Transport{}}, stderr.Name(), f.token("--ttl", "never")}
	check(f.t, cmd.Start())
	f.t.Cleanup(s.stop)
	address := regexp.MustCompile(`url=(\S+)/mcp\n`)
	eventually(f.t, "the server's address", func() bool { return address.MatchString(s.said()) })
	s.url = address.FindStringSubmatch(s.said())[1]
	return s
}

func (s *soakServer) said() string { return s.read(filepath.Base(s.stderr)) }

// stop wants an orderly end.
func (s *soakServer) stop() {
	if s.cmd.ProcessState != nil {
		return
	}
	if err := s.end(syscall.SIGTERM); err != nil {
		s.t.Errorf("the server ended with %v:\n%.8000s", err, s.said())
	}
}

// end reads what the server said, since a killed one cannot report a race by its exit status.
func (s *soakServer) end(signal syscall.Signal) error {
	check(s.t, s.cmd.Process.Signal(signal))
	err := s.cmd.Wait()
	if said := s.said(); strings.Contains(said, "DATA RACE") || strings.Contains(said, "panic") {
		s.t.Errorf("the server said:\n%.16000s", said)
	}
	return err
}

// name is that of the server's scratch folder and cgroups. It needs a live sandbox.
func (s *soakServer) name() string {
	s.t.Helper()
	for _, p := range s.processes() {
		// The traces are the control for every check that none is left.
		if name := scratchName.FindString(p.mounts); name != "" && len(s.traces(name)) >= 2 {
			return name
		}
	}
	s.t.Fatal("no sandbox leads to the server's scratch folder and cgroups")
	return ""
}
