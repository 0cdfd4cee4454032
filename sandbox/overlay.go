package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/cordon/cordon/sandbox/internal/graft"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// overlays has those that this process has mounted, by layer. The sandboxes that name a layer share one.
var overlays = struct {
	sync.Mutex
	open map[string]*overlay
}{open: map[string]*overlay{}}

type overlay struct {
	*graft.Overlay
	lower entry
	users map[*Sandbox]bool
}

// inheritLayers keeps any writable entry in a staged folder from leading to the host's files.
func (p plan) inheritLayers(mounts []Mount) {
	for i, e := range p {
		if e.kind != hostEntry || !e.Writable || e.Layer != "" {
			continue
		}
		innermost := ""
		for _, m := range mounts {
			if m.Layer != "" && safefile.Within(e.Path, m.Path) && len(m.Path) > len(innermost) {
				innermost, p[i].Layer = m.Path, m.Layer
			}
		}
	}
}

// unstaged returns the entries that lie in no staged folder. Only those are left to
// libcontainer, which can bind only what has a path on the host.
func (p plan) unstaged() plan {
	staged := slices.DeleteFunc(slices.Clone(p), func(e entry) bool { return e.Layer == "" })
	return slices.DeleteFunc(slices.Clone(p), func(e entry) bool { return staged.innermost(e.Path) != nil })
}

// graftStaged adds the rest of the plan, before the init is told to take jobs.
func (s *Sandbox) graftStaged() error {
	unstaged := s.layout.unstaged()
	var grafted plan
	for _, e := range s.layout.plan {
		if e.Layer == "" || grafted.innermost(e.Path) != nil {
			continue
		}
		if err := s.graft(s.layout, e, unstaged.innermost(e.Path)); err != nil {
			return err
		}
		grafted.put(e)
	}
	return nil
}

// stagedCopy returns a mount of e's part of its overlay. The sandbox uses that overlay from now on.
func (s *Sandbox) stagedCopy(e entry) (mount *os.File, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot stage %s: %w", e.Path, err)
		}
	}()
	overlays.Lock()
	defer overlays.Unlock()
	o := overlays.open[e.Layer]
	if o == nil {
		if o, err = s.layout.newOverlay(e); err != nil {
			return nil, err
		}
		overlays.open[e.Layer] = o
	}
	o.users[s] = true

	switch {
	case !safefile.Within(e.Path, o.lower.Path):
		return nil, fmt.Errorf("its layer is that of %s", o.lower.Path)
	case isRoot() && (e.AsOwner != o.lower.AsOwner || e.AsOwner && e.Writable && e.stat.Uid != o.lower.stat.Uid):
		return nil, fmt.Errorf("it is staged as a part of %s, where commands act as another user: give both one owner, or stage only one", o.lower.Path)
	}
	inside, err := filepath.Rel(o.lower.Path, e.Path)
	if err != nil {
		return nil, err
	}
	return o.Copy(inside)
}

func (l layout) newOverlay(e entry) (*overlay, error) {
	path, err := graft.LowerOf(e.Layer)
	if err != nil {
		return nil, err
	}
	stat, err := safefile.Stat(path)
	if err != nil {
		return nil, err
	}
	// It is writable whoever asks first. A read-only sandbox gets a read-only copy.
	lower := entry{Mount: Mount{Path: path, Writable: true, AsOwner: e.AsOwner}, stat: stat}
	mounted, err := graft.NewOverlay(l.graftMount(lower, stat), e.Layer)
	if err != nil {
		return nil, err
	}
	return &overlay{mounted, lower, map[*Sandbox]bool{}}, nil
}

// releaseOverlays needs the sandbox's mounts to be gone.
func (s *Sandbox) releaseOverlays() {
	overlays.Lock()
	defer overlays.Unlock()
	for layer, o := range overlays.open {
		if delete(o.users, s); len(o.users) == 0 {
			o.Close()
			delete(overlays.open, layer)
		}
	}
}
