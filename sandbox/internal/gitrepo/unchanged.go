package gitrepo

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// IsUnchanged reports whether a tracked file still has the times and the size that the index recorded, which is how git
// itself tells. written is the index's own time: a file that is not older may have changed within the same tick.
func (x *Index) IsUnchanged(name string, stat unix.Stat_t, written unix.Timespec) bool {
	entries := x.run(name, bytes.Equal)
	if len(entries) != 1 || stat.Ctim.Nano() >= written.Nano() {
		return false
	}
	const sizeField = 9
	field := func(i int) uint32 { return binary.BigEndian.Uint32(x.stat(entries[0])[4*i:]) }
	return field(0) == uint32(stat.Ctim.Sec) && field(1) == uint32(stat.Ctim.Nsec) &&
		field(2) == uint32(stat.Mtim.Sec) && field(3) == uint32(stat.Mtim.Nsec) && field(sizeField) == uint32(stat.Size)
}
