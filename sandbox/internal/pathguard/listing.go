package pathguard

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// maxListed is how many entries of a site are read. In a larger folder, only names with no wildcard are sure to be found.
const maxListed = 4096

// readSome returns up to most entries of an open folder, and whether those are all.
func readSome(dir *os.File, most int) (entries []fs.DirEntry, whole bool) {
	entries, err := dir.ReadDir(most)
	return entries, len(entries) < most && (err == nil || errors.Is(err, io.EOF))
}

func list(path string, most int) (entries []fs.DirEntry, whole bool) {
	dir, err := safefile.OpenDir(path)
	if err != nil {
		return nil, false
	}
	defer dir.Close()
	return readSome(dir, most)
}

// matching returns the names that match a component. Where the entries are not all, it adds those that could be missing.
func matching(entries []fs.DirEntry, whole bool, components []string) []string {
	var names []string
	for _, entry := range entries {
		name := entry.Name()
		if slices.ContainsFunc(components, func(c string) bool { return matchName(c, name) }) {
			names = append(names, name)
		}
	}
	for _, component := range components {
		if !whole && isLiteral(component) && !slices.Contains(names, component) {
			names = append(names, component)
		}
	}
	return names
}

// A stamp changes whenever a file does, or the list of a folder's entries. No command can set a ctime.
type stamp struct {
	dev, ino uint64
	ctime    int64
}

func stampOf(stat unix.Stat_t) stamp { return stamp{stat.Dev, stat.Ino, stat.Ctim.Nano()} }

// isRecent reports whether the file could change again within the same tick of the filesystem's clock.
func (s stamp) isRecent() bool {
	tick := 20 * time.Millisecond
	if s.ctime%int64(time.Second) == 0 {
		tick = 2 * time.Second
	}
	return time.Since(time.Unix(0, s.ctime)).Abs() < tick
}

// isAt compares only, so it may go through a link: the stamp was not taken through one.
func (s stamp) isAt(path string) bool {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil {
		return s == stamp{}
	}
	return s == stampOf(stat)
}

func isKind(stat unix.Stat_t, kind uint32) bool { return stat.Mode&unix.S_IFMT == kind }
