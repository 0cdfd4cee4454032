package pathguard

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// These keep the one scan of a mount to a few milliseconds, which pass while the sandbox is built.
const (
	scanDepth, scanFolders = 4, 500
	// scanEntries are read in all, scanEach of any folder but the first, and scanModes files are looked at for a setuid bit.
	scanEntries, scanEach, scanModes = 20_000, 256, 2000
)

// isGenerated lists the folders that tools fill with other people's projects, and delete whole.
func isGenerated(name string) bool {
	return slices.Contains([]string{".git", "node_modules", ".venv", "site-packages", "__pycache__", ".cache", ".tox", ".terraform"}, name)
}

type scan struct {
	rules                   *Rules
	folders, entries, modes int
	// sites are the folders in which a name matched.
	sites, setuid []string
	// listed gets the stamp of each folder.
	listed map[string]stamp
}

// scanTree goes level by level, so that what it leaves out is the deepest.
func scanTree(rules *Rules, root Root, listed map[string]stamp) (sites, setuid []string) {
	s := &scan{rules: rules, listed: listed}
	if !root.Writable {
		s.modes = scanModes
	}
	level := s.folder(root.Path, maxListed)
	for range scanDepth {
		var next []string
		for _, dir := range level {
			if s.folders++; s.folders > scanFolders || s.entries > scanEntries {
				return s.sites, s.setuid
			}
			next = append(next, s.folder(dir, scanEach)...)
		}
		level = next
	}
	return s.sites, s.setuid
}

func (s *scan) folder(path string, most int) (below []string) {
	dir, err := safefile.OpenDir(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	fd := int(dir.Fd())
	var stat unix.Stat_t
	exists := func(name string) bool { return unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil }

	// One that could still change unseen gets a stamp that nothing has.
	if s.listed[path] = (stamp{}); unix.Fstat(fd, &stat) == nil && !stampOf(stat).isRecent() {
		s.listed[path] = stampOf(stat)
	}
	entries, whole := readSome(dir, most)
	s.entries += len(entries)
	matched := matching(entries, whole, s.rules.next(path, true))
	isMasked := func(name string) bool { return slices.Contains(matched, name) && s.rules.Masks(path+"/"+name, path) }
	if slices.ContainsFunc(matched, exists) {
		s.sites = append(s.sites, path)
	}
	for _, entry := range entries {
		name := entry.Name()
		switch {
		case entry.IsDir() && !isGenerated(name) && !isMasked(name):
			below = append(below, path+"/"+name)
		case entry.Type().IsRegular() && s.modes < scanModes:
			// A write through mmap would leave the bit set.
			const setgid = unix.S_ISGID | unix.S_IXGRP
			if s.modes++; exists(name) && (stat.Mode&unix.S_ISUID != 0 || stat.Mode&setgid == setgid) {
				s.setuid = append(s.setuid, path+"/"+name)
			}
		}
	}
	return below
}
