package pathguard

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cordon/cordon/sandbox/internal/gitcopy"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/held"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// maxVisited bounds the directories that hold no restriction, and are watched only because a command once ran there.
const maxVisited = 64

// A Root is a mount of the host's files. Its path goes through no symlink.
type Root struct {
	Path     string
	Writable bool
	// Scan asks for a tree scan. Without it, only the top of the mount is watched.
	Scan bool
}

// A Kind says why a path is restricted.
type Kind int

// The kinds of restriction. A Masked path must be unreadable, and the others read-only, except for Private.
const (
	Masked Kind = iota
	// MaskLink is a symlink on the way to a masked file.
	MaskLink
	Protected
	Setuid
	// Private is a control of git, in whose place commands get the copy that gitcopy.Name names.
	// If changes are staged there is no copy, and the path needs no mount.
	Private
)

// A Restriction is a path to keep from commands.
type Restriction struct {
	Path string
	Kind Kind
	// Name is the path that a rule matched. It may be a symlink to Path, or a directory above Path.
	Name string
	// IsUntracked marks a file that is masked or read-only, and that git does not track. A masked one can
	// be shown as a stand-in.
	IsUntracked bool
	// IsDir is set for a Private directory.
	IsDir bool
}

// Options configure a Tracker.
type Options struct {
	Rules *Rules
	// StateDir keeps the history, and the changes that wait for a person.
	StateDir string
	// CopyStore is the directory for the private copies of git's controls. It is "" if changes are staged.
	CopyStore string
	// User is noted in the changes that wait for a person.
	User string
	// Logger may be nil.
	Logger *slog.Logger
}

// A Tracker follows the restricted paths of one session. It is safe for concurrent use.
//
// Call Add for the mounts, and Refresh before each job. For a job that can write, also call
// Writing before the job starts, Check now and then while it runs, and Sweep when it has ended.
type Tracker struct {
	opts   Options
	rules  *Rules
	logger *slog.Logger
	host   hostfs.FS
	now    func() time.Time
	began  time.Time

	// mu guards the fields below. It is held for a whole scan, and while the history takes its file lock.
	mu      sync.Mutex
	history history
	roots   []Root
	session string
	// hostSettings holds the host's system and global git configuration.
	hostSettings []gitrepo.Setting
	// copies is nil if there are no private copies.
	copies *gitcopy.Store
	held   held.Store
	// changes lists what held had when it had heldStamps. settledStamps are those of the changes'
	// files and indexes when they were last settled. Either is nil if it must be looked at again.
	changes                   []held.Change
	heldStamps, settledStamps map[string]stamp
	// unreported lists the moves that no scan has made, until the refresh returns them.
	unreported []Move
	// refreshBegan is when the refresh that is under way began.
	refreshBegan time.Time
	// refreshedRoots is the number of roots, from the first, that a successful refresh has scanned.
	refreshedRoots int
	// watched is ordered oldest first. A directory's first scan trusts what it finds, so the older
	// directories must quarantine a new file before a newer directory can accept it.
	watched []*watchedDir
	// treeStamps has the stamp of each directory that a tree scan listed.
	treeStamps map[string]stamp
	setuid     []Restriction
	// restrictions combines setuid and the restrictions of watched, as of the last successful refresh.
	restrictions []Restriction
	// changed says that restrictions and the history must be brought up to date.
	changed bool
	// failure is the error of the last refresh.
	failure error

	// writers counts the running jobs that can write, and hadWriter says that one has ever run.
	writers   int
	hadWriter bool
	// writingSince is when jobMayHaveWritten last became true.
	writingSince time.Time
	// announcement tells other sessions of the writers. It is open while there are any.
	announcement held.Writers
	// unswept says that a scan failed while a job could write, and that none has succeeded since.
	// Until one does, a new protected path counts as that job's, even after the job has ended.
	unswept bool

	paths pathStates
}

