package session

import (
	"path/filepath"
	"slices"

	"github.com/fsnotify/fsnotify"

	"github.com/cordon/cordon/sandbox/internal/pathguard"
	"github.com/cordon/cordon/sandbox/supervisor/internal/authz"
)

// A watcher renews an agent's masks as soon as the host makes or replaces a file that needs one. An agent's file tools
// read without a request, so there is no other moment to look. The session's monitor also looks each second, which
// covers whatever the watcher misses. The nil watcher does nothing.
type watcher struct{ *fsnotify.Watcher }

func (s *Session) startWatcher() (*watcher, error) {
	events, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	rules := authz.PathRules(s.Principal.Policy.Guarded)
	go func() {
		for {
			select {
			case event, isOpen := <-events.Events:
				if !isOpen {
					return
				}
				if event.Has(fsnotify.Create) {
					s.onCreated(event.Name, rules)
				}
			case <-events.Errors:
				// The queue has overflowed, and the monitor's next look makes up for that.
			}
		}
	}()
	return &watcher{events}, nil
}

// onCreated leaves all other paths to the monitor. Putting a switch back at once would break a rebase that passes
// through another version of it.
func (s *Session) onCreated(path string, rules *pathguard.Rules) {
	isMounted := func(r pathguard.Restriction) bool { return r.Path == path && r.Kind != pathguard.Private }
	if s.lock(s.lifetime) != nil {
		return
	}
	defer s.unlock()
	if !rules.Masks(path, filepath.Dir(path)) && !slices.ContainsFunc(s.forAgent.found, isMounted) {
		return
	}
	if err := s.renewRestrictions(filepath.Dir(path)); err != nil {
		s.logger.Warn("a new file could not be masked, which will be tried again", "path", path, "error", err)
	}
}

func (w *watcher) add(dirs []string) {
	if w == nil {
		return
	}
	watched := w.WatchList()
	slices.Sort(watched)
	for _, dir := range dirs {
		if _, isWatched := slices.BinarySearch(watched, dir); !isWatched {
			_ = w.Add(dir) // It may be absent, or the user's watches used up. The monitor still looks.
		}
	}
}

func (w *watcher) close() {
	if w != nil {
		_ = w.Close() // The descriptor is released even if that fails.
	}
}
