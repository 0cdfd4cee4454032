// Package shellstate has bash write down its directory and its exported variables as a script ends, and reads them.
//
// The script can write anything in their place. So what is read is bounded, and is only ever used as the directory and
// the variables of another request, which is checked like any other.
package shellstate

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
	"github.com/cordon/cordon/sandbox/supervisor/internal/session"
	"github.com/cordon/cordon/vet"
)

// maxSize bounds a state, which goes into the text and the audit records of each command that starts from it.
const maxSize = 32 << 10

// ownVariables are not kept. Bash sets them by itself, or does not take them from its environment.
var ownVariables = []string{"_", "IFS", "OLDPWD", "PWD", "SHLVL"}

// saver returns a command that writes the state to a file: the directory and a newline, then each NAME=value, then an
// empty entry, each followed by a NUL.
//
// It runs in a subshell and uses only builtins, so it changes nothing for the script and starts no program. It prints
// nothing, even under "set -x". Its status is that of the command before it, and as a part of an && list it sets off
// neither "set -e" nor an ERR trap.
func saver(path string) string {
	return `{ ( builtin set -- "$?"; builtin trap '' XFSZ; builtin set +eu; builtin unset -v IFS; ` +
		`{ builtin pwd; for __name in $(builtin compgen -e); do builtin printf '\0%s=%s' "$__name" "${!__name}"; ` +
		`done; builtin printf '\0\0'; } >| ` + vet.Quote([]string{path}) + `; builtin exit "$1" ) && builtin :; ` +
		`} >/dev/null 2>&1`
}

// Saving returns a script that does what the given one does, and writes its last state to the file at path.
//
// An EXIT trap covers "exit" and "set -e". The script's own EXIT trap replaces that one, so the state is also written
// after the last line. Saving fails for a script that is incomplete, since the added line would become a part of it.
func Saving(script, path string) (string, error) {
	save := saver(path)
	// The trap shares the first line, so the script's lines keep their numbers.
	start := "trap " + vet.Quote([]string{save}) + " EXIT; " + script + "\n"
	file, err := syntax.NewParser().Parse(strings.NewReader(start+save), "")
	if err != nil || int(file.Stmts[len(file.Stmts)-1].Pos().Offset()) != len(start) {
		return "", errors.New("the script is not complete bash")
	}
	return start + save, nil
}

// Parse reads what a script from Saving wrote. base is the environment that its bash was started with.
func Parse(data string, base []string) (session.ShellState, error) {
	data, isWhole := strings.CutSuffix(data, "\x00\x00")
	entries := strings.Split(data, "\x00")
	dir, isLine := strings.CutSuffix(entries[0], "\n")
	if !isWhole || !isLine || !filepath.IsAbs(dir) {
		return session.ShellState{}, errors.New("the shell did not write all of it")
	}

	state, size := session.ShellState{Dir: dir}, len(dir)
	before, after := variables(base), variables(entries[1:])
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if old, existed := before[name]; !existed || old != after[name] {
			state.Env = append(state.Env, name+"="+after[name])
			size += len(name) + len(after[name]) + 1
		}
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if _, exists := after[name]; !exists {
			state.Unset = append(state.Unset, name)
		}
	}
	if size > maxSize {
		return session.ShellState{}, fmt.Errorf("it has %d bytes, and the limit is %d KiB", size, maxSize>>10)
	}
	return state, nil
}

// variables returns those of an environment that can be kept.
func variables(env []string) map[string]string {
	values := map[string]string{}
	for _, variable := range env {
		name, value, hasValue := strings.Cut(variable, "=")
		if hasValue && authz.CanAssign(name) && !slices.Contains(ownVariables, name) {
			values[name] = value
		}
	}
	return values
}
