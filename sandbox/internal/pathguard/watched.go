package pathguard

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// A watchedDir is a directory in which every rule is tried.
type watchedDir struct {
	path string
	// visitedOnly says that it is watched only for being at or above a command's working directory.
	visitedOnly bool
	// restrictions is the result of the last scan that succeeded.
	restrictions []Restriction
	// stamps has a stamp for each file on which that result depends. It is nil until a scan succeeds.
	stamps map[string]stamp
	// stale forces a scan even if no stamp has changed. It is set when the last scan failed, left
	// a path to be moved, or took a stamp that was too recent to rely on.
	stale bool
	// isUnsettled says that a job was still running at the last scan. A write through mmap(2) need
	// not change a stamp, so the directory is scanned again when a job ends.
	isUnsettled bool
	// subdirs holds the names of the subdirectories at the last scan, or is nil if they are not known.
	subdirs map[string]bool
}

func (d *watchedDir) wasScanned() bool { return d.stamps != nil }

// isCurrent reports whether a new scan would give the same result.
func (d *watchedDir) isCurrent(host hostfs.FS) bool {
	return d.wasScanned() && !d.stale && unchanged(host, d.stamps)
}

// A stamp changes whenever a file does, or the list of a directory's entries. It holds the ctime,
// which no command can set. The zero stamp stands for a path that is absent or denied.
type stamp struct {
	dev, ino uint64
	ctime    int64
}

func stampOf(stat unix.Stat_t) stamp { return stamp{stat.Dev, stat.Ino, stat.Ctim.Nano()} }

// isRecent reports whether the file could change again and keep its ctime, since the filesystem's
// clock has not ticked yet. A ctime with no fraction may come from a clock with two-second ticks.
func (s stamp) isRecent(now time.Time) bool {
	tick := 20 * time.Millisecond
	if s.ctime%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	return now.Sub(time.Unix(0, s.ctime)).Abs() < tick
}

// isBefore reports whether the file was last changed before a moment, with a tick of the filesystem's clock to spare.
func (s stamp) isBefore(moment time.Time) bool {
	return s.ctime < moment.UnixNano() && !s.isRecent(moment)
}

// unchanged reports whether every path still has its stamp. A failure counts as a change, so that
// the caller scans again, and either gets an answer or reports the failure.
func unchanged(host hostfs.FS, stamps map[string]stamp) bool {
	for path, was := range stamps {
		stat, err := host.QuickLstat(path)
		if hostfs.IsFailure(err) || stampOf(stat) != was {
			return false
		}
	}
	return true
}
