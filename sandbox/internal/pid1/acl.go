package pid1

import (
	"encoding/binary"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/seccomp"
	"github.com/cordon/cordon/sandbox/internal/wire"
)

// The kernel shows an ACL's entry for an unmapped user or group with the id -1, and refuses to write such an entry.
// So no program in a sandbox can copy an ACL that names somebody else, and many do not say that they have failed.

// These describe the format of <linux/posix_acl_xattr.h>.
const (
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"

	aclVersion    = 2
	aclHeaderSize = 4
	aclEntrySize  = 8
	aclMaxSize    = 64 << 10

	tagOwner = 0x01
	tagUser  = 0x02
	tagGroup = 0x08
	tagMask  = 0x10
	tagOther = 0x20
)

type aclEntry struct {
	Tag, Permissions uint16
	ID               uint32
}

func (e aclEntry) isUnmapped() bool {
	return (e.Tag == tagUser || e.Tag == tagGroup) && e.ID == math.MaxUint32
}

// parseACL returns nil if data is not an ACL.
func parseACL(data []byte) []aclEntry {
	if len(data)%aclEntrySize != aclHeaderSize || binary.LittleEndian.Uint32(data) != aclVersion {
		return nil
	}
	entries := make([]aclEntry, len(data)/aclEntrySize)
	_, err := binary.Decode(data[aclHeaderSize:], binary.LittleEndian, entries)
	if err != nil {
		return nil
	}
	return entries
}

// splitMode returns the permission bits that an ACL with a mask stands for, and the entries that chmod leaves alone.
func splitMode(acl []aclEntry) (mode uint32, rest []aclEntry) {
	for _, e := range acl {
		bits := uint32(e.Permissions & 0o7)
		switch e.Tag {
		case tagOwner:
			mode |= bits << 6
		case tagMask:
			mode |= bits << 3
		case tagOther:
			mode |= bits
		default:
			rest = append(rest, e)
		}
	}
	return mode, rest
}

// setxattr notes an attempt to write an ACL with an unmapped id, so that the result can say what was lost.
//
// A copy within a shared directory has usually inherited the very entries that are being written. The call then
// succeeds and sets only the mode. It is noted all the same, because the ids cannot be compared.
func (t *jobTable) setxattr(c caller, name fileName) error {
	attribute, err := c.ReadPath(c.Args[1])
	size, flags := c.Args[3], uint32(c.Args[4])
	if err != nil || attribute != accessACL && attribute != defaultACL || size == 0 || size > aclMaxSize {
		return seccomp.ErrContinue
	}
	value, err := c.Read(c.Args[2], int(size))
	wanted := parseACL(value)
	if err != nil || !slices.ContainsFunc(wanted, aclEntry.isUnmapped) {
		return seccomp.ErrContinue
	}
	t.noteDropped(c.TID, wire.DroppedACL)

	file, err := c.open(name)
	if err != nil {
		return seccomp.ErrContinue
	}
	defer file.close()
	// An ACL that does not fit in value has more entries than the wanted one.
	n, err := unix.Getxattr(file.path(), attribute, value)
	if err != nil || flags != 0 {
		return seccomp.ErrContinue
	}
	present := parseACL(value[:n])
	if attribute == defaultACL && slices.Equal(present, wanted) {
		return nil
	}
	mode, wantedRest := splitMode(wanted)
	_, presentRest := splitMode(present)
	// The chmod repeats the file's upper bits, which must never put a setuid or setgid bit on a regular file.
	if attribute == defaultACL || !slices.Equal(presentRest, wantedRest) || !file.isDir() && file.mode&setIDBits != 0 {
		return seccomp.ErrContinue
	}
	return unix.Chmod(file.path(), mode|file.mode&(setIDBits|unix.S_ISVTX))
}
