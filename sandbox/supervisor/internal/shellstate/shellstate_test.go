package shellstate

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/session"
)

var base = []string{"PATH=/usr/bin:/bin", "GIVEN=1"}

type outcome struct {
	stdout, stderr string
	status         int
}

func bash(t *testing.T, dir, script string) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.Command("bash", "-c", "--", script)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, base, &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func TestSavingChangesNothingButSaves(t *testing.T) {
	for _, test := range []struct {
		script     string
		env, unset []string
		isLost     bool
	}{
		{script: `true`},
		{script: `false # a comment`},
		{script: "echo $LINENO $# $0 $-\nno-such-program"},
		{script: `export A=$'x\n\xff y' B= C; D=1; unset GIVEN; exit 3`, env: []string{"A=x\n\xff y", "B="},
			unset: []string{"GIVEN"}},
		{script: `set -eu; export A=1; false; echo no`, env: []string{"A=1"}},
		{script: `set -e; trap 'echo error' ERR; false && true`},
		{script: `trap 'echo error' ERR; false`},
		{script: `trap 'echo bye $?' EXIT; export A=1; (exit 4)`, env: []string{"A=1"}},
		{script: `trap 'exit 9' EXIT; export A=1`, env: []string{"A=1"}},
		{script: `trap 'echo bye $?' EXIT; exit 4`, isLost: true},
		{script: `set -x; echo traced; exit 2`},
		{script: `set -aC; IFS=A; A=1; exec >&- 2>&-`, env: []string{"A=1"}},
		{script: `printf() { :; }; pwd() { :; }; exit() { :; }; export -f pwd; PATH=; false`, env: []string{"PATH="}},
		{script: `export SHELLOPTS; f() { export A=1; exit 5; }; f`, env: []string{"A=1"}},
		{script: "cat <<EOF\ntext\nEOF"},
		{script: `sleep 0 &`},
		{script: `exec true`, isLost: true},
		{script: `ulimit -f 0; false`, isLost: true},
	} {
		dir := t.TempDir()
		path, script := filepath.Join(dir, "it's saved"), "cd /usr; "+test.script
		saving, err := Saving(script, path)
		if err != nil {
			t.Fatalf("%s: %v", script, err)
		}
		if want, got := bash(t, dir, script), bash(t, dir, saving); got != want {
			t.Errorf("%s\nplain: %+v\nsaving: %+v", script, want, got)
		}
		data, _ := os.ReadFile(path) // Parse refuses the nothing that a missing file gives.
		got, err := Parse(string(data), base)
		want := session.ShellState{Dir: "/usr", Env: test.env, Unset: test.unset}
		if test.isLost != (err != nil) || !test.isLost && !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %q, %v", script, got, err)
		}
	}
}

func TestSavingRefusesWhatItsLastLineWouldComplete(t *testing.T) {
	for _, script := range []string{`true &&`, `true |`, `echo \`, "cat <<EOF\ntext", `echo '`, `f()`, `if :; then`} {
		if _, err := Saving(script, "/tmp/state"); err == nil {
			t.Errorf("%q was accepted", script)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("/a\n\x00A=1\x00BASH_FUNC_ls%%=() { :; }\x00SHELLOPTS=xtrace\x00-x=1\x00B\x00\x00")
	f.Add("/a\n\x00A=" + strings.Repeat("x", maxSize) + "\x00\x00")
	f.Add("relative\n\x00\x00")
	f.Fuzz(func(t *testing.T, data string) {
		state, err := Parse(data, base)
		if err != nil {
			return
		}
		isBad := func(variable string) bool {
			name, _, hasValue := strings.Cut(variable, "=")
			return !hasValue || !authz.CanAssign(name)
		}
		all := state.Dir + strings.Join(state.Env, "")
		if !filepath.IsAbs(state.Dir) || len(all) > maxSize || strings.Contains(all, "\x00") ||
			slices.ContainsFunc(state.Env, isBad) {
			t.Errorf("%.200q gave %.200q", data, state)
		}
	})
}
