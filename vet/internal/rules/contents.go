package rules

import (
	"slices"

	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// Contents is what a caller has found at a path. Package vet documents the fields.
type Contents struct {
	Complete, Built            bool
	Edited, Untracked, Ignored []string
}

// maxLooks bounds the paths that one script has the caller look at.
const maxLooks = 16

// builtIfIgnored are directories that some projects write by hand and others build. A project that has git ignore one
// builds it. That does not hold for notebooks, scripts or config, which people ignore to keep them private.
const builtIfIgnored = "lib docs include pkg public static assets"

// look returns what is at an operand, if the caller can tell and nothing else in the script moves files about.
func (k *checker) look(scope Scope, operand word.Value) (Contents, Reach) {
	if operand.Glob && word.IsPattern(k.classify(operand).Rel) {
		return Contents{}, Reach{}
	}
	reach := k.reachOf(scope, operand)
	found, seen := k.looked[reach.Path]
	if reach.Scope != Anything && !seen && len(k.looked) < maxLooks {
		if k.looked == nil {
			k.looked = map[string]Contents{}
		}
		found = k.contents(reach.Path)
		k.looked[reach.Path] = found
	}
	return found, reach
}

func (k *checker) named(name string) place.Target {
	return k.classify(word.Value{Text: word.Sanitize(name)})
}

func (k *checker) isWork(name string) bool {
	t := k.named(name)
	return !t.Disposable() || t.SourceFile()
}

// mayBeWork is true of every name but those that only tools give.
func (k *checker) mayBeWork(name string) bool {
	t := k.named(name)
	return !t.Generated() && !t.GeneratedDir()
}

// isSource is true of a source file, unless it is of a kind that builds write and some projects commit.
func (k *checker) isSource(name string) bool {
	return k.named(name).SourceFile() && !word.Like(name, "*.js *.d.ts")
}

// isKept is true of the names of files that hold data, which git ignores for their size or their secrecy, and of
// another repository's history.
func (k *checker) isKept(name string) bool {
	t := k.named(name)
	return !t.Disposable() && (t.Data() || t.Records() || t.InGitDir())
}

// byContents corrects the rule that the name of a removed operand led to, by what is there.
func (k *checker) byContents(rule *Rule, operand word.Value, t place.Target, tree bool) *Rule {
	if k.contents == nil {
		return rule
	}
	mayMatter := rule == &rmWork || rule == &rmDirectory || rule == nil && (tree || t.Records())
	if t.Zone != place.Project || t.Rel == "" || t.InGitDir() || !mayMatter {
		return rule
	}
	found, reach := k.look(Removes, operand)
	switch {
	case found.Built:
		return when(reach.AfterUnread, rule)
	case t.Disposable():
		// Only edits to sources that git tracks show that the name misleads.
		return when(slices.ContainsFunc(found.Edited, k.isSource), &rmOnlyCopy)
	case len(found.Edited) > 0, slices.ContainsFunc(found.Untracked, k.isWork),
		slices.ContainsFunc(found.Ignored, k.isKept):
		if rule == &rmWork {
			return rule
		}
		return &rmOnlyCopy
	case !found.Complete || reach.AfterUnread || slices.ContainsFunc(found.Untracked, k.mayBeWork):
		return rule
	case slices.ContainsFunc(found.Ignored, k.mayBeWork):
		isBuilt := word.In(t.Base(), builtIfIgnored) && found.Ignored[0] == reach.Path
		return when(!isBuilt, rule)
	}
	return nil
}

// losesContents corrects the judgement that the name of an overwritten operand led to, by what is there.
func (k *checker) losesContents(loses bool, operand word.Value, t place.Target, how change) bool {
	if k.contents == nil {
		return loses
	}
	// Running a program again over its last output is everyday work, except where data or a person's files are kept.
	isRerun := how == generates && !t.InData() && !t.Personal()
	holdsData := (t.Data() || t.Records() && !isRerun) && !t.Disposable()
	if t.Zone != place.Project || t.Pattern || t.Contents || t.InGitDir() || !loses && !holdsData {
		return loses
	}
	switch found, reach := k.look(Writes, operand); {
	case len(found.Edited)+len(found.Untracked)+len(found.Ignored) > 0:
		return true
	case found.Complete && !reach.AfterUnread:
		return false
	}
	return loses
}
