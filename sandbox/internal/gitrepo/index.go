package gitrepo

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"slices"
	"sort"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// maxIndex is the size of the largest index that is read. It has room for a million files.
const maxIndex = 128 << 20

// An Index lists the files that git tracks. The zero Index lists none.
//
// A file that is only announced, by "git add -N", is not tracked: git has none of its content. A sparse index has one
// entry for a whole directory that is not checked out, and the files in that directory are not listed.
type Index struct {
	newHash func() hash.Hash
	// entries is sorted by name. A file with a merge conflict has several.
	entries []indexEntry
	// announced holds the entries of "git add -N". They and the extensions are kept only to write the index again.
	announced  []indexEntry
	extensions []byte
}

type indexEntry struct {
	name, stat, id []byte
	// extended holds the flags that version 3 of the format added.
	flags, extended uint16
}

const skipWorktreeFlag, intentToAddFlag = 0x4000, 0x2000

func compareNames(a, b indexEntry) int { return bytes.Compare(a.name, b.name) }

// ReadIndex reads the index of a repository. Its only errors are failures. An index that is absent,
// denied, too large or malformed lists no file, so that nothing is unmasked for being tracked.
func ReadIndex(host hostfs.FS, gitDir string) (*Index, error) {
	x, err := readIndex(host, gitDir)
	if hostfs.IsFailure(err) && !errors.Is(err, ErrSyntax) {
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
	link := linkExtension(extensions)
	// An id of zeros says that there is no shared part.
	if len(link) >= idSize && len(bytes.Trim(link[:idSize], "\x00")) > 0 {
		data, err = host.ReadFile(fmt.Sprintf("%s/sharedindex.%x", gitDir, link[:idSize]), maxIndex)
		if err != nil {
			return nil, err
		}
		shared, _ := parseIndex(data, idSize)
		entries = mergeSplit(shared, entries, link[idSize:])
	}
	x.extensions = extensions
	x.entries = slices.DeleteFunc(entries, func(e indexEntry) bool {
		isAnnounced := e.extended&intentToAddFlag != 0
		if isAnnounced {
			x.announced = append(x.announced, e)
		}
		return isAnnounced
	})
	return x, nil
}

// parseIndex reads versions 2 to 4 of gitformat-index(5). It returns the entries and the bytes
// after them, or nothing if the data is malformed.
func parseIndex(data []byte, idSize int) (entries []indexEntry, rest []byte) {
	const headerSize, statSize = 12, 40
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
		var extended uint16
		flags := binary.BigEndian.Uint16(rest[start-2:])
		if flags&hasExtendedFlag != 0 {
			extended, start = binary.BigEndian.Uint16(rest[start:]), start+2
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
		entries = append(entries, indexEntry{name, rest[:statSize], rest[statSize : statSize+idSize], flags, extended})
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

// run returns the entries from the first whose name is not before start, for as long as accept holds.
func (x *Index) run(start string, accept func(name, start []byte) bool) []indexEntry {
	first := indexEntry{name: []byte(start)}
	i, _ := slices.BinarySearchFunc(x.entries, first, compareNames)
	rest := x.entries[i:]
	return rest[:sort.Search(len(rest), func(n int) bool { return !accept(rest[n].name, first.name) })]
}

// Has reports whether a file, given relative to the working tree, is tracked.
func (x *Index) Has(name string) bool { return len(x.run(name, bytes.Equal)) > 0 }

// HasBeneath reports whether any file in a directory is tracked.
func (x *Index) HasBeneath(dir string) bool { return len(x.run(dir+"/", bytes.HasPrefix)) > 0 }

// Beneath returns the tracked files at any depth in a directory, or all of them if dir is "". The names are sorted,
// and relative to the working tree.
func (x *Index) Beneath(dir string) (names []string) {
	if dir != "" {
		dir += "/"
	}
	for _, e := range x.run(dir, bytes.HasPrefix) {
		if !bytes.HasSuffix(e.name, []byte("/")) {
			names = append(names, string(e.name))
		}
	}
	return slices.Compact(names)
}

// SkipsWorktree reports whether a file has git's skip-worktree bit, or lies in a directory that a sparse index leaves
// out, which git treats alike.
func (x *Index) SkipsWorktree(name string) bool {
	for i, c := range name {
		if c == '/' && x.Has(name[:i+1]) {
			return true
		}
	}
	return slices.ContainsFunc(x.run(name, bytes.Equal), func(e indexEntry) bool {
		return e.extended&skipWorktreeFlag != 0
	})
}

// Holds reports whether the index has the file with exactly this content. Only a process that
// could read the file can have put its hash there.
func (x *Index) Holds(name string, content []byte) bool {
	entries := x.run(name, bytes.Equal)
	if len(entries) == 0 {
		return false
	}
	id := x.newHash()
	fmt.Fprintf(id, "blob %d\x00%s", len(content), content)
	return slices.ContainsFunc(entries, func(e indexEntry) bool { return bytes.Equal(e.id, id.Sum(nil)) })
}
