package pathguard

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
)

// refresh scans the watched directories that have changed, and updates the restrictions and the
// history. t.mu must be held.
func (t *Tracker) refresh(when moment) (moves []Move, _ error) {
	scans, err := t.scanChanged(when)
	for _, s := range scans {
		moves = append(moves, s.moves...)
	}
	moves, t.unreported = append(moves, t.unreported...), nil
	t.unswept = err != nil && t.jobMayHaveWritten()
	if err != nil {
		// No job has run in these directories. If one cannot be read, it must not fail every later command.
		t.watched = slices.DeleteFunc(t.watched, func(d *watchedDir) bool { return d.visitedOnly && !d.wasScanned() })
		t.failure = scanError(err)
		return moves, t.failure
	}
	t.failure = t.publish()
	if !t.jobMayHaveWritten() {
		t.forgetRemoved()
	}
	return moves, t.failure
}

// scanChanged scans each watched directory that is not current, and returns the first failure. t.mu must be held.
func (t *Tracker) scanChanged(when moment) (scans []*dirScan, failure error) {
	t.refreshBegan = t.now()
	failure = t.loadHeld()
	indexes := map[string]*gitrepo.Index{}
	for _, dir := range t.watched {
		// A first scan would trust a file that the failed scan of an older directory has yet to quarantine.
		mustWait := !dir.wasScanned() && (failure != nil || when == duringJob)
		if mustWait || dir.isCurrent(t.host) && (!dir.isUnsettled || when != afterJob) {
			continue
		}
		before := dir.restrictions
		s := scanWatched(t, dir, indexes, when)
		scans, failure = append(scans, s), cmp.Or(failure, s.failure)
		t.changed = t.changed || !slices.Equal(before, dir.restrictions)
	}
	return scans, cmp.Or(failure, t.settleHeld())
}

// publish combines the results of the scans, and records them in the history. t.mu must be held.
func (t *Tracker) publish() error {
	if !t.changed {
		return nil
	}
	// The history is written before any job gets these restrictions, since a job can hide a masked
	// file from the next session's scan.
	for _, root := range t.roots {
		if !root.Scan || !root.Writable {
			continue
		}
		if err := t.history.add(t.host, root.Path, recordOf(root.Path, t.watched, t.paths.made)); err != nil {
			return err
		}
	}
	all := slices.Clone(t.setuid)
	for _, dir := range t.watched {
		all = append(all, dir.restrictions...)
	}
	slices.SortStableFunc(all, func(a, b Restriction) int { return strings.Compare(a.Path, b.Path) })
	t.restrictions, t.refreshedRoots, t.changed = slices.Compact(all), len(t.roots), false
	return nil
}