// pathStates holds what a session has learned about single paths. The keys are absolute, and go
// through no symlink, although the last component may be one.
//
// An entry is added or removed only after a system call gave an answer, and never after a failure.
// The entries therefore stay true when the scan that made them fails later on.
type pathStates struct {
	// protected says who made each protected path. An entry is removed when its path is seen to be absent.
	protected map[string]origin
	// identities says which file each preexisting path named when it was last seen.
	identities map[string]identity
	// masked holds the paths that this session has masked. They stay masked even if git comes to track
	// them, since a command can edit the index. An entry is removed when its path is seen to be absent.
	masked map[string]bool
	// tracked is only a cache. An entry does not unmask a path that masked has.
	tracked map[question]answer
	// settings has the stamp of each project setting when it was last seen.
	settings map[string]stamp
	// switches holds the switches that are writable, and pointers the last harmless text of each
	// writable .git file and commondir.
	switches map[string]watchedSwitch
	pointers map[string]hostfs.Content
	// switchDirs holds the directories of switches that are writable. It only grows, and so does references,
	// which holds those that a scan has followed.
	switchDirs map[string]bool
	references map[reference]bool
	// staged says of each held file whether git's index had another content than the old one, when it was last read.
	staged map[string]bool
	// made holds what this session adds to record.Made.
	made map[string]bool
	// remotes holds the places where git would look for the local remotes. It only grows.
	remotes map[string]bool
	// targets holds the paths that preexisting symlinks and git settings lead to, whether or not they
	// exist, each with the watched directory whose scan found it first. It only grows.
	targets map[string]string
	// unsalvaged maps a quarantined git configuration to its new name, until its harmless settings have
	// been written back. It has entries between calls only after a failure.
	unsalvaged map[string]string
}

// New returns a Tracker with no mounts.
func New(opts Options) *Tracker {
	t := &Tracker{
		opts:       opts,
		rules:      opts.Rules,
		logger:     cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		now:        time.Now,
		began:      time.Now(),
		history:    newHistory(opts.StateDir),
		treeStamps: map[string]stamp{},
		paths: pathStates{
			protected:  map[string]origin{},
			identities: map[string]identity{},
			masked:     map[string]bool{},
			tracked:    map[question]answer{},
			settings:   map[string]stamp{},
			switches:   map[string]watchedSwitch{},
			pointers:   map[string]hostfs.Content{},
			switchDirs: map[string]bool{},
			references: map[reference]bool{},
			staged:     map[string]bool{},
			made:       map[string]bool{},
			remotes:    map[string]bool{},
			targets:    map[string]string{},
			unsalvaged: map[string]string{},
		},
	}
	t.useHost(hostfs.FS{})
	return t
}

func (t *Tracker) useHost(host hostfs.FS) {
	t.host, t.held = host, held.NewStore(t.opts.StateDir, host)
	if t.opts.CopyStore != "" && t.rules.byClass {
		t.copies = gitcopy.New(t.opts.CopyStore, host)
	}
}

// SetSession names the session, which is noted in the changes that wait for a person.
func (t *Tracker) SetSession(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.session = name
}

// SetHostSettings gives the tracker the host's system and global git configuration,
// so that it protects what that names.
func (t *Tracker) SetHostSettings(settings []gitrepo.Setting) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.Equal(settings, t.hostSettings) {
		return
	}
	t.hostSettings = settings
	for _, dir := range t.watched {
		dir.stale = true
	}
}

// Add starts to track those of the mounts that are not tracked yet. After an error it has added
// none of them: no job may run in them until another call of Add has succeeded.
func (t *Tracker) Add(roots ...Root) error {
	t.mu.Lock()
	defer t.mu.Unlock()

	var added []Root
	var dirs []string
	records := map[string]record{}
	scan := &treeScan{tracker: t, listed: map[string]stamp{}}
	for _, root := range roots {
		if slices.Contains(t.roots, root) || slices.Contains(added, root) {
			continue
		}
		added, dirs = append(added, root), append(dirs, root.Path)
		if !root.Scan {
			continue
		}
		past, err := t.history.read(t.host, root.Path)
		if err != nil {
			return err
		}
		scan.matched = nil
		if err := scan.scanRoot(root); err != nil {
			return scanError(err)
		}
		records[root.Path] = past
		dirs = slices.Concat(dirs, past.Dirs, scan.matched)
	}

	// Nothing can fail from here on.
	t.roots = append(t.roots, added...)
	t.changed = t.changed || len(added) > 0
	maps.Copy(t.history.records, records)
	maps.Copy(t.treeStamps, scan.listed)
	for _, dir := range dirs {
		t.watch(dir).visitedOnly = false
	}
	for _, path := range scan.setuid {
		if !t.rules.isUnprotected(path) {
			t.setuid = append(t.setuid, Restriction{Path: path, Kind: Setuid, Name: path})
		}
	}
	return nil
}

