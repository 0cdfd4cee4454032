package supervisor

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/vet"
)

// The output is the command's to choose, so these bound the work that it can cause.
const (
	maxComplaints = 16 // of each problem
	maxLineBytes  = 2048
	maxNames      = 12 // in one complaint
	maxDirs       = 8
	// maxReadAgain is the longest script that is analysed a second time, for its directories and words.
	maxReadAgain = 32 << 10
)

// A problem is a kind of error that the sandbox can cause.
type problem int

const (
	isReadOnly problem = iota
	isMissing
	isNoRepository
	isDenied
	isNotPermitted
	isInvalid
	isUnreachable
	isFull
)

// wordings lists, in lower case, how C libraries, runtimes and common tools put each problem.
var wordings = [...][]string{
	isReadOnly:     {"read-only file system", "erofs", "isn't writable"},
	isMissing:      {"no such file", "enoent", "not found", "directory nonexistent", "cannot find module"},
	isNoRepository: {"not a git repository"},
	isDenied:       {"permission denied", "eacces"},
	isNotPermitted: {"operation not permitted", "eperm", "must be superuser", "writable by group", "sudo: ", "su: ", "doas: "},
	isInvalid:      {"invalid argument", "einval"},
	isUnreachable:  {"network is unreachable", "network unreachable", "enetunreach"},
	isFull:         {"no space left on device"},
}

// A complaint is a line of output that reports a problem.
type complaint struct {
	problem problem
	line    string
	// before holds the lines above it, where Rust and Python say what was being done.
	before string
	// certain is false for standard output, which may only be quoting an error.
	certain bool
}

// An inquiry looks for the sandbox's part in a command's complaints.
type inquiry struct {
	*run
	policy     *policy.Policy
	complaints []complaint
	// guardLines counts the lines that were searched for a masked or protected path.
	guardLines int
	guardHints []string
	// gateSpoke says that the network gate has hints of its own.
	gateSpoke bool
	// These are empty until there is a complaint. dirs lists where a relative path may start.
	dirs    []string
	calls   []vet.Invocation
	granted []string
}

func (r *run) inquire(exit sandbox.Exit) *inquiry {
	q := &inquiry{run: r, policy: r.caller.policy}
	if r.file != nil {
		return q
	}
	q.scan(r.stderr, true)
	merged := r.request.MergeOutput || strings.Contains(r.request.Script, "2>&1") || strings.Contains(r.request.Script, "|&")
	// Test runners report on standard output.
	if merged || exit.Code > 0 {
		q.scan(r.stdout, merged && exit.Code > 0)
	}
	if q.complaints != nil {
		q.readCommand()
	}
	return q
}

// scan is the one place that reads a command's output.
func (q *inquiry) scan(stream *capture, certain bool) {
	text, _, _ := stream.text()
	var counts [len(wordings)]int
	var above [4]string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line[:min(len(line), maxLineBytes)])
		if strings.Contains(line, "\x1b") {
			line = colours().ReplaceAllString(line, "")
		}
		if q.guarded(line) {
			continue
		}
		lower := strings.ToLower(line)
		for kind, phrases := range wordings {
			if counts[kind] < maxComplaints && hasPhrase(lower, phrases...) {
				counts[kind]++
				q.complaints = append(q.complaints, complaint{problem(kind), line, strings.Join(above[:], "\n"), certain})
			}
		}
		copy(above[:], above[1:])
		above[len(above)-1] = line
	}
}

// hasPhrase finds a phrase at the start of a word only: "eperm" is not in "filepermissions".
func hasPhrase(text string, phrases ...string) bool {
	for _, phrase := range phrases {
		for before, rest, found := strings.Cut(text, phrase); found; before, rest, found = strings.Cut(rest, phrase) {
			if before == "" || !unicode.IsLetter(rune(before[len(before)-1])) {
				return true
			}
		}
	}
	return false
}

func (q *inquiry) readCommand() {
	if q.dirs != nil {
		return
	}
	grants, _ := q.session.granted()
	q.dirs, q.granted = []string{q.result.Cwd}, grants.Directories
	where := vet.Context{Dir: q.result.Cwd, Home: q.policy.Home, Workspace: q.policy.Workspace}
	script := policy.Request{Argv: q.request.Argv, Script: q.request.Script}.Command()
	if len(script) > maxReadAgain {
		return
	}
	q.calls = vet.Analyze(script, where).Invocations
	for _, call := range q.calls {
		if dir, known := call.Dir.Literal(); known && filepath.IsAbs(dir) && len(q.dirs) < maxDirs && !slices.Contains(q.dirs, dir) {
			q.dirs = append(q.dirs, dir)
		}
	}
}

func lazyPattern(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

var (
	colours = lazyPattern("\x1b\\[[0-9;]*[A-Za-z]")
	// A name is in quotes, or has a slash, or is the last word before a colon.
	names = lazyPattern("\\B(?:'([^']+)'|\"([^\"]+)\"|‘([^’]+)’|`([^`']+)[`'])|([^\\s'\"`:,()]*/[^\\s'\"`:,()]*)|([^\\s'\"`:,()]+):\\B")
	// What comes first in "prog: ..." or "script: line 3: ..." is who complains.
	speaker = lazyPattern(`^[^\s:]+: (?:(?:line )?\d+: )?`)
)

// namesIn returns what could be a file's name in a message, the last first: that is where a copy or a link is made.
func namesIn(message string) []string {
	// Rust's dump of an error has fields, and never a path.
	message, _, _ = strings.Cut(message, "Os { code: ")
	if rest := speaker().ReplaceAllString(message, ""); strings.Contains(rest, ": ") || strings.ContainsAny(rest, "/'\"`‘") {
		message = rest
	}
	var found []string
	for _, match := range names().FindAllStringSubmatch(message, maxNames) {
		if name := strings.Join(match[1:], ""); !isProse(name) {
			found = append(found, name)
		}
	}
	slices.Reverse(found)
	return found
}

func isProse(text string) bool {
	text = strings.ToLower(text)
	return !hasSlash(text) && strings.HasSuffix(text, "error") || text == "failed" || slices.ContainsFunc(wordings[:], func(phrases []string) bool { return hasPhrase(text, phrases...) })
}

// paths returns the absolute paths that a complaint may be about. Where it has
// some that are written with a slash, its bare words are taken for prose.
func (q *inquiry) paths(c complaint) []string {
	found := namesIn(c.line)
	if hasPhrase(c.line, "os error") && !slices.ContainsFunc(found, hasSlash) {
		found = append(namesIn(c.before), found...)
	}
	if slices.ContainsFunc(found, hasSlash) {
		found = slices.DeleteFunc(found, func(name string) bool { return !hasSlash(name) })
	}
	var paths []string
	for _, name := range found {
		if filepath.IsAbs(name) {
			paths = append(paths, filepath.Clean(name))
			continue
		}
		for _, dir := range slices.Backward(q.dirs) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

func hasSlash(name string) bool { return strings.Contains(name, "/") }

// passes reports whether the command gives the word to a program as an argument.
func (q *inquiry) passes(word string) bool {
	return slices.ContainsFunc(q.calls, func(call vet.Invocation) bool {
		return !call.Wrapper && slices.ContainsFunc(call.Args, func(arg vet.Value) bool { return arg.String() == word })
	})
}

// quote makes a path safe to paste into a shell.
func quote(path string) string { return vet.Quote([]string{path}) }
