package test

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A pane is a tmux window with the caller's own shell, whose prompt is "host>".
type pane struct{ *fixture }

func (f *fixture) openPane(t *testing.T) pane {
	t.Helper()
	for _, program := range []string{"tmux", "vim"} {
		_, err := exec.LookPath(program)
		need(t, err == nil, program)
	}
	p := pane{f}
	f.env = append(f.env, "SHELL=/bin/bash", "PS1=host> ")
	p.tmux("-f", "/dev/null", "new-session", "-d", "-x", "100", "-y", "40", "env", "PS1=host> ", "bash", "--norc", "--noprofile")
	t.Cleanup(func() {
		p.tmux("kill-server")
		eventually(t, "the sandbox's end", func() bool { return len(f.processes()) == 0 })
	})
	p.shows("host>")
	return p
}

func (p pane) tmux(args ...string) string {
	p.t.Helper()
	return p.finish(p.plain("tmux", append([]string{"-S", p.path("tmux.sock")}, args...)...)).want(p.t, 0).stdout
}

func (p pane) press(keys ...string) { p.tmux(append([]string{"send-keys"}, keys...)...) }

func (p pane) enter(line string) { p.press(line, "Enter") }

// shows waits for the text. A command's own echo must not contain it.
func (p pane) shows(text string) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(30 * time.Millisecond) {
		screen := p.tmux("capture-pane", "-pJ")
		if strings.Contains(screen, text) {
			return
		}
		if time.Now().After(deadline) {
			p.t.Fatalf("no %q on the screen:\n%s", text, screen)
		}
	}
}

func (p pane) await(program string) {
	p.t.Helper()
	eventually(p.t, program, func() bool { return p.isRunning(program) })
}

func TestScenario10InteractiveShell(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		p := f.openPane(t)
		p.enter(`before=$(stty -g); cordon run --env 'PS1=in\076 ' -- bash --norc; echo "left $? $([ $(stty -g) = $before ] && echo restored)"`)
		p.shows("in> ")
		p.enter("echo $(uname -n; tty; stty size)")
		p.shows("cordon /dev/pts/0 40 100")
		p.tmux("resize-window", "-x", "90", "-y", "30")
		p.enter(`until [ "$(stty size)" = "30 90" ]; do sleep 0.05; done; echo resized$?`)
		p.shows("resized0")

		p.enter("(exec -a napper sleep 300)")
		p.await("napper")
		p.press("C-z")
		p.shows("Stopped")
		p.enter("bg; kill %1; wait; echo waited$?")
		p.shows("waited0")
		p.enter("(exec -a dozer sleep 300)")
		p.await("dozer")
		p.press("C-c")
		p.enter("echo status$?; read -p 'Name'$'? ' name </dev/tty; exit $name")
		p.shows("status130")
		p.shows("Name? ")
		p.enter("7")
		p.shows("left 7 restored")
	})
}

func TestTerminalEditorAndSuspension(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		p := f.openPane(t)
		p.enter("cordon run -- vim -Nu NONE -n note")
		p.shows("[New]")
		p.press("ihello", "Escape", "C-z")
		p.shows("Stopped")
		p.enter("fg; echo back$?")
		p.shows("hello")
		p.enter(":wq")
		p.shows("back0")
		if got := f.read("ws/note"); got != "hello\n" {
			t.Errorf("the editor wrote %q", got)
		}

		// A job that is sent to the background runs on, and one that stops itself does not stop cordon.
		p.enter("clear; cordon run -c 'kill -STOP $$; touch began; until [ -e go ]; do sleep 0.05; done; echo went$?'")
		eventually(t, "the job", func() bool { return f.exists("ws/began") })
		p.press("C-z")
		p.shows("Stopped")
		p.enter("bg; touch go")
		p.shows("went0")
	})
}

func TestTerminalIsRestoredHoweverItEnds(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		p := f.openPane(t)
		f.write("ws/wreck", `stty raw -echo; printf '\033[?1049h\033[?25l'; trap '' TERM; exec -a wrecker sleep 300`)
		p.enter(`before=$(stty -g); report() { echo "ended $? $([ $(stty -g) = $before ] && echo restored)"; }`)
		sane := func(status string) {
			t.Helper()
			if p.shows("ended " + status + " restored"); p.tmux("display", "-p", "#{alternate_on} #{cursor_flag}") != "0 1\n" {
				t.Error("the screen was left as the job had it")
			}
		}
		p.enter("cordon run --timeout 1s --script wreck; report")
		sane("124")
		p.enter("cordon run --script wreck; report")
		p.await("wrecker")
		eventually(t, "the other screen", func() bool { return p.tmux("display", "-p", "#{alternate_on}") == "1\n" })
		init, _ := f.find("cordon-resident-init")
		check(t, syscall.Kill(init.pid, syscall.SIGKILL))
		sane("103")

		// Ctrl-C reaches a script that called cordon, as it would with no terminal in between.
		p.enter(`clear; PS1=$'again\076'; bash -c 'for i in 1 2; do cordon run -c "exec -a napper sleep 300"; done'`)
		p.await("napper")
		p.press("C-c")
		p.shows("again>")
		p.enter("report")
		sane("130")
	})
}
