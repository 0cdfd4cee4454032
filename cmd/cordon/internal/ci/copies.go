package ci

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
)

const (
	// maxFileBytes bounds what a step can make the runner hold in memory.
	maxFileBytes = 1 << 20
	// maxVariableBytes is the kernel's limit on NAME=VALUE. With a longer variable, execve(2) would fail with E2BIG
	// in every later step, including those that clean up.
	maxVariableBytes = 128<<10 - 1
	// maxNamed bounds the names in one note.
	maxNamed = 100
)

// A runnerFile is one that GitHub's runner reads after each step.
type runnerFile struct {
	variable string
	// filter returns the part of a step's text that the runner may have, and notes on the rest. The patterns in
	// blocked name the variables that the step may not set.
	filter func(text string, blocked []string) (kept string, notes []string, err error)
}

var runnerFiles = []runnerFile{
	{"GITHUB_OUTPUT", filterValues},
	{"GITHUB_STATE", filterValues},
	{"GITHUB_ENV", filterVariables},
	{"GITHUB_PATH", filterPath},
	{"GITHUB_STEP_SUMMARY", func(text string, _ []string) (string, []string, error) { return text, nil, nil }},
}

// A privateCopy is the file that a step gets in place of a runner's file. Both files stay open, so that no path is
// looked up after the step has had a chance to change it.
type privateCopy struct {
	runnerFile
	real, private *os.File
}

// openCopy opens the runner's file at path, and creates its private copy in dir.
func openCopy(file runnerFile, path, dir string, p *policy.Policy) (privateCopy, error) {
	real, err := openFile(path, unix.O_RDWR|unix.O_APPEND|unix.O_CREAT|unix.O_NONBLOCK, p)
	if err != nil {
		return privateCopy{}, err
	}
	name := filepath.Join(dir, strings.ToLower(file.variable))
	private, err := os.OpenFile(name, os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return privateCopy{}, errors.Join(err, real.Close())
	}
	return privateCopy{file, real, private}, nil
}

// passOn appends to the runner's file what the filter keeps of the private copy.
func (c privateCopy) passOn(blocked []string) (notes []string, err error) {
	data, err := io.ReadAll(io.LimitReader(c.private, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, errors.New("the step wrote more than the limit of 1 MiB, so none of it was passed on")
	}
	kept, notes, err := c.filter(decode(data), blocked)
	if kept == "" {
		return notes, err
	}
	return notes, errors.Join(err, appendLines(c.real, kept))
}

// appendLines writes text to f, starting on a new line. If cordon is only a part of the runner's step, an earlier
// command may have left a line unfinished, and the first entry must not become a part of that line.
func appendLines(f *os.File, text string) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if info.Size() > 0 {
		var last [1]byte
		if _, err := f.ReadAt(last[:], info.Size()-1); err != nil {
			return err
		}
		if last[0] != '\n' {
			text = "\n" + text
		}
	}
	_, err = f.WriteString(text)
	return err
}

func filterValues(text string, _ []string) (string, []string, error) {
	return filterEntries(text, func(e entry) string {
		if !isMadeOf(e.name, "_-.") {
			return "a name may hold only letters, digits, '_', '-' and '.'"
		}
		return ""
	})
}

func filterVariables(text string, blocked []string) (string, []string, error) {
	return filterEntries(text, func(e entry) string {
		switch {
		case !isMadeOf(e.name, "_"):
			return "a name may hold only letters, digits and '_'"
		case isBlockedEnv(e.name, blocked):
			return "such a variable can steer cordon or a step that is not confined; " +
				"set it under env: in the workflow, or use another name"
		case len(e.name)+len("=")+len(e.value) > maxVariableBytes || strings.ContainsRune(e.value, 0):
			return "no program can be given a variable of 128 KiB, or one with a NUL byte"
		}
		return ""
	})
}

// filterEntries keeps the entries to which there is no objection.
func filterEntries(text string, objection func(entry) string) (string, []string, error) {
	entries, err := parseEntries(text)
	var kept strings.Builder
	var reasons, notes []string
	dropped := map[string][]string{}
	for _, e := range entries {
		reason := objection(e)
		if reason == "" {
			kept.WriteString(e.String())
			continue
		}
		if !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
		dropped[reason] = append(dropped[reason], e.name)
	}
	for _, reason := range reasons {
		notes = append(notes, droppedNote(dropped[reason], reason))
	}
	return kept.String(), notes, err
}

// filterPath keeps nothing. Even a directory that this step cannot write to may be another step's workspace.
func filterPath(text string, _ []string) (string, []string, error) {
	dirs := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	if len(dirs) == 0 {
		return "", nil, nil
	}
	const reason = "later steps would run programs from there unconfined; extend PATH in each step that needs it"
	return "", []string{droppedNote(dirs, reason)}, nil
}

func droppedNote(names []string, reason string) string {
	var quoted []string
	for _, name := range names[:min(len(names), maxNamed)] {
		quoted = append(quoted, fmt.Sprintf("%.200q", name))
	}
	if len(names) > maxNamed {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-maxNamed))
	}
	return fmt.Sprintf("dropped %s: %s", strings.Join(quoted, ", "), reason)
}

// isMadeOf reports whether name is ASCII letters, digits and the other characters given.
func isMadeOf(name, others string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') &&
			!strings.ContainsRune(others, r)
	})
}
