package pathguard

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// maxCompared bounds a file that is read in order to see whether git has it already.
const maxCompared = 1 << 20

// mask covers path, which name matched or leads to, as far as git does not track it.
func (s *survey) mask(path, name string) {
	if s.rootOf(path).Path == "" || s.rules.unmasked.matchAbove(path, "/") || !s.once("mask "+path) {
		return
	}
	stat, err := safefile.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrPermission) && s.memory.wasMasked(path):
		// A command closed the folder above it, and another could open that again.
		s.cover(path, Masked, name)
	case err != nil:
		delete(s.masks, path)
	case isKind(stat, unix.S_IFLNK):
		s.maskTarget(path, name)
	case isKind(stat, unix.S_IFDIR) && filepath.Base(name) == ".env" && s.exists(path+"/pyvenv.cfg"):
		// Python's virtual environments often have this name.
	case s.masks[path] || !s.isTracked(path, isKind(stat, unix.S_IFDIR)):
		s.masks[path] = true
		s.cover(path, Masked, name)
	case isKind(stat, unix.S_IFDIR):
		entries, _ := s.list(path)
		for _, entry := range entries {
			s.mask(path+"/"+entry.Name(), name)
		}
	}
}

func (s *survey) maskTarget(link, name string) {
	target, links := resolve(link)
	if !s.rootOf(target).Scan || safefile.Within(s.dir, target) {
		return
	}
	_, _ = s.stat(filepath.Dir(target))
	s.mask(target, name)
	// Without its link, the next session would not know the file for a secret.
	for _, link := range links {
		if s.masks[target] {
			s.cover(link, MaskLink, name)
		}
	}
}

// maskAgain masks a path that name once led to or held, unless that is seen to be so no longer.
func (s *survey) maskAgain(path, name string) {
	if !s.rules.masked.match(name) || s.rules.unmasked.matchAbove(name, "/") {
		return
	}
	target, links := resolve(name)
	if _, err := s.stat(target); errors.Is(err, fs.ErrPermission) && !safefile.Within(path, target) {
		// The way ends at a link in a folder that a command has closed.
		links = append(links, target)
	} else if !safefile.Within(path, target) {
		return
	}
	s.mask(path, name)
	for _, link := range links {
		if slices.Contains(s.site.covers, Restriction{path, Masked, name}) {
			s.cover(link, MaskLink, name)
		}
	}
}

// isTracked reports whether git has the file, or any in the folder. Masking it would break git and hide nothing.
func (s *survey) isTracked(path string, isDir bool) bool {
	tree, gitDir, ok := gitrepo.Find(filepath.Dir(path))
	if !ok {
		return false
	}
	stat, err := s.stat(gitDir + "/index")
	if err != nil {
		return false
	}
	if s.tracked[path] == stampOf(stat) {
		return true
	}
	if s.indexes[gitDir] == nil {
		s.indexes[gitDir] = gitrepo.ReadIndex(gitDir)
	}
	index, name := s.indexes[gitDir], strings.TrimPrefix(path, tree+"/")
	tracked := isDir && index.HasBeneath(name) || !isDir && index.Has(name)
	// A command can name any file in the index, but cannot give the hash of one that it could not read.
	if tracked && !isDir && s.wasEverMasked(path) {
		content, err := safefile.Read(path, maxCompared)
		tracked = err == nil && index.Holds(name, content)
	}
	if tracked && !stampOf(stat).isRecent() {
		s.tracked[path] = stampOf(stat)
	}
	return tracked
}

func (s *survey) wasEverMasked(path string) bool {
	for ; path != "/"; path = filepath.Dir(path) {
		if s.memory.wasMasked(path) {
			return true
		}
	}
	return false
}

// IgnoreLines returns the lines of a gitignore file that keep "git add -A" from failing on an unreadable path in root.
func IgnoreLines(path, root string) []string {
	if strings.ContainsAny(path, "\r\n") {
		return nil
	}
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `)
	tree, _, _ := gitrepo.Find(filepath.Dir(path))
	var lines []string
	// With no repository yet, any folder above it may become one.
	for dir := filepath.Dir(path); safefile.Within(dir, root); dir = filepath.Dir(dir) {
		if dir == tree || !safefile.Within(tree, root) {
			lines = append(lines, escape.Replace(path[len(dir):]))
		}
	}
	return lines
}
