package reach

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/vet"
)

// These bound one look, so that its cost does not grow with the workspace.
const (
	maxIndexSize = 2 << 20 // about 20,000 files
	maxEntries   = 2000
	maxHashed    = 8 << 20
	maxListed    = 64
)

// Contents tells what is at a path in the workspace, if that lies in a git working tree.
func (s Sandbox) Contents(path string) vet.Contents {
	p := s.Principal.Policy
	rules := pathguard.NewRules(p.Guarded.Masked, p.Guarded.Unmasked,
		slices.Concat(p.Guarded.Protected, p.Guarded.Switches, p.Guarded.ProjectSettings), nil)
	// Staged changes are not on the host, and what is masked or protected is not there for a command to lose.
	if p.Config.Stage.Enabled || !p.CanWrite(path) || rules.Masks(path, p.Workspace) ||
		rules.Protects(path, p.Workspace) {
		return vet.Contents{}
	}
	l := look{host: s.Host, entries: maxEntries, hashed: maxHashed}
	if !l.at(path) {
		// What was seen is still there, but there may be more.
		l.found.Complete, l.found.Built = false, false
	}
	return l.found
}

// A look gathers the contents of one path. Its methods report whether they have seen everything.
type look struct {
	host   hostfs.FS
	tree   string
	index  *gitrepo.Index
	ignore *gitrepo.Ignore
	// written is when the index was. entries and hashed are what is left of the bounds.
	written         unix.Timespec
	entries, hashed int64
	found           vet.Contents
}

func (l *look) at(path string) bool {
	// A path that goes through a symlink seems absent, so its directory must be seen to be real.
	parent, err := l.host.Lstat(filepath.Dir(path))
	if err != nil || !hostfs.IsKind(parent, unix.S_IFDIR) {
		return false
	}
	tree, gitDir, err := gitrepo.Find(l.host, filepath.Dir(path))
	if err != nil || gitDir == "" {
		return false
	}
	l.tree, l.found.Complete = tree, true
	stat, err := l.host.Lstat(path)
	if err != nil {
		return hostfs.IsAbsent(err)
	}
	if hostfs.IsKind(stat, unix.S_IFLNK) || !l.readRepository(gitDir, filepath.Dir(path)) {
		return false
	}
	name := l.relative(path)
	if !hostfs.IsKind(stat, unix.S_IFDIR) {
		return l.file(path)
	}
	if !l.index.HasBeneath(name) && l.isBuilt(path) {
		l.found.Built = true
		return true
	}
	if l.ignore.Matches(name, true) && !l.index.HasBeneath(name) {
		l.found.Ignored = []string{path}
	}
	return l.directory(path)
}

func (l *look) relative(path string) string { return strings.TrimPrefix(path, l.tree+"/") }

func (l *look) readRepository(gitDir, dir string) bool {
	stat, err := l.host.Lstat(gitDir + "/index")
	if err != nil && !hostfs.IsAbsent(err) || stat.Size > maxIndexSize {
		return false
	}
	l.written = stat.Mtim
	l.index, err = gitrepo.ReadIndex(l.host, gitDir)
	if err != nil {
		return false
	}
	l.ignore, err = gitrepo.ReadIgnore(l.host, l.tree, gitDir, dir)
	return err == nil
}

// isBuilt recognises the files with which tools mark their caches, environments and build directories.
func (l *look) isBuilt(dir string) bool {
	has := func(name string) bool {
		_, err := l.host.Lstat(dir + "/" + name)
		return err == nil
	}
	// A build may be made among the sources, and an environment at the top of a project.
	return slices.ContainsFunc([]string{"CACHEDIR.TAG", "pyvenv.cfg", "CMakeCache.txt", "meson-private", "conda-meta"},
		has) &&
		!slices.ContainsFunc([]string{"CMakeLists.txt", "pyproject.toml", "requirements.txt", ".git"}, has)
}

func (l *look) directory(dir string) bool {
	listing, err := l.host.List(dir, int(l.entries)+1)
	if err != nil || l.index.Has(l.relative(dir)) {
		// A directory that the index has as one entry is a submodule, with an index of its own.
		return false
	}
	l.entries -= int64(len(listing.Entries))
	if l.ignore.Add(l.host, dir) != nil {
		return false
	}
	complete := listing.Complete
	for _, entry := range listing.Entries {
		if l.entries < 0 || len(l.found.Edited)+len(l.found.Untracked)+len(l.found.Ignored) >= maxListed {
			return false
		}
		complete = l.entry(dir+"/"+entry.Name(), entry) && complete
	}
	return complete
}

func (l *look) entry(path string, entry fs.DirEntry) bool {
	name := l.relative(path)
	switch {
	case !entry.IsDir():
		return l.file(path)
	case l.index.HasBeneath(name) || l.index.Has(name):
		return l.directory(path)
	}
	listing, err := l.host.List(path, 1)
	if len(listing.Entries) > 0 && !l.isBuilt(path) {
		l.addUnsaved(path, true)
	}
	return err == nil && (listing.Complete || len(listing.Entries) > 0)
}

func (l *look) addUnsaved(path string, isDir bool) {
	if l.ignore.Matches(l.relative(path), isDir) {
		l.found.Ignored = append(l.found.Ignored, path)
	} else {
		l.found.Untracked = append(l.found.Untracked, path)
	}
}

func (l *look) file(path string) bool {
	stat, err := l.host.Lstat(path)
	name := l.relative(path)
	switch {
	case err != nil:
		return false
	case stat.Size == 0 || l.index.IsUnchanged(name, stat, l.written):
		return true
	case !l.index.Has(name):
		l.addUnsaved(path, false)
		return true
	}
	content, err := l.host.Load(path, max(0, l.hashed))
	l.hashed -= int64(len(content.Data))
	if err == nil && !l.index.Holds(name, content.Data) {
		l.found.Edited = append(l.found.Edited, path)
	}
	return err == nil
}
