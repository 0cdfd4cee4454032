package pathguard

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/held"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// maxListed is how many entries of a watched directory are read. In a larger directory, only the
// names without a wildcard are sure to be found.
const maxListed = 4096

// A dirScan is one scan of a watched directory. The tracker's mutex must be held throughout.
//
// Its methods return no errors. Each passes the errors that it meets to note, and leaves the path
// in question undecided: neither restricted, nor trusted, nor moved.
type dirScan struct {
	tracker *Tracker
	// dir is the path of the watched directory.
	dir    string
	moment moment
	// first says that no scan of the directory has succeeded, so nothing is known of what it held before.
	first bool
	// suspect says that a protected path which is new to the tracker may be a job's.
	suspect bool
	// indexes caches git's indexes by git directory, for all the scans of one refresh.
	indexes map[string]*gitrepo.Index
	// done holds the steps taken, so that symlinks and git's pointer files cannot lead in a circle.
	done map[step]bool
	// restores undo what openUp did.
	restores []func()
	// classes holds the class with which each path has been guarded, and aliases the other name of
	// each that was reached through a symlink. settingsDirs counts towards a limit.
	classes      map[string]class
	aliases      map[string]string
	settingsDirs int
	// locked holds the outcome of each attempt to lock an index, by git directory.
	locked map[string]lockedIndex
	// toHold lists the changes to switches that the end of the scan takes back.
	toHold    map[repository][]held.File
	heldBytes int
	// toOverlook lists the paths at which git's index may have files that the working tree was not allowed to get.
	toOverlook []string

	// restrictions, stamps and stale replace those of the watchedDir if the scan succeeds.
	restrictions []Restriction
	stamps       map[string]stamp
	stale        bool
	moves        []Move
	// denied says that permissions kept the scan from something.
	denied bool
	// failure is the first failure, and transient counts the failures that may pass.
	failure   error
	transient int
}

type lockedIndex struct {
	index *gitrepo.LockedIndex
	err   error
}

// A moment says when a scan takes place.
type moment int

const (
	beforeJob moment = iota
	// duringJob looks only for what must not wait until the job ends. Its results are not kept.
	duringJob
	afterJob
)

// A step is a piece of work that a scan does at most once for a path.
type step struct{ action, path string }

// scanWatched scans a directory. If the scan fails, the directory keeps its earlier results and is marked stale.
func scanWatched(t *Tracker, dir *watchedDir, indexes map[string]*gitrepo.Index, when moment) *dirScan {
	s := &dirScan{
		tracker: t, dir: dir.path, moment: when, indexes: indexes, done: map[step]bool{}, stamps: map[string]stamp{},
		first: !dir.wasScanned(), suspect: dir.wasScanned() && t.jobMayHaveWritten(),
		classes: map[string]class{}, aliases: map[string]string{},
		locked: map[string]lockedIndex{}, toHold: map[repository][]held.File{},
	}
	// What git's settings name comes first, because it may lie among the project settings.
	s.protectNamedByHost()
	s.protectDotGitIn(dir)
	if s.dir == t.rootOf(s.dir).Path {
		s.applyRules(s.dir, s.dir)
	}
	s.scanDir(s.dir, s.dir, true)
	s.maskFromHistory()
	s.guardRemoved()
	s.finish()
	if s.denied {
		s.keepRestrictions(dir.restrictions)
	}
	if s.failure != nil || when == duringJob {
		dir.stale = true
		return s
	}
	dir.restrictions, dir.stamps, dir.stale = s.restrictions, s.stamps, s.stale
	dir.isUnsettled = t.writers > 1 || t.writers == 1 && when != afterJob
	return s
}

// finish takes back the changes to switches, and gives up what the scan has locked and opened.
func (s *dirScan) finish() {
	for repo, files := range s.toHold {
		s.hold(repo, files)
	}
	for _, path := range s.toOverlook {
		s.overlook(path)
	}
	for _, locked := range s.locked {
		if locked.err == nil {
			s.check(locked.index.Close())
		}
	}
	for _, restore := range slices.Backward(s.restores) {
		restore()
	}
}

// keepRestrictions repeats the earlier restrictions whose paths have not been seen to go. A command
// can take all permissions from a directory, and a later command can give them back.
func (s *dirScan) keepRestrictions(earlier []Restriction) {
	paths := s.tracker.paths
	for _, r := range earlier {
		stillHolds := r.Kind == Masked && paths.masked[r.Path] ||
			(r.Kind == Protected || r.Kind == Private) && paths.protected[r.Path].isRestricted()
		if stillHolds && !slices.ContainsFunc(s.restrictions, func(now Restriction) bool {
			return now.Path == r.Path && (now.Kind == Masked) == (r.Kind == Masked)
		}) {
			s.restrictions = append(s.restrictions, r)
		}
	}
}

// note records what an error means for the scan, and reports whether err is nil.
func (s *dirScan) note(err error) bool {
	switch {
	case hostfs.IsDenied(err):
		s.denied = true
	case hostfs.IsFailure(err):
		s.fail(err)
	}
	return err == nil
}

// check makes the scan fail for any error, and reports whether err is nil.
func (s *dirScan) check(err error) bool {
	if err != nil {
		s.fail(err)
	}
	return err == nil
}

// fail makes the scan fail, whatever the kind of err.
func (s *dirScan) fail(err error) {
	if s.failure == nil {
		s.failure = err
	}
	// A command can make a path that is longer than PATH_MAX, and it would stay so.
	if !errors.Is(err, unix.ENAMETOOLONG) {
		s.transient++
	}
}

