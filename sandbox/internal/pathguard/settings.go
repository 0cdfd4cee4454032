package pathguard

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// guardSetting protects a project setting, such as a file in .vscode. It is never moved. It is read-only if it is
// the host's own, and git does not track it. stat is zero if the path is absent.
func (s *dirScan) guardSetting(path, alias, name string, stat unix.Stat_t) {
	t := s.tracker
	// A job that goes on would only have its changes reported again and again.
	if s.moment == duringJob {
		return
	}
	if hostfs.IsKind(stat, unix.S_IFDIR) {
		s.guardSettingsDir(path, alias, name)
		return
	}
	last, isKnown := t.paths.settings[path]
	if stat.Mode == 0 {
		if isKnown && s.suspect {
			s.moves = append(s.moves, Move{From: path, Action: Changed})
		}
		t.paths.forget(path)
		delete(t.paths.settings, path)
		delete(t.paths.made, path)
		return
	}

	tracked, ok := s.tracks(path, false)
	if !ok {
		return
	}
	wasReadOnly := t.paths.protected[path] == preexisting
	isNew := s.suspect && !isKnown && !s.isHosts(path, stat)
	// A read-only file can change only through the host, unless the host has replaced it and so dropped its mount.
	if isNew || s.suspect && isKnown && last != stampOf(stat) && (!wasReadOnly || last.ino != stat.Ino) {
		s.moves = append(s.moves, Move{From: path, Action: Changed})
	}
	t.paths.settings[path] = stampOf(stat)
	if !tracked && (isNew || s.suspect && t.paths.protected[path] == ordinary) {
		t.noteMade(path)
	}
	if tracked && wasReadOnly && s.suspect {
		s.toOverlook = append(s.toOverlook, path)
	}
	if tracked || t.wasMade(path) {
		t.paths.open(path)
		return
	}
	t.paths.protected[path] = preexisting
	s.restrict(path, Protected, name)
	s.markUntracked(path, Protected)
	if hostfs.IsKind(stat, unix.S_IFLNK) && s.once("protect target", path) {
		s.guardTarget(path, name, projectSetting)
	}
}

// guardSettingsDir follows the files of a directory one by one, so that a checkout can add to it.
func (s *dirScan) guardSettingsDir(dir, alias, name string) {
	t := s.tracker
	// A matched directory, such as .claude, may have a few files beside large subdirectories.
	isMatched := t.rules.classOf(alias) == projectSetting && t.rules.classOf(filepath.Dir(alias)) != projectSetting
	isSmall := s.fits(dir, maxSettings) || isMatched && len(s.list(dir).Entries) <= maxSettings
	s.settingsDirs++
	if isSmall && s.settingsDirs <= maxSettings {
		s.guardEntries(dir, alias, name, projectSetting)
		return
	}

	tracked, ok := s.tracks(dir, true)
	if !ok {
		return
	}
	known := t.paths.protected[dir]
	if s.suspect && known == 0 {
		s.moves = append(s.moves, Move{From: dir, Action: Changed})
	}
	if s.suspect && known != preexisting && !tracked {
		t.noteMade(dir)
	}
	if tracked || t.wasMade(dir) {
		t.paths.open(dir)
		return
	}
	t.paths.protected[dir] = preexisting
	s.restrict(dir, Protected, name)
}
