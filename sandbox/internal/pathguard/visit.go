package pathguard

import (
	"path/filepath"
	"slices"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// maxVisited bounds the directories that hold no restriction, and are watched only because a command once ran there.
const maxVisited = 64

// watch returns the watched directory at path. It adds one, as visitedOnly, if there is none. t.mu must be held.
func (t *Tracker) watch(path string) *watchedDir {
	if i := slices.IndexFunc(t.watched, func(d *watchedDir) bool { return d.path == path }); i >= 0 {
		return t.watched[i]
	}
	dir := &watchedDir{path: path, visitedOnly: true}
	t.watched = append(t.watched, dir)
	return dir
}

// visit watches the place that a working directory leads to, and the directories above. t.mu must be held.
func (t *Tracker) visit(dir string) error {
	// A directory that has a stamp was reached through no symlink, so it needs no resolving.
	isResolved := func(d *watchedDir) bool { return d.path == dir && d.stamps[dir] != stamp{} }
	if !slices.ContainsFunc(t.watched, isResolved) {
		var err error
		dir, _, err = t.host.Resolve(dir)
		if err != nil {
			return err
		}
	}
	// A directory must stay watched for as long as it may hold something that a job made.
	if !t.jobMayHaveWritten() {
		t.forgetOldVisits(dir)
	}
	for ; t.rootOf(dir).Path != ""; dir = filepath.Dir(dir) {
		t.watch(dir)
	}
	return nil
}

// forgetOldVisits enforces maxVisited, but keeps the directories at and above current. t.mu must be held.
func (t *Tracker) forgetOldVisits(current string) {
	kept := 0
	for i := len(t.watched) - 1; i >= 0; i-- {
		d := t.watched[i]
		if !d.visitedOnly || len(d.restrictions) > 0 || safefile.Within(current, d.path) {
			continue
		}
		kept++
		if kept > maxVisited {
			t.watched = slices.Delete(t.watched, i, i+1)
		}
	}
}
