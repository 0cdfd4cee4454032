package shell

import (
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// selection describes the files that have passed the tests of a find expression so far.
type selection struct {
	name     string // a pattern for the end of the path, if one was tested
	narrowed bool   // a test of age, size or the like leaves some out
	dirs     bool   // only directories pass
	empty    bool   // only empty files and directories pass
}

// finder reads a find expression from left to right, as find evaluates it, so that an
// action applies only to the tests that come before it.
type finder struct {
	w        *walker
	call     *Call
	roots    []word.Value
	args     []word.Value
	maxDepth string
	acted    bool
	depth    int
}

const (
	findNameTests = "-name -iname -path -ipath -wholename -iwholename"
	// findNarrowingTests take one argument, and pick a part of what was found.
	findNarrowingTests = "-mtime -atime -ctime -mmin -amin -cmin -newer -anewer -cnewer -newermt -newerat -newerct " +
		"-size -user -group -uid -gid -perm -regex -iregex -inum -links -samefile -lname -ilname -xtype -used"
	findValuedOptions = "-type -mindepth -maxdepth -fstype -regextype -printf -fprint -fprint0 -fls -D"
)

func (w *walker) find(c *Call) {
	f := finder{w: w, call: c, args: c.Args}
	for len(f.args) > 0 && word.Like(f.args[0].Text, "-H -L -P -O* -E -x --") {
		f.args = f.args[1:]
	}
	for len(f.args) > 0 && !opt.IsOption(f.args[0].Text) && !word.In(f.args[0].Text, "( !") {
		f.roots = append(f.roots, f.next())
	}
	if len(f.roots) == 0 {
		f.roots = []word.Value{{Text: ".", Span: c.Span}}
	}
	if word.In(f.peek(), "--help -help --version") {
		return
	}
	if i := slices.IndexFunc(f.args, func(v word.Value) bool { return v.Text == "-maxdepth" }); i >= 0 && i+1 < len(f.args) {
		f.maxDepth = f.args[i+1].Text
	}
	var found []selection
	for {
		found = append(found, f.or([]selection{{}})...)
		if f.next().Text == "" && len(f.args) == 0 {
			break
		}
	}
	if !f.acted {
		f.print(found)
	}
}

func (f *finder) peek() string {
	if len(f.args) == 0 {
		return ""
	}
	return f.args[0].Text
}

func (f *finder) next() (v word.Value) {
	if len(f.args) > 0 {
		v, f.args = f.args[0], f.args[1:]
	}
	return v
}

func (f *finder) or(in []selection) []selection {
	out := f.and(in)
	for word.In(f.peek(), "-o -or ,") {
		f.next()
		out = append(slices.Clip(out), f.and(in)...)
		if len(out) > maxOptions {
			out = []selection{{narrowed: true}}
		}
	}
	return out
}

func (f *finder) and(in []selection) []selection {
	for len(f.args) > 0 && !word.In(f.peek(), "-o -or , )") {
		in = f.primary(in)
	}
	return in
}

func (f *finder) primary(in []selection) []selection {
	if f.depth++; f.depth > maxNesting {
		f.w.doubt("a find expression is nested past the limit")
		f.args = nil
	}
	defer func() { f.depth-- }()
	switch test := f.next().Text; {
	case test == "(":
		out := f.or(in)
		f.next()
		return out
	case test == "!" || test == "-not":
		narrows := word.In(f.peek(), findNarrowingTests)
		f.primary(in)
		return refine(in, func(s *selection) { s.narrowed = s.narrowed || narrows })
	case word.In(test, findNameTests):
		name := strings.TrimLeft(strings.TrimPrefix(strings.TrimPrefix(f.next().Text, "*/"), "./"), "/")
		return refine(in, func(s *selection) { s.name = narrower(s.name, name) })
	case test == "-regex" || test == "-iregex":
		expression := f.next().Text
		_, extension, _ := strings.Cut(strings.TrimSuffix(expression, "$"), `.*\.`)
		return refine(in, func(s *selection) {
			if s.narrowed = true; extension != "" && !strings.ContainsAny(extension, `\(|.*`) {
				s.name = "*." + extension
			}
		})
	case test == "-xtype" && f.peek() == "l":
		// This selects dangling symlinks.
		f.next()
		return refine(in, func(s *selection) { s.empty = true })
	case word.In(test, findNarrowingTests), test == "-type" && f.peek() == "l":
		f.next()
		return refine(in, func(s *selection) { s.narrowed = true })
	case word.In(test, "-nouser -nogroup -executable"):
		return refine(in, func(s *selection) { s.narrowed = true })
	case test == "-type" && f.peek() == "d":
		f.next()
		return refine(in, func(s *selection) { s.dirs = true })
	case test == "-empty":
		return refine(in, func(s *selection) { s.empty = true })
	case word.In(test, findValuedOptions):
		f.next()
	default:
		f.action(test, in)
	}
	return in
}

// narrower joins two patterns that a path must both fit.
func narrower(old, name string) string {
	if len(old) > place.MaxPathBytes {
		return name
	}
	if dir, ok := strings.CutSuffix(old, "/*"); ok {
		return dir + "/" + name
	}
	if dir, ok := strings.CutSuffix(name, "/*"); ok && old != "" {
		return dir + "/" + old
	}
	return name
}

func refine(in []selection, change func(*selection)) []selection {
	out := slices.Clone(in)
	for i := range out {
		change(&out[i])
	}
	return out
}

func (f *finder) action(name string, in []selection) {
	switch name {
	case "-print", "-print0":
		f.print(in)
	case "-delete":
		// The removal fails on a directory that is not empty.
		in = refine(in, func(s *selection) { s.empty = s.empty || s.dirs })
		f.w.feed(FindDelete, func() { f.w.imply(f.call.Span, "rm", append(scalar("--"), f.paths(in)...)...) })
	case "-exec", "-execdir", "-ok", "-okdir":
		end := 0
		for end < len(f.args) && f.args[end].Text != ";" && (f.args[end].Text != "+" || end == 0 || f.args[end-1].Text != "{}") {
			end++
		}
		template := f.args[:end]
		f.args = f.args[min(end+1, len(f.args)):]
		f.w.feed(FindExec, func() { f.w.runEach(f.call, template, "{}", f.paths(in)) })
	default:
		return
	}
	f.acted = true
}

func (f *finder) print(found []selection) {
	if f.w.out == nil {
		return
	}
	for _, name := range f.paths(found) {
		f.w.write(name.Text + "\n")
	}
}

// paths spells selections as patterns, so that they are judged like any other path.
func (f *finder) paths(found []selection) []word.Value {
	var paths []word.Value
	for _, root := range f.roots {
		for _, s := range found {
			if f.w.spend(1, len(root.Text)+len(s.name)) {
				paths = append(paths, word.Value{Text: s.path(root.Text, f.maxDepth), Glob: true, Span: f.call.Span})
			}
		}
	}
	return paths
}

func (s selection) path(root, maxDepth string) string {
	name := s.name
	switch {
	case s.empty:
		// Nothing is lost with an empty file, wherever it is.
		return word.Temp
	case maxDepth == "0":
		return root
	case (name == "" || name == "*") && s.narrowed:
		name = word.Some
	case name == "":
		name = "*"
	}
	if maxDepth == "1" {
		return root + "/" + name
	}
	return root + "/" + word.Below + "/" + name
}

// fd follows the fd finder, whose pattern is a regular expression.
func (w *walker) fd(c *Call) {
	args, template := c.Args, []word.Value(nil)
	if i := slices.IndexFunc(args, func(v word.Value) bool { return word.In(v.Text, "-x -X --exec --exec-batch") }); i >= 0 {
		args, template = args[:i], args[i+1:]
	}
	parsed := opt.Spec{Valued: "-e -t -d -E -S --extension --type --max-depth --exclude --changed-before"}.Parse(args)
	found := selection{name: strings.NewReplacer(`\.`, ".", "^", "", "$", "").Replace(parsed.Operand(0))}
	if found.name == "." {
		found.name = ""
	}
	if extension := parsed.Text("-e --extension"); extension != "" {
		found.name = "*." + extension
	}
	f := finder{w: w, call: c, roots: scalar(".")}
	if len(parsed.Operands) > 1 {
		f.roots = parsed.Operands[1:]
	}
	if len(template) == 0 {
		f.print([]selection{found})
		return
	}
	if !word.AnyIn(template, "{}") {
		template = append(slices.Clip(template), word.Value{Text: "{}"})
	}
	w.feed(FindExec, func() { w.runEach(c, template, "{}", f.paths([]selection{found})) })
}
