package e2e

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/cordon/cordon/test/internal/harness"
)

// A pane is a tmux window with the caller's own shell, whose prompt is "host>".
type pane struct{ *harness.Fixture }

func openPane(f *harness.Fixture, t *testing.T) pane {
	t.Helper()
	for _, program := range []string{"tmux", "vim"} {
		_, err := exec.LookPath(program)
		harness.Need(t, err == nil, program)
	}
	p := pane{f}
	f.Env = append(f.Env, "SHELL=/bin/bash", "PS1=host> ")
	p.tmux("-f", "/dev/null", "new-session", "-d", "-x", "100", "-y", "40", "env", "PS1=host> ", "bash",
		"--norc", "--noprofile")
	t.Cleanup(func() {
		p.tmux("kill-server")
		harness.Eventually(t, "the sandbox's end", func() bool { return len(f.Processes()) == 0 })
	})
	p.shows("host>")
	return p
}

func (p pane) tmux(args ...string) string {
	p.T.Helper()
	return p.Finish(p.Unconfined("tmux", append([]string{"-S", p.Path("tmux.sock")}, args...)...)).Want(p.T, 0).Stdout
}

func (p pane) press(keys ...string) { p.tmux(append([]string{"send-keys"}, keys...)...) }

func (p pane) enter(line string) { p.press(line, "Enter") }

// shows waits until the pane shows the text. The command line that was typed must not contain the text.
func (p pane) shows(text string) {
	p.T.Helper()
	for deadline := time.Now().Add(harness.Timeout); ; time.Sleep(30 * time.Millisecond) {
		screen := p.tmux("capture-pane", "-pJ")
		if strings.Contains(screen, text) {
			return
		}
		if time.Now().After(deadline) {
			p.T.Fatalf("no %q on the screen:\n%s", text, screen)
		}
	}
}

func (p pane) await(program string) {
	p.T.Helper()
	harness.Eventually(p.T, program, func() bool { return p.IsRunning(program) })
}
