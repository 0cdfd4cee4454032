package gitrepo

import (
	"encoding/binary"
	"slices"
)

// This file reads the "link" extension of gitformat-index(5), which makes an index a list of changes to a shared one.

// linkExtension returns the content of the "link" extension, or nil.
func linkExtension(extensions []byte) []byte {
	const headerSize = 8 // Each extension starts with a signature and a length, of four bytes each.
	for len(extensions) >= headerSize {
		end := min(headerSize+uint64(binary.BigEndian.Uint32(extensions[4:])), uint64(len(extensions)))
		if string(extensions[:4]) == "link" {
			return extensions[headerSize:end]
		}
		extensions = extensions[end:]
	}
	return nil
}

// mergeSplit applies a split index to its shared part. The two bitmaps mark the shared entries that are deleted, and
// those that are replaced. The replacements come first in changes, without their names, and the rest are additions.
// It returns nothing if the parts do not fit together.
func (x *Index) mergeSplit(shared, changes []indexEntry, bitmaps []byte) (merged []indexEntry) {
	deleted, bitmaps := parseBitmap(bitmaps, len(shared))
	replaced, _ := parseBitmap(bitmaps, len(shared))
	if deleted == nil || replaced == nil {
		return nil
	}
	for i, e := range shared {
		if replaced[i] {
			if len(changes) == 0 {
				return nil
			}
			changes[0].name, changes[0].nameEnd = e.name, e.nameEnd
			e, changes = changes[0], changes[1:]
		}
		if !deleted[i] {
			merged = append(merged, e)
		}
	}
	merged = append(merged, changes...)
	slices.SortStableFunc(merged, x.compareNames)
	return merged
}

// parseBitmap returns the first size bits of an EWAH bitmap and the bytes after it, or nil if it is malformed.
//
// The bitmap is a count of bits, a count of 64-bit words, the words, and a position that only a writer needs. The
// words form groups. The first word of each holds a bit, how many words are filled with that bit, and how many
// literal words follow.
func parseBitmap(data []byte, size int) (bits []bool, rest []byte) {
	const headerSize, trailerSize, wordSize, wordBits = 8, 4, 8, 64
	if len(data) < headerSize {
		return nil, nil
	}
	end := headerSize + wordSize*uint64(binary.BigEndian.Uint32(data[4:]))
	if end+trailerSize > uint64(len(data)) {
		return nil, nil
	}
	bits = make([]bool, size)
	unset := bits
	fill := func(word uint64) {
		for i := 0; i < wordBits && len(unset) > 0; i++ {
			unset[0], unset = word>>i&1 == 1, unset[1:]
		}
	}
	var literals uint64
	for encoded := range slices.Chunk(data[headerSize:end], wordSize) {
		word := binary.BigEndian.Uint64(encoded)
		if literals > 0 {
			fill(word)
			literals--
			continue
		}
		for repeats := uint32(word >> 1); repeats > 0 && len(unset) > 0; repeats-- {
			fill(-(word & 1))
		}
		literals = word >> 33
	}
	if literals > 0 {
		return nil, nil
	}
	return bits, data[end+trailerSize:]
}
