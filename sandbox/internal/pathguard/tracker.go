package pathguard

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cordon/cordon/sandbox/internal/gitcopy"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/held"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// A Root is a mount of the host's files. Its path goes through no symlink.
type Root struct {
	Path     string
	Writable bool
	// Scan asks for a tree scan. Without it, only the top of the mount is watched.
	Scan bool
}

// Options configure a Tracker.
type Options struct {
	Rules *Rules
	// StateDir keeps the history, and the changes that wait for a person.
	StateDir string
	// CopyStore is the directory for the private copies of git's controls. It is "" if changes are staged.
	CopyStore string
	// CIJobDir, if set, is shared by the sessions of a CI job, whose own files are then not masked.
	CIJobDir string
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

	if len(t.roots) == 0 {
		if err := t.dropAbandonedPeriods(added); err != nil {
			return scanError(err)
		}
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

// IsWritable reports whether a protected path needs no restriction any more, as when git has come to track it.
func (t *Tracker) IsWritable(path string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.paths.protected[path] == ordinary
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
