package policy

import (
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet"
)

// maxOperands bounds the lookups on the host for one command. Further paths are not mounted, so the command does not
// find them.
const maxOperands = 64

// operands lists the literal arguments and redirections that can lead out of the working directory.
func operands(a *vet.Analysis) []string {
	var paths []string
	add := func(value, dir vet.Value) {
		text, known := value.Literal()
		if option, attached, ok := strings.Cut(text, "="); ok && !strings.Contains(option, "/") {
			text = attached // --file=/path, or dd's of=/path
		}
		from, dirKnown := dir.Literal()
		if dirKnown && !path.IsAbs(text) && slices.Contains(strings.Split(text, "/"), "..") {
			text = path.Join(from, text)
		}
		text = path.Clean(text)
		if known && path.IsAbs(text) && len(paths) < maxOperands && !slices.Contains(paths, text) {
			paths = append(paths, text)
		}
	}
	for _, call := range a.Invocations {
		// These programs open no file that their arguments name. A wrapper's arguments come with the call it starts.
		textOnly := slices.Contains([]string{"echo", "printf", "tr", "basename", "dirname"}, call.Program)
		if !call.Remote && !call.Wrapper && !textOnly {
			for _, arg := range call.Args {
				// A lone slash is a delimiter far more often than the root.
				if text, _ := arg.Literal(); strings.Trim(text, "/") != "" {
					add(arg, call.Dir)
				}
			}
		}
	}
	for _, r := range a.Redirections {
		if !r.Remote {
			add(r.Target, r.Dir)
		}
	}
	return paths
}