func scanError(err error) error {
	return fmt.Errorf("cannot check the masked and protected paths: %w", err)
}

// IsCurrent reports whether new tree scans would list the same directories with the same entries.
// It returns false if it cannot tell.
func (t *Tracker) IsCurrent() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return unchanged(t.host, t.treeStamps)
}

// Directories returns those in which a new entry could need a restriction. Some may be absent, or not be directories.
func (t *Tracker) Directories() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	dirs := slices.Collect(maps.Keys(t.treeStamps))
	for _, dir := range t.watched {
		dirs = append(dirs, dir.path)
	}
	for _, r := range t.restrictions {
		dirs = append(dirs, filepath.Dir(r.Path))
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// Refresh returns the restrictions for a job that is about to run in dir, sorted by path. The
// caller must not change them. It also quarantines what running jobs have made, as Sweep does.
//
// After an error the job must not run. The moves are real even then, and must be reported.
func (t *Tracker) Refresh(dir string) ([]Restriction, []Move, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.visit(dir); err != nil {
		return nil, nil, scanError(err)
	}
	moves, err := t.refresh(beforeJob)
	if err != nil {
		return nil, moves, err
	}
	return t.restrictions, moves, nil
}

// Writing announces a job that can write. Call it after Refresh, before the job starts.
// When the job has ended, call Sweep and then done, whether or not Sweep succeeded.
func (t *Tracker) Writing() (done func(), _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.jobMayHaveWritten() {
		t.writingSince = time.Now()
	}
	if err := t.announce(); err != nil {
		return nil, fmt.Errorf("cannot tell other sessions that a command writes: %w", err)
	}
	t.writers++
	t.hadWriter = true
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.writers--
		if t.writers == 0 {
			t.announcement.Close()
		}
	}), nil
}

// announce tells other sessions that a job can write to the mounts. t.mu must be held.
func (t *Tracker) announce() (err error) {
	if t.writers == 0 {
		t.announcement, err = t.held.OpenWriters()
	}
	for _, root := range t.roots {
		if root.Writable && err == nil {
			err = t.announcement.Announce(root.Path)
		}
	}
	if err != nil && t.writers == 0 {
		t.announcement.Close()
	}
	return err
}

// Check does what must not wait until the running jobs end: it puts switches back, and quarantines. It returns
// the private copies, some of which may be new. Its error does not keep the jobs from going on, and
// the moves are real even then.
func (t *Tracker) Check() (copies []Restriction, moves []Move, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.writers == 0 {
		return nil, nil, nil
	}
	scans, err := t.scanChanged(duringJob)
	for _, s := range scans {
		moves = append(moves, s.moves...)
		for _, r := range s.restrictions {
			if r.Kind == Private {
				copies = append(copies, r)
			}
		}
	}
	return copies, moves, err
}

// IsWritable reports whether a protected path needs no restriction any more, as when git has come to track it.
func (t *Tracker) IsWritable(path string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.paths.protected[path] == ordinary
}

// Sweep moves aside the protected paths that have appeared while a job could write, and reports
// those that have been replaced.
//
// After an error, some may still be in place. Every later Sweep or Refresh tries again, also
// once the job has ended. The moves are real even after an error, and must be reported.
func (t *Tracker) Sweep() ([]Move, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.refresh(afterJob)
}

// jobMayHaveWritten reports whether a job could have changed files since the last successful
// scan. t.mu must be held.
func (t *Tracker) jobMayHaveWritten() bool { return t.writers > 0 || t.unswept }

// watch returns the watched directory at path. It adds one, as visitedOnly, if there is none. t.mu must be held.
func (t *Tracker) watch(path string) *watchedDir {
	if i := slices.IndexFunc(t.watched, func(d *watchedDir) bool { return d.path == path }); i >= 0 {
		return t.watched[i]
	}
	dir := &watchedDir{path: path, visitedOnly: true}
	t.watched = append(t.watched, dir)
	return dir
}

