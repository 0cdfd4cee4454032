package stage

import (
	"cmp"
	"maps"
	"slices"
)

// A baseline lets a layer tell that the host has changed a path.
//
// A ctime later than the start of the layer shows most changes, and no program can set a ctime back. But a ctime
// cannot show a deletion, nor an old file that arrived in a renamed directory. So the host's file is recorded when a
// path is first seen in the layer. Cordon's own renames also change a ctime, so those are recorded too.
type baseline struct {
	// seen has an entry for each path of the upper layer, relative to the staged directory.
	seen map[string]sighting
	// ownCtimes maps an inode of the host to the ctime that an apply or a rollback left it with.
	ownCtimes map[uint64]int64
}

// A sighting is what the baseline records about one path of the upper layer.
type sighting struct {
	Path rawPath `json:"path"`
	// Host is what the host had when the path was first seen.
	Host stamp `json:"host,omitzero"`
	// Late says that the host had already deleted the path, or changed a directory's mode, when it was first seen.
	Late bool `json:"late,omitzero"`
	// Moved says that the host may already have renamed another directory to this path when it was first seen.
	Moved bool `json:"moved,omitzero"`
	// Inode is that of the staged file. It shows a rename within the layer.
	Inode uint64 `json:"inode,omitzero"`
	// Compared is the version of the staged file that was last compared with the host's, and Same is the result.
	Compared stamp `json:"compared,omitzero"`
	Same     bool  `json:"same,omitzero"`
}

type baselineRecord struct {
	Seen []sighting       `json:"seen"`
	Ours map[uint64]int64 `json:"ours,omitempty"`
}

func (l *layer) loadBaseline() error {
	if l.base != nil {
		return nil
	}
	d, err := l.openPath(l.path)
	if err != nil {
		return err
	}
	defer d.close()
	record, err := load[baselineRecord](d, baselineFile)
	if err != nil {
		return err
	}
	l.base = &baseline{seen: make(map[string]sighting, len(record.Seen)), ownCtimes: map[uint64]int64{}}
	maps.Copy(l.base.ownCtimes, record.Ours)
	for _, s := range record.Seen {
		l.base.seen[string(s.Path)] = s
	}
	return nil
}

func (l *layer) saveBaseline() error {
	d, err := l.openPath(l.path)
	if err != nil {
		return err
	}
	defer d.close()
	seen := slices.SortedFunc(maps.Values(l.base.seen), func(a, b sighting) int { return cmp.Compare(a.Path, b.Path) })
	return save(d, baselineFile, baselineRecord{seen, l.base.ownCtimes})
}

func (b *baseline) hasOwnCtime(host stamp) bool {
	ctime, found := b.ownCtimes[host.Ino]
	return found && ctime == host.Ctime
}

// touched reports whether anything but cordon has changed a file of the host since the layer began.
func (l *layer) touched(host stamp) bool {
	return later(host.Ctime, l.began) && !l.base.hasOwnCtime(host)
}

// What the host did to a staged path.
const (
	hostChanged = "changed"
	hostCreated = "created"
	hostDeleted = "deleted"
)

// interference says what the host has done to a path, or returns "". For a directory, a change to any entry counts.
func (l *layer) interference(first sighting, host stamp) string {
	switch {
	case !host.exists() && (first.Host.exists() || first.Late):
		return hostDeleted
	case !host.exists():
		return ""
	case !first.Host.exists():
		return hostCreated
	// The two ctimes are also compared with each other, in case the filesystem's clock is not this host's.
	case host.Ino != first.Host.Ino || l.touched(host) || host.Ctime != first.Host.Ctime && !l.base.hasOwnCtime(host):
		return hostChanged
	}
	return ""
}
