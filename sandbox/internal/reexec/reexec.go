// Package reexec runs this program again in another role.
//
// A sandbox's pid 1, its file tool and cordon's helper processes are all the embedder's own binary, started with
// one argument that names a role. sandbox.Init holds the table of roles, and passes it to [Dispatch].
package reexec

import (
	"os"
	"sync"
)

// A Role is one thing that this program can be started as.
type Role struct {
	// Name is the process's only argument.
	Name string
	// Variable, if set, names an environment variable that must not be empty. It keeps a user's own argument
	// from being taken for a role.
	Variable string
	// Main does the role's work, and exits the process.
	Main func()
}

// dispatched has a key for the name of each role that was passed to Dispatch.
var dispatched sync.Map

// Dispatch runs the role that this process was started for, and then does not return. In any other process it
// returns at once. It must be called before main does anything else.
func Dispatch(roles ...Role) {
	for _, role := range roles {
		dispatched.Store(role.Name, true)
		if role.matches(os.Args, os.Getenv) {
			role.Main()
			// The embedder's main must never run in a role's process.
			os.Exit(1)
		}
	}
}

func (r Role) matches(args []string, getenv func(string) string) bool {
	return len(args) == 2 && args[1] == r.Name && (r.Variable == "" || getenv(r.Variable) != "")
}

// Dispatched reports whether Dispatch was given the role. If it was not, starting the role would run the
// embedder's main.
func Dispatched(name string) bool {
	_, found := dispatched.Load(name)
	return found
}
