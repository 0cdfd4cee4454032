package shell

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/word"
)

// maxAlternatives is how many possible values a variable keeps before the rest are unknown.
const maxAlternatives = 8

// list is the elements of an array. A plain variable has one.
type list []word.Value

func scalar(text string) list { return list{{Text: text}} }

// cost is what looking through the list takes from the byte budget.
func (l list) cost() int {
	cost := len(l)
	for _, v := range l {
		cost += len(v.Text) / scanDiscount
	}
	return cost
}

func (l list) equal(other list) bool {
	return slices.EqualFunc(l, other, func(a, b word.Value) bool { return a.Text == b.Text && a.Glob == b.Glob })
}

// binding is what a name may hold, given the branches that may have been taken.
type binding struct {
	alts      []list
	fn        *function
	uncertain bool // fn is defined on some branches only
	level     int
	exported  bool
}

func (b binding) isSet() bool { return b.alts != nil || b.fn != nil }

// Shell state other than variables lives in the same table, so that it follows
// branches and subshells as they do. These keys cannot be variable names.
const (
	keyDir       = " dir" // the directory, then a second element if the cd may have failed
	keyDirStack  = " dirs"
	keyErrexit   = " errexit"
	keyNounset   = " nounset"
	keyAllexport = " allexport"
	keyHashed    = " hashed" // hash -p has named a program, which is kept as an alias
	keyArgs      = "@"
	keyFunction  = "() "
	keyAlias     = "alias "
	keyGitAlias  = "git "
	keyReference = "-n "
)

type saved struct {
	name string
	old  binding
}

// scope is the variable table. Every change goes on a trail, so that a subshell or a
// branch is undone at the cost of what it changed, not of the table's size.
type scope struct {
	vars  map[string]binding
	trail []saved
}

func (s *scope) bind(name string, b binding) {
	if s.vars == nil {
		s.vars = map[string]binding{}
	}
	s.trail = append(s.trail, saved{name, s.vars[name]})
	s.vars[name] = b
}

func (s *scope) undo(mark int) {
	for _, change := range slices.Backward(s.trail[mark:]) {
		s.vars[change.name] = change.old
	}
	s.trail = s.trail[:mark]
}

// visible returns a name's binding as the current shell sees it.
func (w *walker) visible(name string) binding {
	b := w.vars[name]
	if b.level < w.floor || b.level < w.level && !b.exported {
		return binding{}
	}
	return b
}

func (w *walker) set(name string, value list) {
	exported := w.visible(name).exported || word.In(name, "HOME PATH TMPDIR") || name == keyDir
	w.bind(name, binding{alts: []list{value}, level: w.level, exported: exported})
}

func (w *walker) export(name string) {
	if b := w.visible(name); b.isSet() {
		b.exported = true
		w.bind(name, b)
	}
}

// lookup returns the value that the script gave to name. Where there are several, the
// statement is run once for each, and the name is pinned to one of them meanwhile.
func (w *walker) lookup(name string) (list, bool) {
	b := w.visible(name)
	switch len(b.alts) {
	case 0:
		return nil, false
	case 1:
		return b.alts[0], true
	}
	chosen := b.alts[w.choose(len(b.alts))]
	if !w.choices.blurring {
		b.alts = []list{chosen}
		w.bind(name, b)
	}
	return chosen, true
}

// variable returns the value of name, from the script or from the environment.
func (w *walker) variable(name string) list {
	if target, ok := w.lookup(keyReference + name); ok && len(target) > 0 {
		name = target[0].Text
	}
	if value, ok := w.lookup(name); ok {
		return value
	}
	text := w.inherited(name)
	if w.option(keyNounset) {
		text = strings.ReplaceAll(text, word.Unknown, word.NonEmpty)
	}
	return list{{Text: text, Variable: name}}
}

// credentialVariables are secrets with no business in the body of a request.
const credentialVariables = "AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN GITHUB_TOKEN GH_TOKEN NPM_TOKEN " +
	"ANTHROPIC_API_KEY OPENAI_API_KEY SSH_PRIVATE_KEY STRIPE_SECRET_KEY"