func (s *dirScan) restrict(path string, kind Kind, name string) {
	s.restrictions = append(s.restrictions, Restriction{Path: path, Kind: kind, Name: name})
}

func (s *dirScan) markUntracked(path string, kind Kind) {
	for i, r := range slices.Backward(s.restrictions) {
		if r.Path == path && r.Kind == kind {
			s.restrictions[i].IsUntracked = true
			return
		}
	}
}

// once reports whether this scan has yet to take the step, and marks it as taken.
func (s *dirScan) once(action, path string) bool {
	if s.done[step{action, path}] {
		return false
	}
	s.done[step{action, path}] = true
	return true
}

// lstat describes an entry of a directory that is stamped already. That stamp shows the entry's coming and going.
func (s *dirScan) lstat(path string) (unix.Stat_t, error) {
	stat, err := s.tracker.host.Lstat(path)
	s.note(err)
	return stat, err
}

// exists is like lstat. After a failure, ok is false.
func (s *dirScan) exists(path string) (found, ok bool) {
	_, err := s.lstat(path)
	return err == nil, !hostfs.IsFailure(err)
}

// statAndStamp describes a file, and has the directory scanned again when that file changes.
func (s *dirScan) statAndStamp(path string) (unix.Stat_t, error) {
	stat, err := s.lstat(path)
	if _, stamped := s.stamps[path]; !stamped {
		s.stamps[path] = stampOf(stat)
		s.stale = s.stale || err == nil && stampOf(stat).isRecent(s.tracker.now())
	}
	return stat, err
}

// stamp has the directory scanned again when the file at path changes.
func (s *dirScan) stamp(path string) {
	_, _ = s.statAndStamp(path) // The error has been noted.
}

// resolve returns where a path leads, and the symlinks on the way. After a failure, ok is false.
// The scan only ever restricts what it reaches this way, so a command gains nothing by making a symlink.
func (s *dirScan) resolve(path string) (target string, symlinks []string, ok bool) {
	target, symlinks, err := s.tracker.host.Resolve(path)
	return target, symlinks, s.note(err)
}

// list returns entries of a directory, and stamps it. Anything but a directory is complete and empty.
func (s *dirScan) list(dir string) hostfs.Listing {
	s.openUp(dir)
	stat, err := s.statAndStamp(dir)
	if hostfs.IsAbsent(err) || err == nil && !hostfs.IsKind(stat, unix.S_IFDIR) {
		return hostfs.Listing{Complete: true}
	}
	if err != nil {
		return hostfs.Listing{}
	}
	listing, err := s.tracker.host.List(dir, maxListed)
	s.note(err)
	// Permissions that deny a listing hide the names with a wildcard.
	s.denied = s.denied || !listing.Complete && len(listing.Entries) == 0
	return listing
}

// scanDir matches the entries of dir against the next component of each pattern that is partly
// matched, and against the first component of every pattern if dir is the watched directory.
// Patterns are matched against alias, which is dir or a path that leads to dir through symlinks.
func (s *dirScan) scanDir(dir, alias string, watched bool) {
	components := s.tracker.rules.next(alias, watched)
	if len(components) == 0 {
		return
	}
	stat, err := s.statAndStamp(dir)
	if hostfs.IsFailure(err) {
		return
	}
	if err == nil && !watched && hostfs.IsKind(stat, unix.S_IFLNK) {
		if !s.isAwaitingHold(dir) && s.once("follow "+strings.Join(components, "/"), dir) {
			s.scanSymlinkedDir(dir, alias)
		}
		return
	}
	listing := s.list(dir)
	for _, name := range candidates(listing, components) {
		path := dir + "/" + name
		s.applyRules(path, alias+"/"+name)
		s.scanDir(path, alias+"/"+name, false)
	}
	if watched && len(candidates(listing, []string{"HEAD"})) > 0 {
		s.protectBareRepository(dir)
	}
}

// scanSymlinkedDir continues the partly matched patterns at the target of a symlink, such as .config.
func (s *dirScan) scanSymlinkedDir(symlink, alias string) {
	target, symlinks, ok := s.resolve(symlink)
	if !ok || !s.tracker.rootOf(target).Scan {
		return
	}
	before := len(s.restrictions)
	s.scanDir(target, alias, false)
	if len(s.restrictions) == before {
		return
	}
	// If a command could remove the symlinks, the next session would not find what they lead to.
	reason := s.restrictions[before]
	kind := Protected
	if reason.Kind == Masked {
		kind = MaskLink
	}
	for _, path := range symlinks {
		s.restrict(path, kind, reason.Name)
	}
}

// applyRules protects and masks path, as far as the rules match its alias.
func (s *dirScan) applyRules(path, alias string) {
	rules := s.tracker.rules
	// protectDotGit handles a protected .git.
	if c := rules.classOf(alias); c != unguarded && !rules.isUnprotected(alias) && filepath.Base(path) != ".git" {
		isHosts := s.guard(path, alias, path, c)
		switch {
		case isHosts && filepath.Base(alias) == ".gitconfig" && !s.isAwaitingHold(path):
			s.protectNamedByUserFile(path)
		case isHosts && strings.HasSuffix(alias, "/.config/git") && !s.isAwaitingHold(path+"/config"):
			s.protectNamedByUserFile(path + "/config")
		}
	}
	if rules.masked.match(alias) && !rules.isUnmasked(alias) {
		s.mask(path, path)
	}
}
