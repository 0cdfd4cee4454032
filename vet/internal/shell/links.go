package shell

import (
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// maxLinks is how many links and renamed programs are remembered.
const maxLinks = 16

// link is another name that the script has given to a path.
type link struct{ name, target string }

// noteLink remembers a link, or a copy of an installed program.
func (w *walker) noteLink(c *Call, target, name string) {
	name = place.Resolve(c.Dir, name)
	isProgram := strings.Contains(target, "bin/") || strings.HasPrefix(target, word.NonEmpty+"/")
	if len(w.links) < maxLinks && (c.Program == "ln" || isProgram) {
		w.links = append(w.links, link{name, place.Resolve(path.Dir(name), target)})
	}
}

// followLinks implies the call that c amounts to, if it runs a renamed program or
// removes through a link. A link itself, named without a slash after it, is only a name.
func (w *walker) followLinks(c *Call) {
	if len(w.links) == 0 || c.Implied {
		return
	}
	words := slices.Concat(list{c.Name}, c.Args)
	changed := false
	for i, v := range words {
		if !strings.Contains(v.Text, "/") || i > 0 && !word.In(c.Program, "rm find") {
			continue
		}
		resolved := place.Resolve(c.Dir, v.Text)
		for _, l := range w.links {
			if place.Within(resolved, l.name) && (i == 0 || resolved != l.name || strings.HasSuffix(v.Text, "/")) {
				words[i], changed = v.With(l.target+resolved[len(l.name):]), true
			}
		}
	}
	if changed {
		w.imply(c.Span, words[0].Text, words[1:]...)
	}
}
