package hint

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/pathguard"
)

// MaxPathHints bounds the hints about single paths in one result, so that a failed "rm -rf" or "grep -r" does not fill
// it.
const MaxPathHints = 3

// Every word of a line is compared with every restriction, so both numbers are bounded.
const (
	maxRestrictionLines = 64
	maxWords            = 48
)

// separators are the characters that messages put around a path.
const separators = " \t'\"`‘’“”():,[]"

// explainRestriction reports whether a line is an error about a masked or protected path. If so, it adds the hint to
// d.restrictionHints.
func (d *diagnosis) explainRestriction(line string) bool {
	if len(d.Restrictions) == 0 || d.restrictionLines == maxRestrictionLines {
		return false
	}
	lower := strings.ToLower(line)
	denied, busy := hasPhrase(lower, phrases[accessDenied]...), hasPhrase(lower, busyPhrases...)
	if !denied && !busy && !hasPhrase(lower, phrases[readOnlyFS]...) {
		return false
	}
	d.restrictionLines++
	d.analyzeCommand()

	h := d.findRestriction(newMessage(line), denied, busy)
	if h == noHint {
		return false
	}
	if len(d.restrictionHints) < MaxPathHints && !slices.Contains(d.restrictionHints, h) {
		d.restrictionHints = append(d.restrictionHints, h)
	}
	return true
}

// findRestriction returns the hint for the restriction that a message is about. denied and busy say that the message
// reports EACCES or EBUSY.
func (d *diagnosis) findRestriction(m message, denied, busy bool) Hint {
	// anyDir comes last. It allows for a script that changes directory in a way that vetting cannot follow.
	for _, from := range slices.Backward(append([]string{anyDir}, d.dirs...)) {
		for _, r := range d.Restrictions {
			// Only a mask gives EACCES. In a read-only sandbox, lifting any other restriction would allow nothing.
			if r.Kind != pathguard.Masked && (denied || !d.Writable) || r.Kind == pathguard.Private && !busy {
				continue
			}
			if m.namesWithin(from, r.Path) || m.namesWithin(from, r.Name) {
				return restrictionHint(r)
			}
			// The directories above a restricted path are mount points too, so that they cannot be renamed away.
			for dir := filepath.Dir(r.Path); busy && dir != "/"; dir = filepath.Dir(dir) {
				if m.names(from, dir) {
					h := restrictionHint(r)
					h.Text = dir + " cannot be moved or removed: " + h.Text
					return h
				}
			}
		}
	}
	return noHint
}

// anyDir stands for an unknown working directory. A relative name then matches every path that ends with it.
const anyDir = ""

// A message is a line of output, split into the words that may be paths.
type message struct {
	text  string
	words []string
}

func newMessage(text string) message {
	words := strings.FieldsFunc(text, func(c rune) bool { return strings.ContainsRune(separators, c) })
	return message{text, words[:min(len(words), maxWords)]}
}

// names reports whether the message names path, for a command whose working directory is from.
func (m message) names(from, path string) bool {
	return slices.ContainsFunc(m.words, func(word string) bool {
		if abs, ok := resolve(from, word); ok {
			return abs == path
		}
		suffix := filepath.Join("/", word)
		return suffix != "/" && strings.HasSuffix(path, suffix)
	})
}

// namesWithin is like names, but also accepts a name for something beneath path.
func (m message) namesWithin(from, path string) bool {
	// A path that contains a separator is not among the words.
	rel := strings.TrimPrefix(path, from+"/")
	if strings.ContainsAny(rel, separators) && strings.Contains(m.text, rel) {
		return true
	}
	return slices.ContainsFunc(m.words, func(word string) bool {
		if abs, ok := resolve(from, word); ok {
			return withinAny(abs, path)
		}
		for suffix := filepath.Join("/", word); suffix != "/"; suffix = filepath.Dir(suffix) {
			if strings.HasSuffix(path, suffix) {
				return true
			}
		}
		return false
	})
}

// resolve makes a name absolute. It returns false for a relative name in an unknown directory.
func resolve(from, name string) (string, bool) {
	if filepath.IsAbs(name) {
		return filepath.Clean(name), true
	}
	return filepath.Join(from, name), from != anyDir
}

func restrictionHint(r pathguard.Restriction) Hint {
	h := Hint{Kind: Protected, Path: r.Path, Flag: "--unprotect " + Quote(r.Name), Setting: "filesystem.unprotected"}
	state := "is protected, since the host would act on it"
	switch r.Kind {
	case pathguard.Masked, pathguard.MaskLink:
		h.Kind, h.Flag, h.Setting = Masked, "--unmask "+Quote(r.Name), "filesystem.unmasked"
		state = "is masked, since it may hold secrets"
	case pathguard.Setuid:
		state = "is read-only, since it is setuid or setgid"
	case pathguard.Protected, pathguard.Private:
	}
	subject := r.Name
	if r.Name != r.Path {
		subject = fmt.Sprintf("%s belongs to %s, which", r.Path, r.Name)
	}
	h.Text = fmt.Sprintf("%s %s. The operator can allow it with %s (%s).", subject, state, h.Flag, h.Setting)
	return h
}

// LeftOut reports a staged change that will not reach the host. protected says that the reason is a protected path,
// which the operator can override.
func LeftOut(path, reason string, protected bool) Hint {
	h := Hint{Kind: ChangeLeftOut, Path: path, Text: fmt.Sprintf("%s will not be applied: %s.", path, reason)}
	if protected {
		h.Flag = "--unprotect " + Quote(path)
		h.Text += fmt.Sprintf(" The operator can allow it with `cordon changes apply %s`.", h.Flag)
	}
	return h
}
