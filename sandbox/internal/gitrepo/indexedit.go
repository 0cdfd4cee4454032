package gitrepo

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

const assumeUnchangedFlag, hasExtendedFlag = 0x8000, 0x4000

// Bits are the two flags of an index entry that make git overlook the file in the working tree.
// The JSON names are part of a stored format.
type Bits struct {
	SkipWorktree    bool `json:"skip_worktree,omitempty"`
	AssumeUnchanged bool `json:"assume_unchanged,omitempty"`
}

// A LockedIndex is an index that git cannot change until Close is called.
type LockedIndex struct {
	*Index
	lock      *Lock
	isChanged bool
}

// LockIndex takes git's lock on the index of a repository, as TakeLock does, and reads the index.
func LockIndex(host hostfs.FS, gitDir string, wait time.Duration) (*LockedIndex, error) {
	lock, err := TakeLock(host, gitDir+"/index", wait)
	if err != nil {
		return nil, err
	}
	index, err := ReadIndex(host, gitDir)
	if err != nil {
		return nil, errors.Join(err, lock.Release())
	}
	return &LockedIndex{Index: index, lock: lock}, nil
}

// Bits returns the flags of a tracked file.
func (x *Index) Bits(name string) Bits {
	for _, e := range x.run(name, bytes.Equal) {
		return Bits{e.extended&skipWorktreeFlag != 0, e.flags&assumeUnchangedFlag != 0}
	}
	return Bits{}
}

// HasSeen reports whether git made a tracked file's entry from the file with this inode number, or wrote that file.
func (x *Index) HasSeen(name string, inode uint64) bool {
	const inodeOffset = 20
	return inode != 0 && slices.ContainsFunc(x.run(name, bytes.Equal), func(e indexEntry) bool {
		return binary.BigEndian.Uint32(x.stat(e)[inodeOffset:]) == uint32(inode)
	})
}

// IsUnmerged reports whether a file has a merge conflict.
func (x *Index) IsUnmerged(name string) bool {
	const stageMask = 0x3000
	return slices.ContainsFunc(x.run(name, bytes.Equal), func(e indexEntry) bool { return e.flags&stageMask != 0 })
}

// SetBits sets the flags of a tracked file. Git allows none on a file with a merge conflict, which is left as it is.
func (x *LockedIndex) SetBits(name string, bits Bits) {
	entries := x.run(name, bytes.Equal)
	if len(entries) != 1 || x.IsUnmerged(name) || x.Bits(name) == bits {
		return
	}
	e := &entries[0]
	e.flags, e.extended = e.flags&^assumeUnchangedFlag, e.extended&^skipWorktreeFlag
	if bits.AssumeUnchanged {
		e.flags |= assumeUnchangedFlag
	}
	if bits.SkipWorktree {
		e.extended |= skipWorktreeFlag
	}
	x.isChanged = true
}

// IsChanged reports whether Flush has anything to write.
func (x *LockedIndex) IsChanged() bool { return x.isChanged }

// Flush writes the index if it has changed. That ends the lock, so no more changes may follow.
func (x *LockedIndex) Flush() error {
	if !x.isChanged {
		return nil
	}
	x.isChanged = false
	return x.lock.Replace(x.encode())
}

// Close flushes the index, and releases the lock.
func (x *LockedIndex) Close() error { return errors.Join(x.Flush(), x.lock.Release()) }

// encode returns the index as one file of version 3, which git reads whatever index.version and core.splitIndex say.
func (x *Index) encode() []byte {
	const version, maxLength = 3, 0xfff
	entries := slices.Concat(x.entries, x.announced)
	slices.SortStableFunc(entries, x.compareNames)
	data := binary.BigEndian.AppendUint32([]byte("DIRC"), version)
	data = binary.BigEndian.AppendUint32(data, uint32(len(entries)))
	for _, e := range entries {
		start := len(data)
		data = append(append(data, x.stat(e)...), x.id(e)...)
		flags := e.flags&^(hasExtendedFlag|maxLength) | uint16(min(len(x.name(e)), maxLength))
		if e.extended == 0 {
			data = binary.BigEndian.AppendUint16(data, flags)
		} else {
			data = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(data, flags|hasExtendedFlag), e.extended)
		}
		data = append(data, x.name(e)...)
		data = append(data, make([]byte, 8-(len(data)-start)%8)...)
	}

	sum := x.newHash()
	const headerSize = 8
	for rest := x.extensions; len(rest) >= headerSize+sum.Size(); {
		size := int(min(headerSize+uint64(binary.BigEndian.Uint32(rest[4:])), uint64(len(rest))))
		// These extensions depend on how the entries were laid out. All but the first are caches that git makes again.
		if !slices.Contains([]string{"link", "EOIE", "IEOT", "FSMN"}, string(rest[:4])) {
			data = append(data, rest[:size]...)
		}
		rest = rest[size:]
	}
	sum.Write(data)
	return sum.Sum(data)
}
