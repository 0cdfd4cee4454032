package mountplan

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// A Request is the part of a sandbox.Spec that decides the mounts.
type Request struct {
	Mounts []Mount
	Hidden []string
	Binds  []Bind
	Home   string
	// StoredHome says that the home is kept in a host directory. Otherwise it is a tmpfs.
	StoredHome bool
	// HomeIsOnRoot says that the home gets no mount, because it is a directory of an image.
	HomeIsOnRoot bool
	// HasCopies asks for the Copies entry.
	HasCopies bool
	// Binary is this program's path. It is made read-only if a writable mount contains it.
	Binary string
}

// New returns the plan for a request.
func New(r Request, stat StatFunc) (Plan, error) {
	b := &builder{stat: stat}
	for _, m := range r.Mounts {
		if err := b.addHost(m); err != nil {
			return nil, err
		}
	}
	if err := b.addPrivate(r); err != nil {
		return nil, err
	}
	for _, bind := range r.Binds {
		if err := b.addBind(bind); err != nil {
			return nil, err
		}
	}
	if err := b.protectBinary(r.Binary); err != nil {
		return nil, err
	}
	b.inheritLayers(r.Mounts)

	hidden := slices.Clone(r.Hidden)
	for _, m := range r.Mounts {
		if m.Layer != "" {
			hidden = append(hidden, m.Layer)
		}
	}
	if err := b.hideAll(hidden); err != nil {
		return nil, err
	}
	b.dropRedundant()
	if err := b.lockParents(); err != nil {
		return nil, err
	}
	return b.plan, nil
}

func checkPath(path string) error {
	switch {
	case !filepath.IsAbs(path) || filepath.Clean(path) != path:
		return fmt.Errorf("%q is not a clean, absolute path", path)
	case !utf8.ValidString(path):
		return fmt.Errorf("%q is not valid UTF-8, which libcontainer needs", path)
	case path == "/" || path == "/dev" || safefile.Within(path, "/proc"):
		return fmt.Errorf("%s cannot be mounted in a sandbox", path)
	}
	return nil
}

type builder struct {
	plan Plan
	stat StatFunc
}

func (b *builder) addHost(m Mount) error {
	if err := checkPath(m.Path); err != nil {
		return err
	}
	file, err := b.stat(m.Path)
	if err != nil {
		return err
	}
	b.plan = b.plan.with(Entry{Mount: m, File: file})
	return nil
}

// addPrivate adds the home, /tmp and /dev/shm. It leaves out any that an id-mapped mount contains: such a mount
// is one of the user's own directories, and the user asked to see the real one.
func (b *builder) addPrivate(r Request) error {
	if err := checkPath(r.Home); err != nil {
		return fmt.Errorf("the home: %w", err)
	}
	add := func(path string, kind Kind) {
		if e := b.plan.Innermost(path); e == nil || !e.IDMapped {
			b.plan = b.plan.with(Entry{Mount: Mount{Path: path, Writable: true}, Kind: kind, File: File{IsDir: true}})
		}
	}
	switch {
	case r.HomeIsOnRoot:
	case r.StoredHome:
		add(r.Home, Home)
	default:
		add(r.Home, Tmpfs)
	}
	add("/tmp", Tmpfs)
	add("/dev/shm", Tmpfs)
	if r.HasCopies {
		add(CopiesPath, Copies)
	}
	return nil
}

// addBind leaves out a store where the user asked to see a directory of their own, as addPrivate does.
func (b *builder) addBind(bind Bind) error {
	if err := checkPath(bind.Path); err != nil {
		return err
	}
	e := Entry{Mount: Mount{Path: bind.Path}, Kind: Moved, Source: bind.Source}
	if bind.IsStore {
		if covered := b.plan.Innermost(bind.Path); covered != nil && covered.IDMapped {
			return nil
		}
		e.Kind, e.Writable, e.File.IsDir = Store, true, true
	}
	b.plan = b.plan.with(e)
	return nil
}

func (b *builder) protectBinary(path string) error {
	parent := b.plan.EnclosingHostMount(path)
	if parent == nil || !parent.Writable {
		return nil
	}
	err := b.addHost(Mount{Path: path, IDMapped: parent.IDMapped})
	if errors.Is(err, fs.ErrNotExist) {
		// The binary was deleted while it ran, so there is nothing left to protect.
		return nil
	}
	return err
}

// inheritLayers gives each writable entry inside a staged directory that directory's layer. Otherwise its writes
// would go to the host.
func (b *builder) inheritLayers(mounts []Mount) {
	for i, e := range b.plan {
		if e.Kind != Host || !e.Writable || e.Layer != "" {
			continue
		}
		innermost := ""
		for _, m := range mounts {
			if m.Layer != "" && safefile.Within(e.Path, m.Path) && len(m.Path) > len(innermost) {
				innermost, b.plan[i].Layer = m.Path, m.Layer
			}
		}
	}
}

// hideAll goes from the outside in, so that a path inside a hidden directory gets no entry of its own.
func (b *builder) hideAll(paths []string) error {
	for _, path := range slices.Sorted(slices.Values(paths)) {
		if err := b.hide(path); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) hide(path string) error {
	for _, e := range b.plan {
		if e.Kind == Host && safefile.Within(e.Path, path) {
			return fmt.Errorf("%s cannot be mounted: %s is hidden from commands", e.Path, path)
		}
	}
	parent := b.plan.EnclosingHostMount(path)
	if parent == nil {
		return nil
	}
	file, err := b.stat(path)
	// In a read-only mount, a command can neither create the path nor chmod its way to what we cannot reach.
	if (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) && !parent.Writable {
		return nil
	}
	if err != nil {
		return err
	}
	b.plan = b.plan.with(Entry{Mount: Mount{Path: path}, Kind: Hidden, File: file})
	return nil
}

// dropRedundant removes each mount that shows the same as the mount around it. Its only effect would be that
// rename(2) and link(2) fail with EXDEV across it.
func (b *builder) dropRedundant() {
	var kept Plan
	for _, e := range b.plan {
		parent := kept.EnclosingHostMount(e.Path)
		redundant := parent != nil && e.Kind == Host &&
			parent.Writable == e.Writable && parent.IDMapped == e.IDMapped &&
			(e.Layer == "" || e.Layer == parent.Layer) &&
			(!e.IDMapped || parent.File.Owner.UID == e.File.Owner.UID)
		if !redundant {
			kept = append(kept, e)
		}
	}
	b.plan = kept
}

// lockParents binds onto itself each writable directory above a read-only, hidden or staged entry, because a
// mount point cannot be renamed. Otherwise a command could move the entry aside, and create a file at its path
// that the host would then trust. A staged directory must stay at the path where its changes will be applied.
func (b *builder) lockParents() error {
	for _, e := range slices.Clone(b.plan) {
		if e.Writable && e.Layer == "" {
			continue
		}
		for dir := filepath.Dir(e.Path); dir != "/"; dir = filepath.Dir(dir) {
			parent := b.plan.EnclosingHostMount(dir)
			if parent == nil || parent.Path == dir || !parent.Writable {
				continue
			}
			file, err := b.stat(dir)
			if err != nil {
				return err
			}
			// The new mount must not change who may do what, so it maps the same owner as its parent.
			lock := Entry{Mount: parent.Mount, File: file}
			lock.Path, lock.File.Owner = dir, parent.File.Owner
			b.plan = b.plan.with(lock)
		}
	}
	return nil
}
