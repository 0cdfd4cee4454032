package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

type entryKind int

const (
	hostEntry   entryKind = iota // the host's own file
	homeEntry                    // the private home
	tmpEntry                     // a private, sized tmpfs
	hiddenEntry                  // an empty, unreadable stand-in
)

// An entry is one mount of a plan.
type entry struct {
	Mount
	kind entryKind
	// stat describes the host's file at Path, for host and hidden entries.
	stat unix.Stat_t
}

func (e entry) isDir() bool { return e.stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// A plan lists a sandbox's mounts so that each comes after those that contain it.
type plan []entry

// innermost returns the entry through which path is seen, or nil.
func (p plan) innermost(path string) *entry {
	for i := len(p) - 1; i >= 0; i-- {
		if safefile.Within(path, p[i].Path) {
			return &p[i]
		}
	}
	return nil
}

// hostCover is innermost, if that entry shows the host's files.
func (p plan) hostCover(path string) *entry {
	if cover := p.innermost(path); cover != nil && cover.kind == hostEntry {
		return cover
	}
	return nil
}

// put adds e in order, in place of any entry at the same path.
func (p *plan) put(e entry) {
	i, found := slices.BinarySearchFunc(*p, e.Path, func(have entry, path string) int { return strings.Compare(have.Path, path) })
	if found {
		(*p)[i] = e
	} else {
		*p = slices.Insert(*p, i, e)
	}
}

// makePlan turns a spec into mounts. binary is kept from being changed.
func makePlan(spec Spec, binary string) (plan, error) {
	var p plan
	for _, m := range spec.Mounts {
		if err := p.putHost(m); err != nil {
			return nil, err
		}
	}
	if err := checkPath(spec.Home); err != nil {
		return nil, fmt.Errorf("the home: %w", err)
	}
	homeKind := homeEntry
	if spec.HomeStore == "" {
		homeKind = tmpEntry
	}
	for _, private := range []entry{
		{Mount: Mount{Path: spec.Home, Writable: true}, kind: homeKind},
		{Mount: Mount{Path: "/tmp", Writable: true}, kind: tmpEntry},
		{Mount: Mount{Path: "/dev/shm", Writable: true}, kind: tmpEntry},
	} {
		if cover := p.innermost(private.Path); cover == nil || !cover.AsOwner {
			p.put(private)
		}
	}

	if cover := p.hostCover(binary); cover != nil && cover.Writable {
		// A binary that was deleted while it ran has nothing left to protect.
		if err := p.putHost(Mount{Path: binary, AsOwner: cover.AsOwner}); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	p.inheritLayers(spec.Mounts)
	hidden := slices.Clone(spec.Hidden)
	for _, m := range spec.Mounts {
		if m.Layer != "" {
			hidden = append(hidden, m.Layer)
		}
	}
	slices.Sort(hidden)
	for _, path := range hidden {
		if err := p.hide(path); err != nil {
			return nil, err
		}
	}
	p.dropRedundant()
	return p, p.pinParents()
}

func checkPath(path string) error {
	switch {
	case !filepath.IsAbs(path) || filepath.Clean(path) != path:
		return fmt.Errorf("%q is not a clean, absolute path", path)
	case !utf8.ValidString(path):
		return fmt.Errorf("%q is not valid UTF-8, which libcontainer needs", path)
	case path == "/" || path == "/dev" || safefile.Within(path, "/proc"):
		return fmt.Errorf("%s cannot be mounted in a sandbox", path)
	}
	return nil
}

func (p *plan) putHost(m Mount) error {
	if err := checkPath(m.Path); err != nil {
		return err
	}
	m.AsOwner = m.AsOwner || m.IDMapped
	stat, err := safefile.Stat(m.Path)
	if err == nil {
		p.put(entry{Mount: m, stat: stat})
	}
	return err
}

func (p *plan) hide(path string) error {
	for _, e := range *p {
		if e.kind == hostEntry && safefile.Within(e.Path, path) {
			return fmt.Errorf("%s cannot be mounted: %s is hidden from commands", e.Path, path)
		}
	}
	cover := p.hostCover(path)
	if cover == nil {
		return nil
	}
	stat, err := safefile.Stat(path)
	// Commands can reach no more than we can, unless they can change a folder's mode.
	if (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) && !cover.Writable {
		return nil
	}
	if err == nil {
		p.put(entry{Mount: Mount{Path: path}, kind: hiddenEntry, stat: stat})
	}
	return err
}

// dropRedundant removes mounts that would change nothing, except that rename
// and link fail across their edge.
func (p *plan) dropRedundant() {
	var kept plan
	for _, e := range *p {
		cover := kept.hostCover(e.Path)
		same := cover != nil && e.kind == hostEntry &&
			cover.Writable == e.Writable && cover.AsOwner == e.AsOwner && (e.Layer == "" || e.Layer == cover.Layer) &&
			(!e.AsOwner || cover.stat.Uid == e.stat.Uid)
		if !same {
			kept = append(kept, e)
		}
	}
	*p = kept
}

// pinParents mounts on itself each writable folder above a guarded entry. A
// mount point cannot be renamed, so the guarded path cannot be moved aside and
// replaced with one that the host would then trust. Nor can a staged folder be
// moved from the path at which its changes will be applied.
func (p *plan) pinParents() error {
	for _, guarded := range slices.Clone(*p) {
		for dir := filepath.Dir(guarded.Path); dir != "/" && (!guarded.Writable || guarded.Layer != ""); dir = filepath.Dir(dir) {
			cover := p.hostCover(dir)
			if cover == nil || cover.Path == dir || !cover.Writable {
				continue
			}
			stat, err := safefile.Stat(dir)
			if err != nil {
				return err
			}
			// A pin must not change who may do what, so it keeps the cover's owner.
			stat.Uid, stat.Gid = cover.stat.Uid, cover.stat.Gid
			p.put(entry{Mount: Mount{Path: dir, Writable: true, AsOwner: cover.AsOwner, Layer: cover.Layer}, stat: stat})
		}
	}
	return nil
}

// holdsHostFiles reports whether a host entry lies beneath dir.
func (p plan) holdsHostFiles(dir string) bool {
	return slices.ContainsFunc(p, func(e entry) bool { return e.kind == hostEntry && safefile.Within(e.Path, dir) })
}
