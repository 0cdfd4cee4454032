package pathguard

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// A site is a folder in which every rule is tried.
type site struct {
	dir string
	// visited marks one that is known only as a command's working directory.
	visited bool
	covers  []Restriction
	// seen holds each file that the last survey went by. It is nil before the first.
	seen map[string]stamp
	// unsettled says that one of those could change without its stamp showing it.
	unsettled bool
}

func (s *site) isCurrent() bool {
	for path, was := range s.seen {
		if !was.isAt(path) {
			return false
		}
	}
	return s.seen != nil && !s.unsettled
}

// A survey is one look at a site.
type survey struct {
	*Tracker
	*site
	// first says that nothing is known of what was here before.
	first   bool
	indexes map[string]*gitrepo.Index
	// done keeps links and pointers from leading round in a circle.
	done  map[string]bool
	moves []Move
	// closers undo what reopen did.
	closers []func()
}

func (w *Tracker) survey(at *site, indexes map[string]*gitrepo.Index) []Move {
	s := &survey{Tracker: w, site: at, first: at.seen == nil, indexes: indexes, done: map[string]bool{}}
	at.covers, at.seen, at.unsettled = nil, map[string]stamp{}, false
	if at.dir == w.rootOf(at.dir).Path {
		s.try(at.dir, at.dir)
	}
	s.folder(at.dir, at.dir, true)
	// What is known from before is found again, however crowded its folder has become.
	for _, known := range w.memory.known {
		for _, path := range known.Masked {
			if filepath.Dir(path) == at.dir {
				s.try(path, path)
			}
			if name := known.Names[path]; name != "" && at.dir == w.rootOf(path).Path {
				s.maskAgain(path, name)
			}
		}
	}
	for _, closeAgain := range slices.Backward(s.closers) {
		closeAgain()
	}
	return s.moves
}

func (s *survey) cover(path string, kind Kind, name string) {
	s.site.covers = append(s.site.covers, Restriction{path, kind, name})
}

func (s *survey) once(key string) bool {
	defer func() { s.done[key] = true }()
	return !s.done[key]
}

// stat describes a file, and has the site surveyed again when that changes.
func (s *survey) stat(path string) (unix.Stat_t, error) {
	stat, err := safefile.Lstat(path)
	if _, known := s.seen[path]; !known {
		s.seen[path] = stampOf(stat)
		s.unsettled = s.unsettled || err == nil && stampOf(stat).isRecent()
	}
	return stat, err
}

func (s *survey) list(dir string) (entries []fs.DirEntry, whole bool) {
	s.reopen(dir)
	if stat, err := s.stat(dir); err != nil || !isKind(stat, unix.S_IFDIR) {
		return nil, !errors.Is(err, fs.ErrPermission)
	}
	return list(dir, maxListed)
}

// folder tries the entries of dir that go on with a pattern, and with fresh those that begin one.
// The patterns are matched against known, which is dir or a path that leads to it.
func (s *survey) folder(dir, known string, fresh bool) {
	components := s.rules.next(known, fresh)
	if len(components) == 0 {
		return
	}
	if stat, err := s.stat(dir); err == nil && !fresh && isKind(stat, unix.S_IFLNK) {
		if s.once("link " + dir + "\x00" + strings.Join(components, "/")) {
			s.linkedFolder(dir, known)
		}
		return
	}
	entries, whole := s.list(dir)
	for _, name := range matching(entries, whole, components) {
		path := dir + "/" + name
		s.try(path, known+"/"+name)
		if name == ".git" && fresh {
			s.dotGit(path)
		}
		s.folder(path, known+"/"+name, false)
	}
	// Git takes a folder with these for a repository, if it finds no .git there first.
	if fresh && len(matching(entries, whole, []string{"HEAD"})) > 0 && s.exists(dir+"/HEAD") && (s.exists(dir+"/refs") || s.exists(dir+"/commondir")) {
		s.repository(dir)
	}
}

