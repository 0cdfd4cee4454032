package mountplan

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// A Restriction keeps commands from a host file. The fields are those of sandbox.Restriction.
type Restriction struct {
	Path            string
	Masked, StandIn bool
	Copy, CopyLink  string
	CopyIsMounted   bool
}

// A RenameLock is a directory that must not be renamed or removed, because a restricted path lies beneath it.
type RenameLock struct {
	// Mount is the path of the writable entry that holds the directory, and Dir is relative to it.
	Mount, Dir string
}

// Restrict returns the restrictions that need a mount, and the rename locks for them. Each list has no
// duplicates, and has a directory before what is inside it.
//
// A path outside the host's mounts needs nothing, and neither does a read-only path in a read-only mount.
func (p Plan) Restrict(wanted []Restriction) (needed []Restriction, renameLocks []RenameLock) {
	for _, r := range wanted {
		mount := p.EnclosingHostMount(r.Path)
		if mount == nil || !r.Masked && !mount.Writable {
			continue
		}
		needed = append(needed, r)
		if !mount.Writable {
			continue
		}
		for dir := filepath.Dir(r.Path); len(dir) > len(mount.Path); dir = filepath.Dir(dir) {
			renameLocks = append(renameLocks, RenameLock{Mount: mount.Path, Dir: dir[len(mount.Path)+1:]})
		}
	}

	slices.SortFunc(renameLocks, func(a, b RenameLock) int {
		return cmp.Or(strings.Compare(a.Mount, b.Mount), strings.Compare(a.Dir, b.Dir))
	})
	// Of two restrictions on one path, the stricter sorts first and is the one that is kept.
	slices.SortFunc(needed, func(a, b Restriction) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), a.rank()-b.rank())
	})
	needed = slices.CompactFunc(needed, func(a, b Restriction) bool { return a.Path == b.Path })
	return needed, slices.Compact(renameLocks)
}

func (r Restriction) rank() int {
	switch {
	case r.Masked && !r.StandIn:
		return 0
	case r.Masked:
		return 1
	case r.Copy == "":
		return 2
	}
	return 3
}
