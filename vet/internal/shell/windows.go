package shell

import (
	"strings"

	"github.com/cordon/cordon/vet/internal/word"
)

// windowsShell follows the removals and git commands of cmd.exe and PowerShell, which WSL
// can start. Nothing else of their languages is read.
func (w *walker) windowsShell(c *Call) {
	text := word.Join(c.Args)
	switch {
	case c.Program == "Remove-Item":
		text = "rm " + text
	case text == "-" || text == "":
		w.noteCode(w.in)
		w.runsForeign(w.in, c.pipeline())
	}
	text = strings.NewReplacer(`\`, "/", `"`, " ", "'", " ").Replace(text)
	for statement := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(";&|\n", r) }) {
		words := strings.Fields(statement)
		for len(words) > 0 && word.Like(words[0], "-* /*") {
			words = words[1:]
		}
		switch {
		case len(words) < 2:
		case word.In(strings.ToLower(words[0]), "remove-item ri rm rd rmdir del erase"):
			w.imply(c.Span, "rm", windowsRemoval(words[1:], c.Span)...)
		case words[0] == "git":
			w.leftToRun(strings.Join(words, " "), c.Span)
		}
	}
}

// windowsRemoval returns the arguments with which rm would do the same.
func windowsRemoval(words []string, at word.Span) []word.Value {
	var args []word.Value
	for _, text := range words {
		lower := strings.ToLower(text)
		root, rest, _ := strings.Cut(text, "/")
		switch {
		case lower == "-whatif":
			return nil
		case lower == "/s" || strings.HasPrefix(lower, "-r"):
			text = "-r"
		case text[0] == '-' || text[0] == '/' && len(text) == len("/q"):
			continue
		case len(root) == len("C:") && root[1] == ':':
			text = "/" + rest
		case word.In(strings.ToLower(root), "~ $home $env:userprofile %userprofile%"):
			text = word.Home + "/" + rest
		}
		args = append(args, word.Value{Text: text, Glob: word.IsPattern(text), Span: at})
	}
	return args
}
