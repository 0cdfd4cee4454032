package changeset

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/stage"
	"github.com/cordon/cordon/sandbox/supervisor/internal/hint"
	"github.com/cordon/cordon/sandbox/supervisor/internal/output"
)

// The values of Summary.State.
const (
	Staged      = "staged"
	Live        = "live"
	Interrupted = "interrupted"
)

// A Summary is one row of a listing. supervisor.ChangeSet has the same fields, and documents them.
type Summary struct {
	ID, State, User, Session, Workspace string
	Commands                            []string
	audit.Changes
	Size             int64
	Created, Expires time.Time
	Problem          string
}

func newSummary(s stage.Summary) Summary {
	summary := Summary{
		ID: s.ID, State: Staged, User: s.OwnerName, Session: s.Session, Workspace: s.Workspace,
		Commands: append([]string{}, s.Commands...), Changes: audit.Changes(s.Counts),
		Size: s.Size, Created: s.Created, Expires: s.Expires,
	}
	if s.HalfApplied {
		summary.State = Interrupted
	} else if s.Live {
		summary.State = Live
	}
	if s.Err != nil {
		summary.Problem = s.Err.Error()
	}
	return summary
}

// A Change is a file that a set has "added", "changed" or "deleted".
type Change struct{ Path, Kind string }

// A Report lists what applying a set would do.
type Report struct {
	ID, Workspace string
	audit.Changes
	// Files has paths relative to the workspace where they lie in it. A directory's ends with a slash.
	Files   []Change
	LeftOut []stage.Omission
}

// Applied says what an apply did.
type Applied struct {
	ID                 string
	Changes, Remaining audit.Changes
	LeftOut            []stage.Omission
}

// newReport keeps the changes at and beneath the absolute paths, or all if there are none.
func newReport(info stage.Info, all stage.Report, paths []string) Report {
	report := Report{ID: info.ID, Workspace: info.Workspace}
	isChosen := func(path string) bool {
		return len(paths) == 0 || slices.ContainsFunc(paths, func(dir string) bool { return safefile.Within(path, dir) })
	}
	counts := map[stage.Kind]*int{
		stage.Added: &report.Added, stage.Changed: &report.Changed, stage.Deleted: &report.Deleted,
	}
	for _, c := range all.Changes {
		if !isChosen(c.Path) {
			continue
		}
		*counts[c.Kind]++
		path := strings.TrimPrefix(c.Path, info.Workspace+"/")
		if c.Dir {
			path += "/"
		}
		report.Files = append(report.Files, Change{path, string(c.Kind)})
	}
	for _, omission := range all.LeftOut {
		if isChosen(omission.Path) {
			report.LeftOut = append(report.LeftOut, omission)
		}
	}
	return report
}

// Summarize describes changes in one line, with the first paths of each kind:
// "deletes 312 files (a, b, c, d, e, ...), changes 2 (f, g)".
func Summarize(files []Change) string {
	var parts []string
	for _, kind := range []struct {
		name stage.Kind
		verb string
	}{{stage.Deleted, "deletes"}, {stage.Changed, "changes"}, {stage.Added, "adds"}} {
		count, paths := firstPaths(files, string(kind.name))
		var noun string
		switch {
		case count == 0:
			continue
		case len(parts) > 0:
		case count == 1:
			noun = " file"
		default:
			noun = " files"
		}
		parts = append(parts, fmt.Sprintf("%s %d%s (%s)", kind.verb, count, noun, paths))
	}
	if len(parts) == 0 {
		return "changes no file"
	}
	return strings.Join(parts, ", ")
}

// firstPaths counts the changes of a kind, and lists the first few.
func firstPaths(files []Change, kind string) (count int, list string) {
	const shown, pathBytes = 5, 120
	var paths []string
	for _, c := range files {
		if c.Kind != kind {
			continue
		}
		count++
		if count <= shown {
			paths = append(paths, hint.Quote(output.Truncate(c.Path, pathBytes)))
		}
	}
	if count > shown {
		paths = append(paths, "...")
	}
	return count, strings.Join(paths, ", ")
}
