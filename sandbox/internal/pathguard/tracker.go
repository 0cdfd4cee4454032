package pathguard

import (
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// maxVisited bounds the sites that are watched only because a command once ran there.
const maxVisited = 64

// A Root is a mount of the host's files.
type Root struct {
	Path     string
	Writable bool
	// Scan has it searched once, and not only looked at from the top.
	Scan bool
}

// A Kind says why a path is covered.
type Kind int

// The kinds. All but Masked are to be read-only.
const (
	Masked Kind = iota
	// MaskLink is a link on the way to a masked file.
	MaskLink
	Protected
	Setuid
)

// A Restriction is a path to keep from commands.
type Restriction struct {
	Path string
	Kind Kind
	// Name is the path that a rule matched, which may be a link to Path.
	Name string
}

// A Tracker belongs to one session. It is safe for concurrent use.
type Tracker struct {
	rules  *Rules
	logger *slog.Logger
	memory memory
	began  time.Time

	mu    sync.Mutex
	roots []Root
	// sites is in the order of their finding, so that a new one cannot vouch for what an older one would move.
	sites  []*site
	setuid []Restriction
	covers []Restriction
	// writers counts the running jobs that can write. wrote says that one has run.
	writers int
	wrote   bool

	// hosts holds the protected paths that no command made. tolerated holds those that one made, and are harmless so far.
	hosts, tolerated map[string]bool
	// tracked holds the stamp of the index in which a masked name was found.
	tracked map[string]stamp
	// masks holds the paths that this session masks, which it cannot unmask again.
	masks map[string]bool
	// named holds the paths that the host's links and settings lead to, whether they exist or not.
	named map[string]bool
	// scanned holds the folders that were scanned.
	scanned map[string]stamp
}

// New returns a watch that remembers its finds in the state folder.
func New(rules *Rules, stateDir string, logger *slog.Logger) *Tracker {
	return &Tracker{
		rules: rules, logger: logger, memory: newMemory(stateDir), began: time.Now(),
		hosts: map[string]bool{}, tolerated: map[string]bool{}, tracked: map[string]stamp{}, masks: map[string]bool{},
		named: map[string]bool{}, scanned: map[string]stamp{},
	}
}

// Add takes in mounts that it does not have yet.
func (w *Tracker) Add(roots ...Root) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, root := range roots {
		if slices.Contains(w.roots, root) {
			continue
		}
		w.roots, w.covers = append(w.roots, root), nil
		w.addSite(root.Path, false)
		if !root.Scan {
			continue
		}
		sites, setuid := scanTree(w.rules, root, w.scanned)
		for _, dir := range append(w.memory.recall(root.Path), sites...) {
			w.addSite(dir, false)
		}
		for _, path := range setuid {
			if !w.rules.unprotected.matchAbove(path, "/") {
				w.setuid = append(w.setuid, Restriction{path, Setuid, path})
			}
		}
	}
	return nil
}

// IsCurrent reports whether a new scan would list the same folders with the same entries.
func (w *Tracker) IsCurrent() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for dir, was := range w.scanned {
		if !was.isAt(dir) {
			return false
		}
	}
	return true
}

func (w *Tracker) addSite(dir string, visited bool) {
	if !slices.ContainsFunc(w.sites, func(s *site) bool { return s.dir == dir }) {
		w.sites = append(w.sites, &site{dir: dir, visited: visited})
	}
}

// visit adds a working directory and the folders above it, wherever its links lead.
func (w *Tracker) visit(dir string) {
	// A folder that has been surveyed was reached through no link.
	if !slices.ContainsFunc(w.sites, func(s *site) bool { return s.dir == dir && s.seen[dir] != stamp{} }) {
		dir, _ = resolve(dir)
	}
	if w.writers == 0 {
		spare := 0
		for i := len(w.sites) - 1; i >= 0; i-- {
			if s := w.sites[i]; s.visited && len(s.covers) == 0 && !safefile.Within(dir, s.dir) {
				if spare++; spare > maxVisited {
					w.sites = slices.Delete(w.sites, i, i+1)
				}
			}
		}
	}
	for ; w.rootOf(dir).Path != ""; dir = filepath.Dir(dir) {
		w.addSite(dir, true)
	}
}

// rootOf returns the innermost root that holds path, or the zero one.
func (w *Tracker) rootOf(path string) (innermost Root) {
	for _, root := range w.roots {
		if safefile.Within(path, root.Path) && len(root.Path) >= len(innermost.Path) {
			innermost = root
		}
	}
	return innermost
}

// Refresh returns the covers for a job that is about to run in dir, sorted by path. The caller must not change them.
func (w *Tracker) Refresh(dir string) ([]Restriction, []Move, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.visit(dir)
	moves := w.refresh()
	return w.covers, moves, nil
}

// Writing is for a job that can write, after Refresh and before it starts. When it has ended, call Sweep and then done.
func (w *Tracker) Writing() (done func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writers, w.wrote = w.writers+1, true
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.writers--
	}
}

// Sweep moves aside the protected paths that have appeared while a job could write.
func (w *Tracker) Sweep() ([]Move, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.refresh(), nil
}

// refresh surveys the sites that have changed. It needs w.mu.
func (w *Tracker) refresh() (moves []Move) {
	changed := w.covers == nil
	indexes := map[string]*gitrepo.Index{}
	for _, s := range w.sites {
		if !s.isCurrent() {
			before := s.covers
			moves = append(moves, w.survey(s, indexes)...)
			changed = changed || !slices.Equal(before, s.covers)
		}
	}
	if !changed {
		return moves
	}
	covers := append([]Restriction{}, w.setuid...)
	for _, s := range w.sites {
		covers = append(covers, s.covers...)
	}
	slices.SortStableFunc(covers, func(a, b Restriction) int { return strings.Compare(a.Path, b.Path) })
	w.covers = slices.Compact(covers)
	w.remember()
	return moves
}

func (w *Tracker) remember() {
	for _, root := range w.roots {
		if !root.Scan || !root.Writable {
			continue
		}
		sites, masked, names := map[string]bool{}, map[string]bool{}, map[string]string{}
		for _, s := range w.sites {
			for _, c := range s.covers {
				if s.dir != root.Path && safefile.Within(s.dir, root.Path) {
					sites[s.dir] = true
				}
				if c.Kind == Masked && safefile.Within(c.Path, root.Path) {
					if masked[c.Path] = true; c.Name != c.Path {
						names[c.Path] = c.Name
					}
				}
			}
		}
		w.memory.keep(root.Path, finds{Sites: slices.Sorted(maps.Keys(sites)), Masked: slices.Sorted(maps.Keys(masked)), Names: names})
	}
}
