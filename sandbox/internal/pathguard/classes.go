package pathguard

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// A class says how a protected path is kept from the host. Of two classes for one path, the greater applies.
//
// Git cannot unlink a mount point, and yet a checkout that meets one succeeds. So in every class
// but the last, what git tracks stays writable, and only the rest is mounted.
type class int

const (
	unguarded class = iota
	// A projectSetting may be changed or created, which is reported. See settings.go.
	projectSetting
	// A switchFile keeps no new content without a person. See switches.go.
	switchFile
	// A hook lies in a hooks directory. It is a switch, except that an untracked directory gets a private copy.
	hook
	// A fixed path is read-only, and is quarantined if it is new. See protect.go.
	fixed
)

// These limits count the entries, at any depth, of a directory whose files are followed one by one.
// A larger directory is treated as one path.
const maxSettings, maxSwitches = 256, 1024

// guard protects a path as its class demands. Rules are matched against alias, which is path or leads to it.
// name is the path that a rule or a git setting named. It reports whether the path is there and is the host's.
func (s *dirScan) guard(path, alias, name string, c class) (isHosts bool) {
	t := s.tracker
	if alias != path {
		s.aliases[path] = alias
	}
	if !s.suspect && s.isContested(path) {
		s.suspect = true
		defer func() { s.suspect = false }()
	}
	if !t.rules.byClass || c == fixed || t.rules.fixed.matchAbove(path, t.rootOf(path).Path) {
		return s.protect(path, name, nil) == restrictedNow
	}
	if !t.rootOf(path).Writable || t.rules.isUnprotected(path) {
		return false
	}
	if s.classes[path] >= c {
		return t.paths.protected[path] != 0
	}
	s.classes[path] = c
	stat, err := s.statAndStamp(path)
	isSymlink := hostfs.IsKind(stat, unix.S_IFLNK)
	// Through a symlink such as .claude, a switch could be anywhere.
	if _, isWatched := t.paths.switches[path]; isWatched || isSymlink && t.rules.leadsToSwitch(alias) {
		c = max(c, switchFile)
	}
	switch {
	case err != nil && !hostfs.IsAbsent(err):
		return false
	case c == projectSetting:
		s.guardSetting(path, alias, name, stat)
	case hostfs.IsKind(stat, unix.S_IFDIR) && !t.paths.switches[path].content.Exists():
		s.guardSwitchDir(path, alias, name, c)
	default:
		s.guardSwitch(path, name)
	}
	if isSymlink && t.paths.protected[path] == ordinary && !s.isAwaitingHold(path) && s.once("protect target", path) {
		s.guardTarget(path, name, c)
	}
	return t.paths.protected[path] != 0
}

// isContested reports whether a running job may have written a path that this scan would take for the host's, and
// that the scan of another directory is responsible for. A job could otherwise have its content accepted, by leading a
// later command to it from a new working directory.
func (s *dirScan) isContested(path string) bool {
	t := s.tracker
	if !t.jobMayHaveWritten() {
		return false
	}
	if _, isWatched := t.paths.switches[path]; isWatched {
		return true
	}
	if !s.first {
		return false
	}
	root := t.rootOf(path).Path
	isOthers := !safefile.Within(path, s.dir) || t.rules.protected.matchAbove(s.dir, root) ||
		len(t.rules.protected.appendNext(nil, strings.Split(s.dir, "/"), false)) > 0
	for dir := path; len(dir) > len(root); dir = filepath.Dir(dir) {
		isOthers = isOthers || t.paths.targets[dir] != "" && t.paths.targets[dir] != s.dir
	}
	stat, err := s.lstat(path)
	return isOthers && err == nil && !stampOf(stat).isBefore(t.writingSince)
}

