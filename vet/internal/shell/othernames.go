package shell

import (
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// maxOtherNames is how many symlinks, hard links, moves and copies of programs are remembered.
const maxOtherNames = 16

// An otherName is a name that the script has given to a path with ln, mv or cp.
type otherName struct {
	name, target string
	moved        bool // the old name is gone, so removing the new one loses the files
}

// noteOtherName remembers a symlink or hard link, a move, or a copy of an installed program.
func (w *walker) noteOtherName(c *Call, target, name string) {
	intoDir := strings.HasSuffix(name, "/") || name == "/tmp"
	name = place.Resolve(c.Dir, name)
	isProgram := strings.Contains(target, "bin/") || strings.HasPrefix(target, word.NonEmpty+"/")
	switch {
	case len(w.otherNames) >= maxOtherNames:
	case c.Program == "ln" || isProgram:
		w.otherNames = append(w.otherNames, otherName{name: name, target: place.Resolve(path.Dir(name), target)})
	case c.Program == "mv" && !word.IsPattern(target):
		target = place.Resolve(c.Dir, target)
		if intoDir || w.made[name] {
			name += "/" + path.Base(target)
		}
		w.otherNames = slices.DeleteFunc(w.otherNames, func(l otherName) bool {
			return l.moved && (l.name == target || l.target == name)
		})
		w.otherNames = append(w.otherNames, otherName{name: name, target: target, moved: true})
	}
}

// followOtherNames implies the call that c amounts to, if it runs a renamed program or
// removes what was moved or linked. Removing a symlink by its own name, with no slash after it,
// leaves the target alone.
func (w *walker) followOtherNames(c *Call) {
	if len(w.otherNames) == 0 || c.Implied {
		return
	}
	words := slices.Concat(list{c.Name}, c.Args)
	changed := false
	for i, v := range words {
		if i == 0 && !strings.Contains(v.Text, "/") || i > 0 && !word.In(c.Program, "rm find") {
			continue
		}
		resolved := place.Resolve(c.Dir, v.Text)
		for _, l := range w.otherNames {
			follows := place.Within(resolved, l.name) && (i == 0 || resolved != l.name || strings.HasSuffix(v.Text, "/"))
			if l.moved {
				// Unknown names that are spelled alike need not be the same.
				follows = i > 0 && resolved == l.name && !word.Has(resolved, word.Unknown+word.NonEmpty)
			}
			if follows {
				words[i], changed = v.With(l.target+resolved[len(l.name):]), true
			}
		}
	}
	if changed {
		w.imply(c.Span, words[0].Text, words[1:]...)
	}
}
