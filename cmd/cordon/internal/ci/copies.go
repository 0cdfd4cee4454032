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
	// maxVariableBytes is the kernel's limit on NAME=VALUE. Past it no later step could start, not even one that cleans up.
	maxVariableBytes = 128<<10 - 1
	// maxNamed bounds the names in one note.
	maxNamed = 100
)

// A runnerFile is one that GitHub's runner reads after each step.
type runnerFile struct {
	variable string
	// filter returns what the runner may have of a step's text, and notes on the rest.
	filter func(text string, steering []string) (kept string, notes []string, err error)
}

var runnerFiles = []runnerFile{
	{"GITHUB_OUTPUT", filterValues},
	{"GITHUB_STATE", filterValues},
	{"GITHUB_ENV", filterVariables},
	{"GITHUB_PATH", filterPath},
	{"GITHUB_STEP_SUMMARY", func(text string, _ []string) (string, []string, error) { return text, nil, nil }},
}

// A privateCopy stands in for a runner's file. Both stay open, so no name is looked up after the step has run.
type privateCopy struct {
	runnerFile
	real, private *os.File
}

func openCopy(file runnerFile, path, dir string, p *policy.Policy) (c privateCopy, err error) {
	c.runnerFile = file
	if c.real, err = openFile(path, unix.O_RDWR|unix.O_APPEND|unix.O_CREAT|unix.O_NONBLOCK, p); err != nil {
		return c, err
	}
	if c.private, err = os.OpenFile(filepath.Join(dir, strings.ToLower(file.variable)), os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		c.real.Close()
	}
	return c, err
}

func (c privateCopy) passOn(steering []string) (notes []string, err error) {
	data, err := io.ReadAll(io.LimitReader(c.private, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, errors.New("the step wrote more than the limit of 1 MiB, so none of it was passed on")
	}
	kept, notes, err := c.filter(decode(data), steering)
	if kept == "" {
		return notes, err
	}
	if endsMidLine(c.real) {
		kept = "\n" + kept
	}
	_, failure := c.real.WriteString(kept)
	return notes, errors.Join(err, failure)
}

// endsMidLine matters when cordon is only a part of the runner's step.
func endsMidLine(f *os.File) bool {
	var last [1]byte
	info, err := f.Stat()
	if err == nil {
		_, err = f.ReadAt(last[:], info.Size()-1)
	}
	return err == nil && last[0] != '\n'
}

func filterValues(text string, _ []string) (string, []string, error) {
	return filterEntries(text, func(e entry) string {
		if !isMadeOf(e.name, "_-.") {
			return "a name may hold only letters, digits, '_', '-' and '.'"
		}
		return ""
	})
}

func filterVariables(text string, steering []string) (string, []string, error) {
	return filterEntries(text, func(e entry) string {
		switch {
		case !isMadeOf(e.name, "_"):
			return "a name may hold only letters, digits and '_'"
		case steers(e.name, steering):
			return "such a variable can steer cordon or a step that is not confined; set it under env: in the workflow, or use another name"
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

// filterPath keeps nothing. Even a folder that this step cannot write to may be another's workspace.
func filterPath(text string, _ []string) (string, []string, error) {
	dirs := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	if len(dirs) == 0 {
		return "", nil, nil
	}
	return "", []string{droppedNote(dirs, "later steps would run programs from there unconfined; extend PATH in each step that needs it")}, nil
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
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(others, r)
	})
}
