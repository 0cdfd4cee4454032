package mountplan

import (
	"slices"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// A Symlink is a symlink to create at Path.
type Symlink struct{ Path, Target string }

// PlaceSymlinks sorts the wanted symlinks, and those that every sandbox has, by where they lie: on the root
// filesystem, or in the private home or a tmpfs. It drops each one that a host mount already shows or that would
// be in the way of a mount, of the home or of an earlier symlink.
func (p Plan) PlaceSymlinks(wanted []Symlink, home string) (onRoot, private []Symlink, err error) {
	first := []Symlink{{"/var/tmp", "/tmp"}, {"/etc/mtab", "/proc/self/mounts"}}
	// Distributions build PostgreSQL and its clients with this directory for sockets. It comes last, because a mount
	// may need /var/run to be a symlink, as it is on the host.
	last := []Symlink{{"/var/run/postgresql", "/tmp"}}
	for _, link := range slices.Concat(first, wanted, last) {
		if err := checkPath(link.Path); err != nil {
			return nil, nil, err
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
