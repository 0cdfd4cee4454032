package supervisor

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// maxGuardHints keeps a failed "rm -rf" or "grep -r" from filling the result.
const maxGuardHints = 3

// separators are what messages put round a path.
const separators = " \t'\"`‘’“”():,[]"

// guarded adds the hint for a complaint about a masked or protected path, and reports whether the line is one.
func (q *inquiry) guarded(line string) bool {
	lower := strings.ToLower(line)
	denied, busy := hasPhrase(lower, wordings[isDenied]...), hasPhrase(lower, "resource busy", "ebusy")
	if len(q.covers) == 0 || !denied && !busy && !hasPhrase(lower, wordings[isReadOnly]...) || q.guardLines == 4*maxComplaints {
		return false
	}
	q.guardLines++
	q.readCommand()
	words := strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(separators, c) })
	words = words[:min(len(words), 4*maxNames)]
	// Last of all, a relative path is taken for the end of one: a script may have changed directory.
	for _, from := range slices.Backward(append([]string{""}, q.dirs...)) {
		names := func(path string, beneath bool) bool {
			// A path with a separator in it is not among the words.
			tail := strings.TrimPrefix(path, from+"/")
			return beneath && strings.ContainsAny(tail, separators) && strings.Contains(line, tail) ||
				slices.ContainsFunc(words, func(word string) bool { return isNameOf(word, from, path, beneath) })
		}
		for _, c := range q.covers {
			// In a read-only sandbox, lifting a protection would allow nothing.
			if c.Kind != pathguard.Masked && (denied || !q.decision.Writable) {
				continue
			}
			if names(c.Path, true) || names(c.Name, true) {
				q.addGuardHint(guardHint(c, ""))
				return true
			}
			for dir := filepath.Dir(c.Path); busy && dir != "/"; dir = filepath.Dir(dir) {
				if names(dir, false) {
					q.addGuardHint(guardHint(c, dir))
					return true
				}
			}
		}
	}
	return false
}

// isNameOf reports whether a word names path, or with beneath something in it, from a folder or else from any.
func isNameOf(word, from, path string, beneath bool) bool {
	if filepath.IsAbs(word) {
		from = "/"
	}
	if from != "" {
		word = filepath.Join(from, word)
		return word == path || beneath && safefile.Within(word, path)
	}
	for word = filepath.Join("/", word); word != "/"; word = filepath.Dir(word) {
		if matches := strings.HasSuffix(path, word); matches || !beneath {
			return matches
		}
	}
	return false
}

func guardHint(c pathguard.Restriction, pinned string) string {
	what, remedy := "is protected, since the host would act on it", "--unprotect %s (filesystem.unprotected)"
	switch c.Kind {
	case pathguard.Masked, pathguard.MaskLink:
		what, remedy = "is masked, since it may hold secrets", "--unmask %s (filesystem.unmasked)"
	case pathguard.Setuid:
		what = "is read-only, since it is setuid or setgid"
	case pathguard.Protected:
	}
	hint := c.Name + " " + what
	if c.Name != c.Path {
		hint = fmt.Sprintf("%s belongs to %s, which %s", c.Path, c.Name, what)
	}
	if pinned != "" {
		hint = fmt.Sprintf("%s cannot be moved or removed: %s", pinned, hint)
	}
	return hint + ". The operator can allow it with " + fmt.Sprintf(remedy, quote(c.Name)) + "."
}

func (q *inquiry) addGuardHint(hint string) {
	if len(q.guardHints) < maxGuardHints && !slices.Contains(q.guardHints, hint) {
		q.guardHints = append(q.guardHints, hint)
	}
}
