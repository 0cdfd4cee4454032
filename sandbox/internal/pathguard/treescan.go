package pathguard

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// These limits keep the tree scan of a mount to a few milliseconds, which pass while the sandbox starts.
const (
	// treeDepth is the number of levels beneath the top of the mount, and treeDirs the directories in them.
	treeDepth, treeDirs = 4, 500
	// treeEntries bounds the entries read in all, and treeEntriesEach those of any directory but the top.
	treeEntries, treeEntriesEach = 20_000, 256
	// treeModes is the number of files that are checked for a setuid or setgid bit.
	treeModes = 2000
)

// isGenerated reports whether a directory is one that tools fill with other people's projects, and delete whole.
func isGenerated(name string) bool {
	switch name {
	case ".git", "node_modules", ".venv", "site-packages", "__pycache__", ".cache", ".tox", ".terraform":
		return true
	}
	return false
}

// A treeScan is the one search of a mount for directories to watch. It changes nothing in its Tracker.
type treeScan struct {
	tracker *Tracker
	// dirs, entries and modes count what the limits bound.
	dirs, entries, modes int

	// matched lists the directories in which a name matched a rule.
	matched []string
	setuid  []string
	// listed has the stamp of each directory that was opened.
	listed map[string]stamp
}

// scanRoot scans a mount level by level, so that what the limits leave out is the deepest.
func (s *treeScan) scanRoot(root Root) error {
	s.dirs, s.entries, s.modes = 0, 0, 0
	if !root.Writable {
		s.modes = treeModes
	}
	level, err := s.scanDir(root.Path, maxListed)
	if err != nil {
		return err
	}
	for range treeDepth {
		var next []string
		for _, dir := range level {
			s.dirs++
			if s.dirs > treeDirs || s.entries > treeEntries {
				return nil
			}
			subdirs, err := s.scanDir(dir, treeEntriesEach)
			if err != nil {
				return err
			}
			next = append(next, subdirs...)
		}
		level = next
	}
	return nil
}

// scanDir examines up to limit entries of a directory, and returns the subdirectories to scan next.
func (s *treeScan) scanDir(path string, limit int) (subdirs []string, err error) {
	dir, err := s.tracker.host.OpenDir(path)
	if err != nil {
		// A mount may be a single file, and a directory may be deleted or closed at any time.
		return nil, onlyFailure(err)
	}
	defer dir.Close()
	stat, err := dir.Stat()
	if err != nil {
		// Another user's FUSE mount opens with O_PATH, and then answers fstat(2) with EACCES, even to root.
		return nil, onlyFailure(err)
	}
	s.listed[path] = stampOf(stat)
	if stampOf(stat).isRecent(s.tracker.now()) {
		s.listed[path] = stamp{} // No directory has this stamp, so IsCurrent will be false.
	}
	listing, err := dir.List(limit)
	if err != nil {
		return nil, err
	}
	s.entries += len(listing.Entries)

	rules := s.tracker.rules
	names := candidates(listing, rules.next(path, true))
	if err := s.noteMatch(dir, path, names); err != nil {
		return nil, err
	}
	for _, entry := range listing.Entries {
		name := entry.Name()
		switch {
		case entry.IsDir():
			isMasked := slices.Contains(names, name) && rules.Masks(path+"/"+name, path)
			if !isMasked && !isGenerated(name) {
				subdirs = append(subdirs, path+"/"+name)
			}
		case entry.Type().IsRegular() && s.modes < treeModes:
			if err := s.noteSetuid(dir, path, name); err != nil {
				return nil, err
			}
		}
	}
	return subdirs, nil
}

// noteMatch records the directory if any of the names exists in it.
func (s *treeScan) noteMatch(dir *hostfs.Dir, path string, names []string) error {
	for _, name := range names {
		_, err := dir.Lstat(name)
		if err == nil {
			s.matched = append(s.matched, path)
			return nil
		}
		if hostfs.IsFailure(err) {
			return err
		}
	}
	return nil
}

// noteSetuid records a file that is setuid or setgid. Such a file must be read-only: write(2)
// clears those bits, but a write through mmap(2) leaves them set.
func (s *treeScan) noteSetuid(dir *hostfs.Dir, path, name string) error {
	s.modes++
	stat, err := dir.Lstat(name)
	if err != nil {
		return onlyFailure(err)
	}
	// Without group execute, the setgid bit means nothing, and "chmod -R g+s" leaves it on every file of a team's
	// directory. But an ACL can add that permission and keep the bit, so the system's own groups count all the same.
	const firstUserGroup = 1000
	isSetgid := stat.Mode&unix.S_ISGID != 0 && (stat.Mode&unix.S_IXGRP != 0 || stat.Gid < firstUserGroup)
	if stat.Mode&unix.S_ISUID != 0 || isSetgid {
		s.setuid = append(s.setuid, path+"/"+name)
	}
	return nil
}

// onlyFailure drops an error that is an answer about the file, such as ENOENT.
func onlyFailure(err error) error {
	if hostfs.IsFailure(err) {
		return err
	}
	return nil
}