// visit watches the place that a working directory leads to, and the directories above. t.mu must be held.
func (t *Tracker) visit(dir string) error {
	// A directory that has a stamp was reached through no symlink, so it needs no resolving.
	isResolved := func(d *watchedDir) bool { return d.path == dir && d.stamps[dir] != stamp{} }
	if !slices.ContainsFunc(t.watched, isResolved) {
		var err error
		dir, _, err = t.host.Resolve(dir)
		if err != nil {
			return err
		}
	}
	// A directory must stay watched for as long as it may hold something that a job made.
	if !t.jobMayHaveWritten() {
		t.forgetOldVisits(dir)
	}
	for ; t.rootOf(dir).Path != ""; dir = filepath.Dir(dir) {
		t.watch(dir)
	}
	return nil
}

// forgetOldVisits enforces maxVisited, but keeps the directories at and above current. t.mu must be held.
func (t *Tracker) forgetOldVisits(current string) {
	kept := 0
	for i := len(t.watched) - 1; i >= 0; i-- {
		d := t.watched[i]
		if !d.visitedOnly || len(d.restrictions) > 0 || safefile.Within(current, d.path) {
			continue
		}
		kept++
		if kept > maxVisited {
			t.watched = slices.Delete(t.watched, i, i+1)
		}
	}
}

// rootOf returns the innermost root that holds path, or the zero Root. t.mu must be held.
func (t *Tracker) rootOf(path string) (innermost Root) {
	for _, root := range t.roots {
		if safefile.Within(path, root.Path) && len(root.Path) >= len(innermost.Path) {
			innermost = root
		}
	}
	return innermost
}

// refresh scans the watched directories that have changed, and updates the restrictions and the
// history. t.mu must be held.
func (t *Tracker) refresh(when moment) (moves []Move, _ error) {
	scans, err := t.scanChanged(when)
	for _, s := range scans {
		moves = append(moves, s.moves...)
	}
	moves, t.unreported = append(moves, t.unreported...), nil
	t.unswept = err != nil && t.jobMayHaveWritten()
	if err != nil {
		// No job has run in these directories. If one cannot be read, it must not fail every later command.
		t.watched = slices.DeleteFunc(t.watched, func(d *watchedDir) bool { return d.visitedOnly && !d.wasScanned() })
		t.failure = scanError(err)
		return moves, t.failure
	}
	t.failure = t.publish()
	if !t.jobMayHaveWritten() {
		t.forgetRemoved()
	}
	return moves, t.failure
}

// scanChanged scans each watched directory that is not current, and returns the first failure. t.mu must be held.
func (t *Tracker) scanChanged(when moment) (scans []*dirScan, failure error) {
	t.refreshBegan = t.now()
	failure = t.loadHeld()
	indexes := map[string]*gitrepo.Index{}
	for _, dir := range t.watched {
		// A first scan would trust a file that the failed scan of an older directory has yet to quarantine.
		mustWait := !dir.wasScanned() && (failure != nil || when == duringJob)
		if mustWait || dir.isCurrent(t.host) && (!dir.isUnsettled || when != afterJob) {
			continue
		}
		before := dir.restrictions
		s := scanWatched(t, dir, indexes, when)
		scans, failure = append(scans, s), cmp.Or(failure, s.failure)
		t.changed = t.changed || !slices.Equal(before, dir.restrictions)
	}
	return scans, cmp.Or(failure, t.settleHeld())
}

// publish combines the results of the scans, and records them in the history. t.mu must be held.
func (t *Tracker) publish() error {
	if !t.changed {
		return nil
	}
	// The history is written before any job gets these restrictions, since a job can hide a masked
	// file from the next session's scan.
	for _, root := range t.roots {
		if !root.Scan || !root.Writable {
			continue
		}
		if err := t.history.add(t.host, root.Path, recordOf(root.Path, t.watched, t.paths.made)); err != nil {
			return err
		}
	}
	all := slices.Clone(t.setuid)
	for _, dir := range t.watched {
		all = append(all, dir.restrictions...)
	}
	slices.SortStableFunc(all, func(a, b Restriction) int { return strings.Compare(a.Path, b.Path) })
	t.restrictions, t.refreshedRoots, t.changed = slices.Compact(all), len(t.roots), false
	return nil
}
