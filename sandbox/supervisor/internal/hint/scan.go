package hint

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// The command chooses its output, so these bound the work that the output can cause.
const (
	maxErrorLines = 16 // for each problem, in each stream
	maxLineBytes  = 2048
)

// A problem is a kind of error that the sandbox can cause.
type problem int

const (
	readOnlyFS      problem = iota // EROFS
	notFound                       // ENOENT
	noRepository                   // git found no .git
	accessDenied                   // EACCES
	notPermitted                   // EPERM
	invalidArgument                // EINVAL
	unreachable                    // ENETUNREACH
	toolRefused                    // see tools.go
	noSpace                        // ENOSPC
	badSyscall                     // SIGSYS
)

// phrases lists, in lower case, how C libraries, language runtimes and common tools word each problem.
var phrases = [...][]string{
	readOnlyFS:   {"read-only file system", "erofs", "isn't writable"},
	notFound:     {"no such file", "enoent", "not found", "directory nonexistent", "cannot find module"},
	noRepository: {"not a git repository"},
	accessDenied: {"permission denied", "eacces"},
	notPermitted: {
		"operation not permitted", "eperm", "must be superuser", "writable by group", "sudo: ", "su: ", "doas: ",
	},
	invalidArgument: {"invalid argument", "einval"},
	toolRefused:     toolPhrases,
	unreachable:     {"network is unreachable", "network unreachable", "enetunreach"},
	noSpace:         {"no space left on device"},
	badSyscall:      {"bad system call", "sigsys"},
}

// busyPhrases word EBUSY, which rename(2) and unlink(2) give for a mount point. The sandbox causes it only at a masked
// or protected path, so it is not among the problems.
var busyPhrases = []string{"resource busy", "ebusy"}

// An errorLine is a line of output that reports a problem.
type errorLine struct {
	problem problem
	text    string
	// above holds the preceding few lines, where Rust and Python say what the program was doing.
	above string
	// certain says that the line is an error message of this command. It is false for ordinary standard output, which
	// may only be quoting one, as when a command prints a log.
	certain bool
}

// says reports whether the line has one of the phrases, which must be in lower case.
func (l errorLine) says(phrases ...string) bool {
	return hasPhrase(strings.ToLower(l.text), phrases...)
}

// scanOutput collects the error lines of standard error, and of standard output where errors are likely to be there.
func (d *diagnosis) scanOutput() {
	d.scan(d.Stderr, true)
	merged := d.MergeOutput || strings.Contains(d.Script, "2>&1") || strings.Contains(d.Script, "|&")
	failed := d.Exit.Code > 0
	// Test runners report their failures on standard output.
	if merged || failed {
		d.scan(d.Stdout, merged && failed)
	}
	if len(d.errorLines) > 0 {
		d.analyzeCommand()
	}
}

var colorCodes = lazyRegexp("\x1b\\[[0-9;]*[A-Za-z]")

// scan adds the error lines of one stream to d.errorLines. A line about a masked or protected path is explained at
// once instead, so that it does not get a second, more general hint.
func (d *diagnosis) scan(stream string, certain bool) {
	if !mayHaveErrors(stream) {
		return
	}
	var counts [len(phrases)]int
	var above [4]string
	for line := range strings.Lines(stream) {
		line = strings.TrimSpace(line[:min(len(line), maxLineBytes)])
		if strings.Contains(line, "\x1b") {
			line = colorCodes().ReplaceAllString(line, "")
		}
		if d.explainRestriction(d.withRealPaths(line)) {
			continue
		}
		lower := strings.ToLower(line)
		for p := range phrases {
			if counts[p] < maxErrorLines && hasPhrase(lower, phrases[p]...) {
				counts[p]++
				d.errorLines = append(d.errorLines, errorLine{problem(p), line, strings.Join(above[:], "\n"), certain})
			}
		}
		copy(above[:], above[1:])
		above[len(above)-1] = line
	}
}

// phrasesByInitial indexes all the phrases, including busyPhrases, by their first byte.
var phrasesByInitial = sync.OnceValue(func() *[256][]string {
	var index [256][]string
	for _, phrase := range append(slices.Concat(phrases[:]...), busyPhrases...) {
		index[phrase[0]] = append(index[phrase[0]], phrase)
	}
	return &index
})

// mayHaveErrors reports whether the stream has any phrase, in either case. It runs after every command, so it makes one
// pass and no copy. A color code can split a phrase, so a stream that has one always counts.
func mayHaveErrors(stream string) bool {
	if strings.Contains(stream, "\x1b") {
		return true
	}
	const lowerCaseBit = 'a' - 'A'
	index := phrasesByInitial()
	for i := range len(stream) {
		if i > 0 && isASCIILetter(stream[i-1]) {
			continue
		}
		rest := stream[i:]
		for _, phrase := range index[rest[0]|lowerCaseBit] {
			if len(rest) >= len(phrase) && strings.EqualFold(rest[:len(phrase)], phrase) {
				return true
			}
		}
	}
	return false
}

// hasPhrase reports whether one of the phrases begins a word in text: "filepermissions" does not have "eperm".
func hasPhrase(text string, phrases ...string) bool {
	for _, phrase := range phrases {
		for from := 0; ; {
			i := strings.Index(text[from:], phrase)
			if i < 0 {
				break
			}
			start := from + i
			if start == 0 || !isASCIILetter(text[start-1]) {
				return true
			}
			from = start + 1
		}
	}
	return false
}

func isASCIILetter(b byte) bool { return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' }

// lazyRegexp compiles a pattern on first use. Cordon executes its own binary for every sandbox, and most of those
// processes never need a hint.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
