package supervisor

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/guard"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/vet"
)

// maxGuardHints keeps a failed "rm -rf" or "grep -r" from filling the result.
const maxGuardHints = 3

// explainGuard adds the hint for a complaint about a masked or protected path, and reports whether the line is one.
func (r *run) explainGuard(line string) bool {
	lower := strings.ToLower(line)
	says := func(texts ...string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(lower, text) })
	}
	denied, readOnly, busy := says("permission denied", "eacces"), says("read-only file", "erofs"), says("resource busy", "ebusy")
	if len(r.covers) == 0 || !denied && !readOnly && !busy {
		return false
	}
	words := strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(" \t\r\n'\"`‘’“”():,[]", c) })
	// The command may have changed directory, so a relative path can also be the end of one.
	for _, exact := range []bool{true, false} {
		for _, c := range r.covers {
			// Nobody may write where a mask or a read-only sandbox is in the way, whatever is protected.
			applies := c.Kind == guard.Masked || !denied && r.decision.Writable
			if !applies {
				continue
			}
			if r.mentions(line, words, c.Path, exact, true) || r.mentions(line, words, c.Name, exact, true) {
				r.addGuardHint(guardHint(c, ""))
				return true
			}
			for dir := filepath.Dir(c.Path); busy && dir != "/"; dir = filepath.Dir(dir) {
				if r.mentions(line, words, dir, exact, false) {
					r.addGuardHint(guardHint(c, dir))
					return true
				}
			}
		}
	}
	return false
}

// mentions reports whether a line names the path, or with beneath something in it.
func (r *run) mentions(line string, words []string, path string, exact, beneath bool) bool {
	if name := filepath.Base(path); !exact && strings.Contains(name, " ") && strings.Contains(line, name) {
		return true
	}
	return slices.ContainsFunc(words, func(word string) bool {
		if word = filepath.Clean(word); exact || filepath.IsAbs(word) {
			if !filepath.IsAbs(word) {
				word = filepath.Join(r.result.Cwd, word)
			}
			return word == path || beneath && safefile.Within(word, path)
		}
		for word = strings.TrimPrefix(filepath.Join("/", word), "/"); word != "." && word != ""; word = filepath.Dir(word) {
			if strings.HasSuffix(path, "/"+word) {
				return true
			}
			if !beneath {
				break
			}
		}
		return false
	})
}

func guardHint(c guard.Cover, pinned string) string {
	what, remedy := "is protected, since the host would act on it", "--unprotect %s (filesystem.unprotected)"
	switch c.Kind {
	case guard.Masked, guard.MaskLink:
		what, remedy = "is masked, since it may hold secrets", "--unmask %s (filesystem.unmasked)"
	case guard.Setuid:
		what = "is read-only, since it is setuid or setgid"
	case guard.Protected:
	}
	hint := c.Name + " " + what
	if c.Name != c.Path {
		hint = fmt.Sprintf("%s belongs to %s, which %s", c.Path, c.Name, what)
	}
	if pinned != "" {
		hint = fmt.Sprintf("%s cannot be moved or removed: %s", pinned, hint)
	}
	return hint + ". The operator can allow it with " + fmt.Sprintf(remedy, vet.Quote([]string{c.Name})) + "."
}

func (r *run) addGuardHint(hint string) {
	if r.guardHints < maxGuardHints && !slices.Contains(r.result.Hints, hint) {
		r.guardHints++
		r.result.Hints = append(r.result.Hints, hint)
	}
}
