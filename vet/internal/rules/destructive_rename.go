package rules

import (
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

var renameCollision = Rule{
	ID: "DESTRUCTIVE.RENAME_COLLISION", Severity: medium, Kind: kindOverwrite,
	Description:    "Renames several files to what may be one name, so that each replaces the one before.",
	Recommendation: "Use `mv -n` or `mv --backup=numbered`, and print the new names first.",
	Matches: []string{
		`for f in *.jpg; do mv "$f" photo.jpg; done`, `for f in *.csv; do mv "$f" "${f%%_*}.csv"; done`,
		"mv a.txt all.txt && mv b.txt all.txt", "find . -name '*.pdf' -exec mv {} scan.pdf ';'",
		`rename -f 's/\d+//' *.png`,
	},
	NonMatches: []string{
		`for f in *.jpeg; do mv "$f" "${f%.jpeg}.jpg"; done`, `for f in *.jpg; do mv -n "$f" photo.jpg; done`,
		"mv a.txt t.txt && mv b.txt a.txt && mv t.txt b.txt", `for f in *.jpg; do mv "$f" old/; done`,
	},
}

// checkCollision judges a move of one file to a name that another may get too.
func (k *checker) checkCollision(source, destination word.Value) {
	from, to := k.classify(source), k.classify(destination)
	isFile := path.Ext(to.Base()) != "" && !strings.HasSuffix(destination.Text, "/") &&
		!slices.Contains(k.Scratch, to.Path) &&
		!word.Like(to.Base(), "*.d .*")
	if from.Disposable() || from.Zone == place.Temp || from.Backup() {
		return
	}
	varies := k.LoopVariable != "" && uses(source.Source, k.LoopVariable)
	isMany := varies || k.Feeder != shell.Direct && (from.Pattern || from.Contents)
	switch {
	case varies && dropsPartOfName(destination.Source, k.LoopVariable):
		k.hit(&renameCollision)
	case isMany && !isFile && isOneName(destination) && strings.ContainsAny(path.Dir(from.Path), "*?"+word.Below):
		// Files of one name in different directories meet in one directory.
		k.hit(&renameCollision)
	case !isFile:
	case isMany && isOneName(destination):
		k.hit(&renameCollision)
	case k.ifOlder(&renameCollision, []string{to.Path}, shell.MovedTo) != &renameCollision && word.Known(to.Base()):
		k.hit(&renameCollision)
	}
}

// uses reports whether a word, as written, expands the variable.
func uses(written, variable string) bool {
	return slices.ContainsFunc(strings.Split(written, "$")[1:], func(rest string) bool {
		rest, found := strings.CutPrefix(strings.TrimPrefix(rest, "{"), variable)
		return found && (rest == "" || strings.ContainsAny(rest[:1], `}"/.%#:- )`))
	})
}

// isOneName reports whether a destination is the same for every file: it has no expansion but the date or the home.
func isOneName(destination word.Value) bool {
	written := strings.NewReplacer("$(date", "", "$HOME", "").Replace(destination.Source)
	return !strings.ContainsAny(written, "$`{") && !destination.Glob && !strings.Contains(written, "%N")
}

// dropsPartOfName reports whether a new name is the old one with more cut from it than a fixed prefix or the extension.
func dropsPartOfName(written, variable string) bool {
	_, edit, found := strings.Cut(written, "${"+variable)
	edit, rest, _ := strings.Cut(edit, "}")
	switch {
	case !found:
		deletes := strings.Contains(written, "tr -d") || strings.Contains(written, "sed ") &&
			strings.Contains(written, "//")
		cuts := strings.Contains(written, "cut -") || deletes && word.Like(written, "*0-9* *:digit:*")
		return uses(written, variable) && cuts && strings.Count(written, "$") == 2
	case strings.HasPrefix(rest, "/") || strings.Contains(strings.ReplaceAll(rest, "${"+variable+"##*.}", ""), "$"):
		return false
	}
	// ${f%%.*} and ${f##*/} take the extension and the directory.
	cuts := word.Like(edit, "%* #*") && strings.Contains(edit, "*") && !strings.ContainsAny(edit, "./")
	return cuts || strings.HasPrefix(edit, ":0:") || word.Like(edit, "//[0-9]* //[[:digit:]]*")
}

// checkRename judges Perl's rename, which replaces a file only when forced to.
func (k *checker) checkRename() {
	parsed := opt.Spec{Valued: "-e -E"}.Parse(k.Args)
	// A change of case loses no part of a name.
	translates := word.Like(parsed.Operand(0), "y/* tr/*")
	k.hit(when(!translates && parsed.Has("-f --force") &&
		!parsed.Has("-n --nono --dry-run --no-act"), &renameCollision))
}
