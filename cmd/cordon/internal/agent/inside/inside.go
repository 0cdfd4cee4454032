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
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// These are paths in the agent's sandbox.
const (
	Launcher = "/.cordon/agent/launch"
	// HomeFile holds a Home in JSON, and WorkspaceFile the workspace's path.
	HomeFile      = "/.cordon/agent/home.json"
	WorkspaceFile = "/.cordon/agent/workspace"
	Socket        = "/.cordon/sockets/shell"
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
	data, err := os.ReadFile(HomeFile)
	if err != nil {
		return err
	}
	var home Home
	if err := json.Unmarshal(data, &home); err != nil {
		return err
	}
	if err := home.Apply(os.Getenv("HOME")); err != nil {
		return fmt.Errorf("copying your settings to the agent's home: %w", err)
	}
	err = syscall.Exec(argv[0], argv, append(os.Environ(), PIDVariable+"="+strconv.Itoa(os.Getpid())))
	return &os.PathError{Op: "exec", Path: argv[0], Err: err}
}

// CoveredShell returns the path of the shell in whose place this process runs, or "" if it is not the shim.
func CoveredShell() string {
	self, _ := os.Executable() // Every sandbox has /proc.
	if !slices.Contains(ShellNames(), filepath.Base(self)) || unix.Access(RealShell(self), unix.F_OK) != nil {
		return ""
	}
	return self
}

// RunIfPartOfAgent executes the real shell, and does not return, if that is to run a part of the agent and no command.
// That is so for the agent's own program, and for a script that is installed read-only, such as a version manager's.
func RunIfPartOfAgent(shell string) error {
	isAgent := os.Getenv(PIDVariable) == strconv.Itoa(os.Getpid())
	if !isAgent && !isInstalledScript(os.Args[1:]) {
		return nil
	}
	// If the agent goes on to execute a shell in this process, that is a command.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, PIDVariable+"=") })
	return &os.PathError{Op: "exec", Path: shell, Err: syscall.Exec(RealShell(shell), os.Args, env)}
}

// isInstalledScript reports whether a shell's arguments name a script that no command can have written.
func isInstalledScript(args []string) bool {
	// The kernel puts the option of a "#!" line before the script.
	if len(args) > 1 && strings.HasPrefix(args[0], "-") && !strings.ContainsAny(args[0], "cis") {
		args = args[1:]
	}
	if len(args) == 0 || !filepath.IsAbs(args[0]) {
		return false
	}
	// After any error the script is taken for a command, which is the safe side.
	script, pathErr := filepath.EvalSymlinks(args[0])
	workspace, readErr := os.ReadFile(WorkspaceFile)
	var mount unix.Statfs_t
	return pathErr == nil && readErr == nil && !strings.HasPrefix(script, string(workspace)+"/") &&
		unix.Statfs(script, &mount) == nil && mount.Flags&unix.ST_RDONLY != 0
}