// inherited returns what is known of a variable that the script did not set.
func (w *walker) inherited(name string) string {
	switch name {
	case "HOME":
		return w.roots.Home
	case "PWD":
		return w.dir()
	case keyDir:
		return w.roots.Dir
	case "GITHUB_WORKSPACE", "CI_PROJECT_DIR", "CLAUDE_PROJECT_DIR":
		return w.roots.Workspace
	case "_":
		w.checkSubscript(w.lastArg.Text, w.lastArg.Span)
		return cmp.Or(w.lastArg.Text, word.Unknown)
	case "IFS":
		return " \t\n"
	case "SHELL", "BASH":
		return word.NonEmpty + "/bash"
	case "0", "BASH_SOURCE":
		return w.roots.Dir + "/" + word.NonEmpty
	case "USER", "LOGNAME", "HOSTNAME", "OLDPWD":
		return word.NonEmpty
	case "TMPDIR", "TMP", "TEMP", "RUNNER_TEMP", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR":
		return word.Optional
	case "$", "!", "?", "#", "RANDOM", "PPID", "BASHPID", "UID", "EUID", "SECONDS", "LINENO", "EPOCHSECONDS":
		return word.Number
	}
	if word.In(name, credentialVariables) {
		return word.Credential
	}
	return word.Unknown
}

// option reports whether a shell option is on whichever branches were taken.
func (w *walker) option(key string) bool {
	alts := w.visible(key).alts
	return len(alts) == 1 && len(alts[0]) > 0
}

func (w *walker) dir() string {
	if value, ok := w.lookup(keyDir); ok {
		return value[0].Text
	}
	return w.roots.Dir
}

func (w *walker) dirUnsure() bool {
	value, _ := w.lookup(keyDir)
	return len(value) > 1
}

// subshell runs body, and drops its changes to the shell's state.
func (w *walker) subshell(body func()) {
	outer, mark, pending := w.frame, len(w.trail), len(w.pending)
	body()
	w.finish(pending)
	w.frame = outer
	w.undo(mark)
}

// outcomes gathers what each of several branches changed.
type outcomes struct {
	branches int
	changed  map[string]outcome
}

type outcome struct {
	binding
	branches int // how many of them changed it
	last     int
}

// branch runs body as one possibility, and takes its changes back.
func (w *walker) branch(o *outcomes, body func()) {
	mark := len(w.trail)
	w.branches++
	body()
	w.branches--
	w.collect(o, mark)
}

func (w *walker) collect(o *outcomes, mark int) {
	o.branches++
	w.spend(0, len(w.trail)-mark)
	for _, change := range w.trail[mark:] {
		seen, ok := o.changed[change.name]
		switch {
		case seen.last == o.branches:
			continue
		case ok:
			seen.binding = w.union(change.name, seen.binding, w.vars[change.name])
		default:
			seen.binding = w.vars[change.name]
		}
		seen.branches, seen.last = seen.branches+1, o.branches
		if o.changed == nil {
			o.changed = map[string]outcome{}
		}
		o.changed[change.name] = seen
	}
	w.undo(mark)
}

// merge gives each name every value that a branch may have left. Unless the branches
// are exhaustive, none of them may have run. It returns the names that gained a value.
func (w *walker) merge(o *outcomes, exhaustive bool) (grown []string) {
	for name, seen := range o.changed {
		old, merged := w.visible(name), seen.binding
		if !exhaustive || seen.branches < o.branches {
			merged = w.union(name, old, merged)
		}
		if len(merged.alts) > len(old.alts) {
			grown = append(grown, name)
		}
		w.bind(name, merged)
	}
	return grown
}

// optional runs body as something that may or may not happen.
func (w *walker) optional(body func()) (grown []string) {
	var o outcomes
	w.branch(&o, body)
	return w.merge(&o, false)
}

func (w *walker) union(name string, a, b binding) binding {
	if !a.isSet() && !b.isSet() {
		return a
	}
	merged := binding{level: max(a.level, b.level), exported: a.exported || b.exported}
	if a.fn != nil || b.fn != nil {
		merged.fn, merged.uncertain = b.fn, a.fn != b.fn || a.uncertain || b.uncertain
		if b.fn == nil {
			merged.fn = a.fn
		}
		return merged
	}
	for _, alt := range slices.Concat(w.orUnset(name, a.alts), w.orUnset(name, b.alts)) {
		w.spend(0, alt.cost())
		if len(merged.alts) >= maxAlternatives {
			alt = scalar(word.NonEmpty)
		}
		if !slices.ContainsFunc(merged.alts, alt.equal) {
			merged.alts = append(merged.alts, alt)
		}
	}
	return merged
}

// orUnset returns alts, or what a name holds on a branch that did not set it.
func (w *walker) orUnset(name string, alts []list) []list {
	switch {
	case alts != nil:
		return alts
	case strings.Contains(name, " ") && name != keyDir:
		return []list{nil}
	}
	return []list{scalar(strings.ReplaceAll(w.inherited(name), word.Unknown, word.Optional))}
}
