package gitrepo

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// maxIndex has room for a million files.
const maxIndex = 128 << 20

// An Index lists the files that git tracks. One that cannot be read lists none.
type Index struct {
	newHash func() hash.Hash
	// parts has more than one list where the index is split.
	parts [][]tracked
}

type tracked struct{ name, id []byte }

// ReadIndex reads the index of a repository.
func ReadIndex(gitDir string) *Index {
	x := &Index{newHash: sha1.New}
	if ReadConfig(Common(gitDir)+"/config").Get("extensions.objectformat") == "sha256" {
		x.newHash = sha256.New
	}
	size := x.newHash().Size()
	data, _ := safefile.Read(gitDir+"/index", maxIndex)
	entries, extensions := parseIndex(data, size)
	x.parts = append(x.parts, entries)
	// Git writes the link to a shared index first, or next after a table of offsets.
	for len(extensions) >= 8+size {
		length := uint64(binary.BigEndian.Uint32(extensions[4:]))
		if string(extensions[:4]) == "link" {
			data, _ = safefile.Read(filepath.Join(gitDir, fmt.Sprintf("sharedindex.%x", extensions[8:8+size])), maxIndex)
			shared, _ := parseIndex(data, size)
			x.parts = append(x.parts, shared)
			break
		}
		extensions = extensions[min(8+length, uint64(len(extensions))):]
	}
	return x
}

// parseIndex reads versions 2 to 4 of gitformat-index(5), and returns what follows the entries too.
func parseIndex(data []byte, idSize int) (entries []tracked, rest []byte) {
	const headerSize, statSize, extendedFlag = 12, 40, 0x4000
	if len(data) < headerSize || string(data[:4]) != "DIRC" {
		return nil, nil
	}
	version, count := binary.BigEndian.Uint32(data[4:]), int(binary.BigEndian.Uint32(data[8:]))
	if version < 2 || version > 4 || count > len(data)/(statSize+idSize) {
		return nil, nil
	}
	entries, rest = make([]tracked, 0, count), data[headerSize:]
	var name []byte
	for expanded := 0; len(entries) < count; expanded += len(name) {
		start := statSize + idSize + 2
		if len(rest) < start+2 || expanded > maxIndex {
			return nil, nil
		}
		if binary.BigEndian.Uint16(rest[start-2:])&extendedFlag != 0 {
			start += 2
		}
		kept := 0
		if version == 4 {
			dropped, size := parseOffset(rest[start:])
			kept, start = len(name)-dropped, start+size
		}
		length := bytes.IndexByte(rest[start:], 0)
		if length < 0 || kept < 0 {
			return nil, nil
		}
		end := start + length + 1
		if version == 4 {
			name = slices.Concat(name[:kept], rest[start:end-1])
		} else {
			name, end = rest[start:end-1], (end+7)&^7
		}
		entries, rest = append(entries, tracked{name, rest[statSize : statSize+idSize]}), rest[min(end, len(rest)):]
	}
	return entries, rest
}

// parseOffset reads git's own kind of variable-length number, up to a size that no name reaches.
func parseOffset(data []byte) (value, size int) {
	for value = -1; size < min(len(data), 4); {
		b := data[size]
		value, size = (value+1)<<7|int(b&0x7f), size+1
		if b < 0x80 {
			return value, size
		}
	}
	return maxIndex + 1, size
}

func (x *Index) find(prefix string, accept func(tracked) bool) bool {
	return slices.ContainsFunc(x.parts, func(entries []tracked) bool {
		i, _ := slices.BinarySearchFunc(entries, []byte(prefix), func(e tracked, want []byte) int { return bytes.Compare(e.name, want) })
		return i < len(entries) && accept(entries[i])
	})
}

// Has reports whether a file, given relative to the working tree, is tracked.
func (x *Index) Has(name string) bool {
	return x.find(name, func(e tracked) bool { return string(e.name) == name })
}

// HasBeneath reports whether any file in a folder is tracked.
func (x *Index) HasBeneath(dir string) bool {
	return x.find(dir+"/", func(e tracked) bool { return strings.HasPrefix(string(e.name), dir+"/") })
}

// Holds reports whether the index has the file with just this content, which only somebody who could read it can bring about.
func (x *Index) Holds(name string, content []byte) bool {
	id := x.newHash()
	fmt.Fprintf(id, "blob %d\x00%s", len(content), content)
	return x.find(name, func(e tracked) bool { return string(e.name) == name && bytes.Equal(e.id, id.Sum(nil)) })
}
