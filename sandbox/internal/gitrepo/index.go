package gitrepo

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// maxIndex is the size of the largest index that is read. It has room for a million files.
const maxIndex = 128 << 20

// An Index lists the files that git tracks. The zero Index lists none.
type Index struct {
	newHash func() hash.Hash
	// parts holds lists that are sorted by name. A split index has two.
	parts [][]indexEntry
}

type indexEntry struct{ name, id []byte }

// ReadIndex reads the index of a repository. Its only errors are failures. An index that is absent,
// denied, too large or malformed lists no file, so that nothing is unmasked for being tracked.
func ReadIndex(host hostfs.FS, gitDir string) (*Index, error) {
	x, err := readIndex(host, gitDir)
	if hostfs.IsFailure(err) {
		return nil, err
	}
	if err != nil {
		return &Index{}, nil
	}
	return x, nil
}

func readIndex(host hostfs.FS, gitDir string) (*Index, error) {
	common, err := Common(host, gitDir)
	if err != nil {
		return nil, err
	}
	// The size of an entry depends on the hash, so the index cannot be read without the configuration.
	config, err := ReadConfig(host, common+"/config")
	if err != nil && !hostfs.IsAbsent(err) && !errors.Is(err, hostfs.ErrNotRegular) {
		return nil, err
	}
	x := &Index{newHash: sha1.New}
	if config.Get("extensions.objectformat") == "sha256" {
		x.newHash = sha256.New
	}
	idSize := x.newHash().Size()
	data, err := host.ReadFile(gitDir+"/index", maxIndex)
	if err != nil {
		return nil, err
	}
	entries, extensions := parseIndex(data, idSize)
	x.parts = append(x.parts, entries)

	name := sharedIndexName(extensions, idSize)
	if name == "" {
		return x, nil
	}
	data, err = host.ReadFile(filepath.Join(gitDir, name), maxIndex)
	if hostfs.IsFailure(err) {
		return nil, err
	}
	// Without the shared part, the index lists fewer files, and so more stay masked.
	shared, _ := parseIndex(data, idSize)
	x.parts = append(x.parts, shared)
	return x, nil
}

// sharedIndexName returns the file that the "link" extension of a split index names, or "".
func sharedIndexName(extensions []byte, idSize int) string {
	const headerSize = 8 // Each extension starts with a signature and a length, of four bytes each.
	for len(extensions) >= headerSize+idSize {
		if string(extensions[:4]) == "link" {
			return fmt.Sprintf("sharedindex.%x", extensions[headerSize:headerSize+idSize])
		}
		length := uint64(binary.BigEndian.Uint32(extensions[4:]))
		extensions = extensions[min(headerSize+length, uint64(len(extensions))):]
	}
	return ""
}

// parseIndex reads versions 2 to 4 of gitformat-index(5). It returns the entries and the bytes
// after them, or nothing if the data is malformed.
func parseIndex(data []byte, idSize int) (entries []indexEntry, rest []byte) {
	const headerSize, statSize, extendedFlag = 12, 40, 0x4000
	if len(data) < headerSize || string(data[:4]) != "DIRC" {
		return nil, nil
	}
	version, count := binary.BigEndian.Uint32(data[4:]), int(binary.BigEndian.Uint32(data[8:]))
	if version < 2 || version > 4 || count > len(data)/(statSize+idSize) {
		return nil, nil
	}
	entries, rest = make([]indexEntry, 0, count), data[headerSize:]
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
		entries = append(entries, indexEntry{name, rest[statSize : statSize+idSize]})
		rest = rest[min(end, len(rest)):]
	}
	return entries, rest
}

// parseOffset reads git's variable-length integer. For one of more than four bytes, it returns a
// value that is longer than any name.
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

// find reports whether accept is true for the first entry, in any part, whose name is not before prefix.
func (x *Index) find(prefix string, accept func(indexEntry) bool) bool {
	return slices.ContainsFunc(x.parts, func(entries []indexEntry) bool {
		i, _ := slices.BinarySearchFunc(entries, []byte(prefix), func(e indexEntry, want []byte) int {
			return bytes.Compare(e.name, want)
		})
		return i < len(entries) && accept(entries[i])
	})
}

// Has reports whether a file, given relative to the working tree, is tracked.
func (x *Index) Has(name string) bool {
	return x.find(name, func(e indexEntry) bool { return string(e.name) == name })
}

// HasBeneath reports whether any file in a directory is tracked.
func (x *Index) HasBeneath(dir string) bool {
	return x.find(dir+"/", func(e indexEntry) bool { return strings.HasPrefix(string(e.name), dir+"/") })
}

// Holds reports whether the index has the file with exactly this content. Only a process that
// could read the file can have put its hash there.
func (x *Index) Holds(name string, content []byte) bool {
	if !x.Has(name) {
		return false
	}
	id := x.newHash()
	fmt.Fprintf(id, "blob %d\x00%s", len(content), content)
	return x.find(name, func(e indexEntry) bool { return string(e.name) == name && bytes.Equal(e.id, id.Sum(nil)) })
}