// linkedFolder goes on with the patterns where a link such as .config leads.
func (s *survey) linkedFolder(link, known string) {
	target, links := resolve(link)
	if !s.rootOf(target).Scan {
		return
	}
	before := len(s.site.covers)
	if s.folder(target, known, false); len(s.site.covers) == before {
		return
	}
	// Without its links, the next session would not find what is covered.
	reason := s.site.covers[before]
	if reason.Kind == Masked {
		reason.Kind = MaskLink
	}
	for _, link := range links {
		s.cover(link, reason.Kind, reason.Name)
	}
}

// exists is for an entry of a folder that has been listed, whose stamp covers its coming and going.
func (s *survey) exists(path string) bool {
	_, err := safefile.Lstat(path)
	return err == nil
}

func (s *survey) try(path, known string) {
	if s.rules.protected.match(known) && !s.rules.unprotected.matchAbove(known, "/") && filepath.Base(path) != ".git" {
		switch isHosts := s.protect(path, path, nil); {
		case isHosts && filepath.Base(known) == ".gitconfig":
			s.namedBy(path)
		case isHosts && strings.HasSuffix(known, "/.config/git"):
			s.namedBy(path + "/config")
		}
	}
	if s.rules.masked.match(known) && !s.rules.unmasked.matchAbove(known, "/") {
		s.mask(path, path)
	}
}

// protect covers a path that is the host's, and reports whether it did. One that a
// command made is moved aside, unless harmless is given and says that it may stay.
func (s *survey) protect(path, name string, harmless func() bool) bool {
	if !s.rootOf(path).Writable || s.rules.unprotected.matchAbove(path, "/") {
		return false
	}
	stat, err := safefile.Lstat(path)
	if err != nil {
		if !errors.Is(err, fs.ErrPermission) {
			delete(s.hosts, path)
			delete(s.tolerated, path)
		}
		return false
	}
	if !s.hosts[path] {
		suspect := s.writers > 0 && !s.first
		// A repository that the session made itself is worth more usable than read-only.
		ours := suspect || s.tolerated[path] || s.first && s.wrote && stat.Ctim.Nano() > s.began.UnixNano()
		if ours && harmless != nil && harmless() {
			s.tolerated[path] = true
			return false
		}
		delete(s.tolerated, path)
		if suspect && path != s.rootOf(path).Path {
			move := moveAside(path)
			if s.moves = append(s.moves, move); move.Err == nil {
				return false
			}
		}
		s.hosts[path] = true
	}

	s.cover(path, Protected, name)
	if isKind(stat, unix.S_IFLNK) && s.once("protect "+path) {
		s.protectTarget(path, name)
	}
	return true
}

// protectTarget protects where a path of the host's leads, with each link on the way.
func (s *survey) protectTarget(path, name string) {
	target, links := resolve(path)
	for _, link := range links {
		if link != name {
			s.protect(link, name, nil)
		}
	}
	// A folder that holds the workspace would take all work with it.
	if !safefile.Within(s.dir, target) && s.rootOf(target).Writable {
		_, _ = s.stat(filepath.Dir(target))
		s.named[target] = true
		s.protect(target, name, nil)
	}
}

// resolve returns where an absolute path leads, and the links on the way. It opens nothing, and
// what it returns only ever gets less access, so a command gains nothing by having made a link.
func resolve(path string) (target string, links []string) {
	const maxLinks = 40
	target = "/"
	for names := strings.Split(path, "/"); len(names) > 0; {
		next := filepath.Join(target, names[0])
		names = names[1:]
		text, err := os.Readlink(next)
		if err != nil || len(links) == maxLinks {
			target = next
			continue
		}
		if links, names = append(links, next), slices.Concat(strings.Split(text, "/"), names); filepath.IsAbs(text) {
			target = "/"
		}
	}
	return target, links
}
