package mountplan

import (
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// PostgresSocketDir is the directory for sockets with which distributions build PostgreSQL and its clients.
const PostgresSocketDir = "/var/run/postgresql"

// A Symlink is a symlink to create at Path.
type Symlink struct{ Path, Target string }

// PlaceSymlinks sorts the wanted symlinks, and those that every sandbox has, by where they lie: on the root
// filesystem, or in the private home or a tmpfs. It drops each one that a host mount already shows or that would
// be in the way of a mount, of the home or of an earlier symlink.
func (p Plan) PlaceSymlinks(wanted []Symlink, home string) (onRoot, private []Symlink, err error) {
	varTmp := Symlink{"/var/tmp", "/tmp"}
	first := []Symlink{varTmp, {"/etc/mtab", "/proc/self/mounts"}}
	// This comes last, because a mount may need /var/run to be a symlink, as it is on the host.
	last := []Symlink{{PostgresSocketDir, "/tmp"}}
	for _, link := range slices.Concat(first, wanted, last) {
		if err := checkPath(link.Path); err != nil {
			return nil, nil, err
		}
		// On the host /var/tmp is a directory, and may hold a symlink.
		if rest, ok := strings.CutPrefix(link.Path, varTmp.Path+"/"); ok && slices.Contains(onRoot, varTmp) {
			link.Path = varTmp.Target + "/" + rest
		}
		throughAnother := slices.ContainsFunc(onRoot, func(made Symlink) bool {
			return safefile.Within(link.Path, made.Path)
		})
		if throughAnother || p.holdsHostFiles(link.Path) || safefile.Within(home, link.Path) {
			continue
		}
		switch parent := p.Innermost(link.Path); {
		case parent == nil:
			onRoot = append(onRoot, link)
		case parent.IsPrivate():
			private = append(private, link)
		}
	}
	return onRoot, private, nil
}

// PlaceMoreSymlinks is PlaceSymlinks for a running sandbox, which was started with the symlinks in earlier. It returns
// only what has to be added.
func (p Plan) PlaceMoreSymlinks(earlier, more []Symlink, home string) (onRoot, private []Symlink, err error) {
	madeOnRoot, madePrivate, err := p.PlaceSymlinks(earlier, home)
	if err != nil {
		return nil, nil, err
	}
	onRoot, private, err = p.PlaceSymlinks(slices.Concat(earlier, more), home)
	isMade := func(link Symlink) bool {
		return slices.Contains(madeOnRoot, link) || slices.Contains(madePrivate, link)
	}
	return slices.DeleteFunc(onRoot, isMade), slices.DeleteFunc(private, isMade), err
}