// guardEntries guards what a directory holds. An entry has the directory's class, unless a rule gives it a greater one.
func (s *dirScan) guardEntries(dir, alias, name string, c class) {
	t := s.tracker
	guardAll := func() {
		for _, entry := range s.list(dir).Entries {
			path, alias := dir+"/"+entry.Name(), alias+"/"+entry.Name()
			// A path that git's configuration names has a greater class, which the scan of the repository applies.
			if c == projectSetting && t.paths.targets[path] != "" || s.classes[path] > c || isQuarantined(path) {
				continue
			}
			if own := t.rules.classOf(alias); own > c {
				s.guard(path, alias, path, own)
			} else {
				s.guard(path, alias, name, c)
			}
		}
	}
	wasReadOnly := t.paths.protected[dir] == preexisting
	t.paths.open(dir)
	if wasReadOnly && s.suspect {
		s.toOverlook = append(s.toOverlook, dir)
	}
	if wasReadOnly {
		s.asHosts(guardAll)
	} else {
		guardAll()
	}
}

// asHosts runs a part of the scan that is about paths which no job can have chosen or written.
func (s *dirScan) asHosts(scan func()) {
	suspect := s.suspect
	s.suspect = false
	scan()
	s.suspect = suspect
}

// fits reports whether a directory can be listed, and holds no more than limit entries at any depth.
func (s *dirScan) fits(dir string, limit int) bool {
	for pending := []string{dir}; len(pending) > 0; pending = pending[1:] {
		listing := s.list(pending[0])
		limit -= len(listing.Entries)
		if !listing.Complete || limit < 0 {
			return false
		}
		for _, entry := range listing.Entries {
			if entry.IsDir() && !isQuarantined(entry.Name()) {
				pending = append(pending, pending[0]+"/"+entry.Name())
			}
		}
	}
	return true
}

// guardRemoved deals with the writable files that have gone from the watched directory, and so were not listed.
func (s *dirScan) guardRemoved() {
	t := s.tracker
	for path, watched := range t.paths.switches {
		if safefile.Within(path, s.dir) && s.classes[path] < switchFile {
			s.guard(path, path, watched.name, switchFile)
		}
	}
	for path := range t.paths.settings {
		if !safefile.Within(path, s.dir) || s.classes[path] != unguarded {
			continue
		}
		if _, err := s.lstat(path); hostfs.IsAbsent(err) {
			s.guardSetting(path, path, path, unix.Stat_t{})
		}
	}
}

// guardTarget guards the file that a protected path leads to, and each symlink on the way.
func (s *dirScan) guardTarget(path, name string, c class) {
	t := s.tracker
	target, symlinks, ok := s.resolve(path)
	if !ok {
		return
	}
	for _, symlink := range symlinks {
		if symlink != name {
			s.once("protect target", symlink)
			s.guardNamed(symlink, name, c)
		}
	}
	// Protecting the watched directory, or one above it, would make all the work read-only.
	if safefile.Within(s.dir, target) || !t.rootOf(target).Writable {
		return
	}
	s.stamp(filepath.Dir(target))
	s.guardNamed(target, name, c)
}

// guardNamed guards a path that is protected only because a symlink or a git setting leads to it.
func (s *dirScan) guardNamed(path, name string, c class) {
	if targets := s.tracker.paths.targets; c != projectSetting && targets[path] == "" {
		targets[path] = s.dir
	}
	s.guard(path, path, name, c)
}

// followReference calls guard for what a symlink or a git setting names. source is the protected path that holds it.
// If no job can write to that path, and the reference is new, then the host has just chosen what it leads to. That
// is then the host's too, even if a job is running.
func (s *dirScan) followReference(source string, ref reference, guard func()) {
	paths := s.tracker.paths
	if paths.references[ref] || paths.protected[source] != preexisting {
		guard()
		return
	}
	failures := s.transient
	s.asHosts(guard)
	paths.references[ref] = s.transient == failures
}

// A reference is a symlink with its target, or a configuration file with one of its settings.
type reference struct {
	path  string
	entry gitrepo.Entry
}

// followSymlink guards the target of a symlink that is source, or lies in it.
func (s *dirScan) followSymlink(source, path, name string, c class) {
	content, err := s.tracker.host.Load(path, 0)
	if s.note(err) {
		ref := reference{path, gitrepo.Entry{Value: string(content.Data)}}
		s.followReference(source, ref, func() { s.guardTarget(path, name, c) })
	}
}
