package supervisor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/stage"
)

// A ChangeSet is what the commands of one session have staged.
type ChangeSet struct {
	ID string `json:"changes_id"`
	// State is "staged", "live" while a session has it, or "interrupted" after an apply that did not end.
	State     string `json:"state"`
	User      string `json:"user"`
	Session   string `json:"session,omitempty"`
	Workspace string `json:"workspace"`
	// Commands are the first few that ran.
	Commands []string `json:"commands"`
	audit.Changes
	Size    int64     `json:"size_bytes"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`
	// Problem says why it could not be read in full.
	Problem string `json:"problem,omitempty"`
}

// A Change is a file that a set has "added", "changed" or "deleted".
type Change struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
}

// LeftOut is a staged path that is never applied.
type LeftOut struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// A ChangeReport lists what applying a set would do.
type ChangeReport struct {
	ID        string `json:"changes_id"`
	Workspace string `json:"workspace"`
	audit.Changes
	// Files has paths relative to the workspace where they lie in it. A folder's ends with a slash.
	Files   []Change  `json:"files"`
	LeftOut []LeftOut `json:"left_out,omitempty"`
}

// Applied says what an apply did. With nothing Remaining, the set is gone.
type Applied struct {
	ID        string        `json:"changes_id"`
	Changes   audit.Changes `json:"applied"`
	Remaining audit.Changes `json:"remaining"`
	LeftOut   []LeftOut     `json:"left_out,omitempty"`
}

func leftOut(omissions []stage.Omission) (list []LeftOut) {
	for _, o := range omissions {
		list = append(list, LeftOut{Path: o.Path, Reason: o.Reason})
	}
	return list
}

// newReport keeps the changes at and beneath the absolute paths, or all.
func newReport(info stage.Info, all stage.Report, paths []string) ChangeReport {
	report := ChangeReport{ID: info.ID, Workspace: info.Workspace, Files: []Change{}}
	chosen := func(path string) bool {
		return len(paths) == 0 || slices.ContainsFunc(paths, func(dir string) bool { return safefile.Within(path, dir) })
	}
	counts := map[stage.Kind]*int{stage.Added: &report.Added, stage.Changed: &report.Changed, stage.Deleted: &report.Deleted}
	for _, c := range all.Changes {
		if !chosen(c.Path) {
			continue
		}
		*counts[c.Kind]++
		if c.Path = strings.TrimPrefix(c.Path, info.Workspace+"/"); c.Dir {
			c.Path += "/"
		}
		report.Files = append(report.Files, Change{c.Path, string(c.Kind)})
	}
	report.LeftOut = slices.DeleteFunc(leftOut(all.LeftOut), func(l LeftOut) bool { return !chosen(l.Path) })
	return report
}

// Summary says it in a line, with the first paths of each kind: "deletes 312 files (a, b, c, ...), changes 2 (d, e)".
func (r ChangeReport) Summary() string {
	const shown, pathBytes = 5, 120
	var parts []string
	for _, kind := range [][2]string{{"deleted", "deletes"}, {"changed", "changes"}, {"added", "adds"}} {
		var paths []string
		count := 0
		for _, c := range r.Files {
			if c.Kind != kind[0] {
				continue
			}
			if count++; count <= shown {
				paths = append(paths, quote(shorten(c.Path, pathBytes)))
			} else if count == shown+1 {
				paths = append(paths, "...")
			}
		}
		noun := ""
		if len(parts) == 0 {
			noun = map[bool]string{true: " file", false: " files"}[count == 1]
		}
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%s %d%s (%s)", kind[1], count, noun, strings.Join(paths, ", ")))
		}
	}
	if len(parts) == 0 {
		return "changes no file"
	}
	return strings.Join(parts, ", ")
}
