package pathguard

import (
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// maxCompared bounds the size of a file that is read in order to compare it with git's index.
const maxCompared = 1 << 20

// mask masks path, except for what git tracks. name is the path that a rule matched: path itself,
// a symlink that leads to path, or a directory above it.
func (s *dirScan) mask(path, name string) {
	t := s.tracker
	// A job must be able to go on reading a file that it has made, and a checkout may not have written the index yet.
	if s.moment == duringJob || t.rootOf(path).Path == "" || t.rules.isUnmasked(path) || !s.once("mask", path) {
		return
	}
	stat, err := s.lstat(path)
	switch {
	case hostfs.IsAbsent(err):
		delete(t.paths.masked, path)
	case hostfs.IsDenied(err) && (t.paths.masked[path] || t.history.wasMasked(path)):
		// A command has closed a directory above the file, and another command could open it again.
		s.restrict(path, Masked, name)
	case err != nil:
	case hostfs.IsKind(stat, unix.S_IFLNK):
		s.maskTarget(path, name)
	default:
		isDir := hostfs.IsKind(stat, unix.S_IFDIR)
		switch isOwn, ok := s.isCIJobsOwn(path, stat); {
		case ok && !isOwn:
			s.maskExisting(path, name, isDir)
		case ok && isDir && !s.isVenv(path, name):
			s.maskUntracked(path, name)
		}
	}
}

// maskExisting is mask for a file that exists and is not a symlink.
func (s *dirScan) maskExisting(path, name string, isDir bool) {
	masked := s.tracker.paths.masked
	if isDir && s.isVenv(path, name) {
		return
	}
	if !masked[path] {
		tracked, err := s.isTracked(path, isDir)
		// If permissions keep the scan from git's files, the path counts as untracked.
		s.note(err)
		if hostfs.IsFailure(err) {
			return
		}
		if !tracked {
			masked[path] = true
		}
	}
	if masked[path] {
		s.restrict(path, Masked, name)
		// Git would take a stand-in for a change to a file that it tracks, and commit it.
		if tracked, ok := s.tracks(path, false); !isDir && ok && !tracked {
			s.markUntracked(path, Masked)
		}
		return
	}
	if isDir {
		s.maskUntracked(path, name)
	}
}

// isVenv reports whether a directory is a virtual environment of Python, which is often named .env. After a failure it
// returns true, which leaves the directory undecided.
func (s *dirScan) isVenv(dir, name string) bool {
	if filepath.Base(name) != ".env" {
		return false
	}
	exists, ok := s.exists(dir + "/pyvenv.cfg")
	return exists || !ok
}

// maskUntracked masks the entries of a directory that holds a tracked file.
func (s *dirScan) maskUntracked(dir, name string) {
	listing := s.list(dir)
	// If the entries cannot be listed, only a mask over the whole directory is sure to hide the untracked ones.
	if !listing.Complete && !s.wasClosedAfterMasking(dir) {
		s.restrict(dir, Masked, name)
		return
	}
	for _, entry := range listing.Entries {
		s.mask(dir+"/"+entry.Name(), name)
	}
}

// wasClosedAfterMasking reports whether dir cannot be entered, and the history knows masked files in it.
// Those are masked one by one, which leaves a command free to undo a chmod of the directory.
func (s *dirScan) wasClosedAfterMasking(dir string) bool {
	_, err := s.lstat(dir + "/.")
	return hostfs.IsDenied(err) && s.tracker.history.wasMaskedBeneath(dir)
}

// maskTarget masks the file that a symlink leads to.
func (s *dirScan) maskTarget(symlink, name string) {
	target, symlinks, ok := s.resolve(symlink)
	// Masking the watched directory, or one above it, would hide all the work.
	if !ok || !s.tracker.rootOf(target).Scan || safefile.Within(s.dir, target) {
		return
	}
	s.stamp(filepath.Dir(target))
	s.mask(target, name)
	if !s.tracker.paths.masked[target] {
		return
	}
	// If a command could remove the symlinks, the next session would not know the file for a secret.
	for _, path := range symlinks {
		s.restrict(path, MaskLink, name)
	}
}

// maskFromHistory masks what earlier sessions masked here, however crowded the directory has become.
func (s *dirScan) maskFromHistory() {
	t := s.tracker
	for _, root := range t.roots {
		past := t.history.records[root.Path]
		for _, path := range past.Masked {
			if filepath.Dir(path) == s.dir {
				s.applyRules(path, path)
			}
			if name := past.Names[path]; name != "" && s.dir == t.rootOf(path).Path {
				s.maskAgain(path, name)
			}
		}
	}
}

// maskAgain masks a path that name once led to or held, unless name is seen to lead elsewhere now.
func (s *dirScan) maskAgain(path, name string) {
	rules := s.tracker.rules
	if !rules.masked.match(name) || rules.isUnmasked(name) {
		return
	}
	target, symlinks, ok := s.resolve(name)
	if !ok {
		return
	}
	_, err := s.statAndStamp(target)
	if !safefile.Within(path, target) {
		if !hostfs.IsDenied(err) {
			return
		}
		// The way ends in a directory that a command has closed, at what may still be a symlink to path.
		symlinks = append(symlinks, target)
	}
	s.mask(path, name)
	isMasked := func(r Restriction) bool { return r.Path == path && r.Kind == Masked && r.Name == name }
	if !slices.ContainsFunc(s.restrictions, isMasked) {
		return
	}
	for _, symlink := range symlinks {
		s.restrict(symlink, MaskLink, name)
	}
}

// isTracked reports whether a path with a masked name is to stay readable, because git tracks it. Masking a
// tracked file would break git and hide nothing, since git show can read it. With an error it returns false.
func (s *dirScan) isTracked(path string, isDir bool) (bool, error) {
	t := s.tracker
	// A command can name any file in the index, but cannot give the hash of a file that it could not read.
	if isDir || !t.history.wasMaskedAtOrAbove(path) {
		return s.askIndex(question{path, isDir, false}, nil)
	}
	return s.askIndex(question{path, false, true}, func(index *gitrepo.Index, name string) (bool, error) {
		content, err := t.host.ReadFile(path, maxCompared)
		return err == nil && index.Holds(name, content), err
	})
}

// IgnoreLines returns the gitignore lines that keep "git add -A" from failing on an unreadable path in root.
func IgnoreLines(path, root string) []string {
	// After an error there is no tree, which gives the most lines. They are a convenience, and protect nothing.
	tree, _, _ := gitrepo.Find(hostfs.FS{}, filepath.Dir(path))
	var lines []string
	for dir := filepath.Dir(path); dir != "/" && safefile.Within(dir, root); dir = filepath.Dir(dir) {
		// While there is no repository, any directory above the path may become one.
		pattern, ok := gitrepo.IgnorePattern(path[len(dir):])
		if ok && (dir == tree || !safefile.Within(tree, root)) {
			lines = append(lines, pattern)
		}
	}
	return lines
}
