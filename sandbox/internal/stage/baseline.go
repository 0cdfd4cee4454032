package stage

import (
	"cmp"
	"maps"
	"slices"
)

// A baseline is what lets a layer tell that the host has changed a path.
//
// A ctime after the layer began shows most changes, and no program can set it back.
// It cannot show a deletion, nor an old file that came in with a renamed folder, so
// each path's host file is noted when the path is first seen in the layer. And it
// also shows our own renames, so those are noted too.
type baseline struct {
	seen map[string]sighting
	// ours maps an inode to the ctime that an apply or a roll-back left it with.
	ours map[uint64]int64
}

// A sighting is a path of the upper layer.
type sighting struct {
	Path rawPath `json:"path"`
	// Host is what the host had when the path was first seen.
	Host stamp `json:"host,omitzero"`
	// Late says that the host had deleted it, or changed a folder's mode, even before that.
	Late bool `json:"late,omitzero"`
	// Moved says that the host may have renamed another folder to this path, even before that.
	Moved bool `json:"moved,omitzero"`
	// Inode is the staged file's, by which a rename within the layer is known.
	Inode uint64 `json:"inode,omitzero"`
	// Same says whether the version Compared of the staged file was equal to the host's.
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
	folder, err := l.openPath(l.path)
	if err != nil {
		return err
	}
	defer folder.close()
	record, err := load[baselineRecord](folder, baselineFile)
	if err != nil {
		return err
	}
	l.base = &baseline{seen: make(map[string]sighting, len(record.Seen)), ours: map[uint64]int64{}}
	maps.Copy(l.base.ours, record.Ours)
	for _, s := range record.Seen {
		l.base.seen[string(s.Path)] = s
	}
	return nil
}

func (l *layer) saveBaseline() error {
	folder, err := l.openPath(l.path)
	if err != nil {
		return err
	}
	defer folder.close()
	seen := slices.SortedFunc(maps.Values(l.base.seen), func(a, b sighting) int { return cmp.Compare(a.Path, b.Path) })
	return save(folder, baselineFile, baselineRecord{seen, l.base.ours})
}

func (b *baseline) isOurs(host stamp) bool {
	ctime, found := b.ours[host.Ino]
	return found && ctime == host.Ctime
}

// touched reports whether anyone else has changed a host file since the layer began.
func (l *layer) touched(host stamp) bool {
	return later(host.Ctime, l.began) && !l.base.isOurs(host)
}

// What the host did to a staged path.
const (
	hostChanged = "changed"
	hostCreated = "created"
	hostDeleted = "deleted"
)

// interference says what the host has done to a path, or "". For a folder, a change to any entry counts.
func (l *layer) interference(first sighting, host stamp) string {
	switch {
	case !host.exists() && (first.Host.exists() || first.Late):
		return hostDeleted
	case !host.exists():
		return ""
	case !first.Host.exists():
		return hostCreated
	// The ctimes are compared as well, in case the filesystem's clock is not ours.
	case host.Ino != first.Host.Ino || l.touched(host) || host.Ctime != first.Host.Ctime && !l.base.isOurs(host):
		return hostChanged
	}
	return ""
}
