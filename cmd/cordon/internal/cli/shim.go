package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/cmd/cordon/internal/agent/inside"
	"github.com/cordon/cordon/cmd/cordon/internal/control"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// InitAgent takes over, and does not return, if this process runs in an agent's sandbox as its launcher or its shell.
func InitAgent() {
	if os.Args[0] == inside.Launcher && len(os.Args) > 1 {
		err := inside.Launch(os.Args[1:])
		say(err.Error())
		if errors.Is(err, fs.ErrNotExist) {
			os.Exit(supervisor.CodeNotFound)
		}
		os.Exit(supervisor.CodeCannotRun)
	}
	shell := inside.CoveredShell()
	if shell == "" {
		return
	}
	shim, err := inside.LoadShim()
	if err == nil {
		err = shim.RunIfPartOfAgent(shell)
	}
	if err != nil {
		say(err.Error())
		os.Exit(supervisor.CodeCannotRun)
	}
	collect := shim.RedirectOutputFiles()
	status := runShim(shell)
	if err := collect(); err != nil {
		say("what the command wrote for the agent was not passed on: " + err.Error())
	}
	os.Exit(status)
}

// runShim has cordon run this process's command line in the commands' sandbox, and returns the exit status.
func runShim(shell string) int {
	// A shell behaves by its name, which is sh for the file dash. A login shell's name starts with a hyphen.
	name := strings.TrimPrefix(filepath.Base(os.Args[0]), "-")
	if !slices.Contains(inside.ShellNames(), name) {
		name = filepath.Base(shell)
	}
	request := supervisor.Request{Argv: append([]string{name}, os.Args[1:]...)}
	dir, err := os.Getwd()
	if err != nil {
		say("the command did not run, because its directory is gone: " + err.Error())
		return supervisor.CodeDirectory
	}

	attached := attach(context.Background(), &request, false)
	// Only a person at another terminal can approve, since the agent has this one.
	attached.approver, attached.takesYes = nil, false
	result := attached.runRemote(control.Client{Path: inside.Socket}, request, control.Claims{Cwd: dir, Env: os.Environ()},
		func(err error) *supervisor.Error {
			return &supervisor.Error{Code: supervisor.CodeExecution, Message: "cordon did not answer: " + err.Error()}
		})
	status, _ := errors.AsType[exitStatus](attached.exit(result)) // Without --json there is no other error.
	return int(status)
}
