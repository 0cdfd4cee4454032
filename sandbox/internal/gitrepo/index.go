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
	idSize  int
	// data holds the files that the index was read from, and the names that version 4 of the format abbreviates.
	data []byte
	// entries is sorted by name. A file with a merge conflict has several.
	entries []indexEntry
	// announced holds the entries of "git add -N". They and the extensions are kept only to write the index again.
	announced  []indexEntry
	extensions []byte
}

// An indexEntry has offsets into Index.data. Slices would make it five times as large, and give the collector work.
type indexEntry struct {
	// The id comes right after the stat data.
	stat, name, nameEnd uint32
	// extended holds the flags that version 3 of the format added.
	flags, extended uint16
}

const skipWorktreeFlag, intentToAddFlag = 0x4000, 0x2000

// statSize is that of the stat data at the start of an entry.
const statSize = 40

func (x *Index) name(e indexEntry) []byte { return x.data[e.name:e.nameEnd] }

func (x *Index) stat(e indexEntry) []byte { return x.data[e.stat:][:statSize] }

func (x *Index) id(e indexEntry) []byte { return x.data[e.stat+statSize:][:x.idSize] }

func (x *Index) compareNames(a, b indexEntry) int { return bytes.Compare(x.name(a), x.name(b)) }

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
	x.idSize = idSize
	data, err := host.ReadFile(gitDir+"/index", maxIndex)
	if err != nil {
		return nil, err
	}
	entries, extensions := x.parse(data)
	link := linkExtension(extensions)
	// An id of zeros says that there is no shared part.
	if len(link) >= idSize && len(bytes.Trim(link[:idSize], "\x00")) > 0 {
		data, err = host.ReadFile(fmt.Sprintf("%s/sharedindex.%x", gitDir, link[:idSize]), maxIndex)
		if err != nil {
			return nil, err
		}
		shared, _ := x.parse(data)
		entries = x.mergeSplit(shared, entries, link[idSize:])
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

// parse reads versions 2 to 4 of gitformat-index(5), and adds the file to x.data. It returns the entries and the bytes
// after them, or nothing if the data is malformed.
func (x *Index) parse(data []byte) (entries []indexEntry, rest []byte) {
	const headerSize = 12
	if len(data) < headerSize || string(data[:4]) != "DIRC" {
		return nil, nil
	}
	version, count := binary.BigEndian.Uint32(data[4:]), int(binary.BigEndian.Uint32(data[8:]))
	if version < 2 || version > 4 || count > len(data)/(statSize+x.idSize) {
		return nil, nil
	}
	if x.data == nil {
		x.data = slices.Clip(data)
	} else {
		x.data = append(x.data, data...)
	}
	fileEnd := len(x.data)
	entries, rest = make([]indexEntry, 0, count), data[headerSize:]
	var name []byte
	for expanded := 0; len(entries) < count; expanded += len(name) {
		start := statSize + x.idSize + 2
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
		e := indexEntry{stat: uint32(fileEnd - len(rest)), flags: flags, extended: extended}
		if version == 4 {
			e.name = uint32(len(x.data))
			x.data = append(append(x.data, name[:kept]...), rest[start:end-1]...)
		} else {
			e.name, end = e.stat+uint32(start), (end+7)&^7
		}
		e.nameEnd = e.name + uint32(kept+length)
		entries, name = append(entries, e), x.name(e)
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
	first := []byte(start)
	i := sort.Search(len(x.entries), func(n int) bool { return bytes.Compare(x.name(x.entries[n]), first) >= 0 })
	rest := x.entries[i:]
	return rest[:sort.Search(len(rest), func(n int) bool { return !accept(x.name(rest[n]), first) })]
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
		if !bytes.HasSuffix(x.name(e), []byte("/")) {
			names = append(names, string(x.name(e)))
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
	return slices.ContainsFunc(entries, func(e indexEntry) bool { return bytes.Equal(x.id(e), id.Sum(nil)) })
}
