// Package inside has what cordon's binary does in an agent's sandbox, where it is mounted at several paths.
//
// As the launcher it brings the agent's home up to date, and executes the agent. As the shim it stands in for each
// shell. Both have only the agent's own authority, so a symlink that the agent has left gains it nothing.
package inside

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"syscall"
)

// These are paths in the agent's sandbox.
const (
	Launcher = "/.cordon/agent/launch"
	// HomeFile holds a Home in JSON, and ShimFile a Shim.
	HomeFile = "/.cordon/agent/home.json"
	ShimFile = "/.cordon/agent/shim.json"
	Socket   = "/.cordon/sockets/shell"
)

// PIDVariable holds the pid of the agent's first process, until that has become a shell.
const PIDVariable = "_CORDON_AGENT_PID"

// ShellNames lists the programs that the shim stands in for.
func ShellNames() []string {
	return []string{"bash", "sh", "dash", "ash", "zsh", "ksh", "ksh93", "mksh", "fish", "csh", "tcsh"}
}

// RealShell returns where the agent's sandbox has the file that the shim covers at a resolved path.
func RealShell(path string) string { return "/.cordon/agent/covered/" + url.PathEscape(path) }

// Launch sets the home up and executes the program. It returns only an error.
func Launch(argv []string) error {
	home, err := readJSON[Home](HomeFile)
	if err != nil {
		return err
	}
	if err := home.Apply(os.Getenv("HOME")); err != nil {
		return fmt.Errorf("copying your settings to the agent's home: %w", err)
	}
	err = syscall.Exec(argv[0], argv, append(os.Environ(), PIDVariable+"="+strconv.Itoa(os.Getpid())))
	return &os.PathError{Op: "exec", Path: argv[0], Err: err}
}

func readJSON[T any](path string) (value T, _ error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(data, &value)
	return value, err
}
