package policy

import (
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet"
)

// maxOperands bounds the looks at the host for one command. A path past it is not mounted, and so does not exist.
const maxOperands = 64

// operands lists the literal arguments and redirections that can lead out of the working directory.
func operands(a *vet.Analysis) []string {
	var paths []string
	add := func(value, dir vet.Value) {
		text, known := value.Literal()
		if option, attached, ok := strings.Cut(text, "="); ok && !strings.Contains(option, "/") {
			text = attached // --file=/path, or dd's of=/path
		}
		if from, dirKnown := dir.Literal(); dirKnown && !path.IsAbs(text) && slices.Contains(strings.Split(text, "/"), "..") {
			text = path.Join(from, text)
		}
		if text = path.Clean(text); known && path.IsAbs(text) && len(paths) < maxOperands && !slices.Contains(paths, text) {
			paths = append(paths, text)
		}
	}
	for _, call := range a.Invocations {
		// To these a slash is text; a wrapper's arguments are listed with what it starts.
		if !call.Remote && !call.Wrapper && !slices.Contains([]string{"echo", "printf", "tr", "basename", "dirname"}, call.Program) {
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
