package gitcopy

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
)

// A hooks directory is copied if it has at most this many entries, at any depth, and this many bytes.
const maxHooks, maxHookBytes = 256, 32 << 20

// isInTheWay reports whether err says that a directory is where a file should go.
func isInTheWay(err error) bool { return errors.Is(err, unix.EISDIR) || errors.Is(err, unix.ENOTEMPTY) }

// A hookTree is the content of a hooks directory.
type hookTree struct {
	// files is keyed by the path relative to the directory.
	files map[string]hostfs.Content
	// paths lists what was read, and entries and size count what the limits bound.
	paths         []string
	entries, size int
}

// readHooks reads a hooks directory. Git's samples never change in a way that matters, so only withSamples reads them.
func (s *Store) readHooks(dir string, withSamples bool) (*hookTree, error) {
	tree := &hookTree{files: map[string]hostfs.Content{}}
	var read func(prefix string) error
	read = func(prefix string) error {
		tree.paths = append(tree.paths, dir+prefix)
		listing, err := s.host.List(dir+prefix, maxHooks)
		if err != nil {
			return err
		}
		tree.entries += len(listing.Entries)
		if !listing.Complete || tree.entries > maxHooks {
			return fmt.Errorf("%s: %w", dir, hostfs.ErrTooLarge)
		}
		for _, entry := range listing.Entries {
			name := prefix + "/" + entry.Name()
			switch {
			case name == "/"+configDir && safefile.Within(dir, s.dir):
			case name == "/"+configDir:
				// This repository was copied from inside a sandbox, and a private copy would hide its configuration.
				err = fmt.Errorf("%s: %w", dir+name, hostfs.ErrNotRegular)
			case entry.IsDir():
				err = read(name)
			case withSamples || !gitrepo.IsSampleHook(name):
				tree.paths = append(tree.paths, dir+name)
				tree.files[name[1:]], err = s.host.Load(dir+name, int64(maxHookBytes-tree.size))
				tree.size += len(tree.files[name[1:]].Data)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	return tree, read("")
}

func (t *hookTree) hashes() map[string][]byte {
	hashes := map[string][]byte{}
	for name, content := range t.files {
		if content.Exists() && !gitrepo.IsSampleHook(name) {
			hashes[name] = []byte(content.Hash())
		}
	}
	return hashes
}

// MergeHooks merges a hooks directory with its copy, which it makes if there is none.
func (s *Store) MergeHooks(o Original) (Report, error) {
	m := &hooksMerge{Store: s, Original: o, copyPath: s.dir + "/" + Name(o.Path, true)}
	last, err := s.lastMerge(o)
	if err == nil {
		err = m.read()
	}
	isCurrent := err == nil && last.Repository == o.Repository && o.Quarantined == "" &&
		len(changedHooks(last.Host, m.original)) == 0 && len(changedHooks(last.Copy, m.copy)) == 0
	if isCurrent || err != nil && !errors.Is(err, errCopyIsUnusable) {
		return m.Report, err
	}
	if err := s.update(o, m.copyPath, &m.Report, m.merge); err != nil {
		return m.Report, err
	}
	// This brings Files up to date.
	if err := m.read(); !errors.Is(err, errCopyIsUnusable) {
		return m.Report, err
	}
	return m.Report, nil
}

type hooksMerge struct {
	*Store
	Original
	Report
	copyPath       string
	original, copy *hookTree
}

func (m *hooksMerge) read() (err error) {
	m.original, err = m.readHooks(m.Path, false)
	if err != nil {
		return aboutHost(err)
	}
	if err := m.checkAccess(m.copyPath); err != nil {
		return err
	}
	m.copy, err = m.readHooks(m.copyPath, false)
	m.Files = slices.Concat(m.original.paths, m.copy.paths)
	return aboutCopy(err)
}

func changedHooks(last map[string][]byte, tree *hookTree) []string {
	current := tree.hashes()
	names := slices.AppendSeq(slices.Collect(maps.Keys(last)), maps.Keys(current))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return bytes.Equal(last[name], current[name])
	})
}

func (m *hooksMerge) merge(last record) (record, error) {
	if last.Host == nil {
		return m.start()
	}
	if err := m.read(); err != nil {
		return record{}, err
	}
	changedByHost := changedHooks(last.Host, m.original)
	for _, name := range changedByHost {
		m.copy.files[name] = m.original.files[name]
		if err := m.host.Store(m.copyPath+"/"+name, m.copy.files[name]); err != nil {
			return record{}, aboutCopy(err)
		}
	}
	for _, name := range changedHooks(last.Copy, m.copy) {
		old, hook := m.original.files[name], m.copy.files[name]
		isReplaceable := !old.Exists() || gitrepo.IsLFSHook(name, old.Data)
		switch {
		case old.Equal(hook):
		case isReplaceable && !hook.IsSymlink() && (gitrepo.IsLFSHook(name, hook.Data) || !hook.Exists()):
			// A hook that others can write to would not stay harmless.
			hook.Mode &^= 0o022
			if err := m.host.Store(m.Path+"/"+name, hook); err != nil {
				return record{}, err
			}
			m.original.files[name], m.CopiedBack = hook, append(m.CopiedBack, name)
		case !hook.Exists():
			// Otherwise every later commit would skip the host's hook, in silence.
			if err := m.host.Store(m.copyPath+"/"+name, old); err != nil {
				return record{}, aboutCopy(err)
			}
			m.copy.files[name], m.Restored = old, append(m.Restored, name)
		default:
			m.KeptPrivate = append(m.KeptPrivate, name)
		}
	}
	return record{Host: m.original.hashes(), Copy: m.copy.hashes()}, nil
}

// start makes a new copy.
func (m *hooksMerge) start() (record, error) {
	original, err := m.readHooks(m.Path, true)
	if err != nil {
		return record{}, aboutHost(err)
	}
	source := original
	if m.Quarantined != "" {
		commands, err := m.readHooks(m.Quarantined, true)
		if hostfs.IsFailure(err) {
			return record{}, err
		}
		if err == nil {
			source = commands
		}
	}
	if err := m.clear(); err != nil {
		return record{}, err
	}
	for name, content := range source.files {
		if err := m.host.Store(m.copyPath+"/"+name, content); err != nil {
			return record{}, err
		}
	}
	return record{Host: original.hashes(), Copy: source.hashes()}, nil
}

// clear removes every hook from the copy.
func (m *hooksMerge) clear() error {
	dir, err := m.host.OpenDir(m.copyPath)
	if err != nil {
		return err
	}
	defer dir.Close()
	// A running job could add files for ever.
	const maxEntries = 100_000
	listing, err := dir.List(maxEntries)
	for _, entry := range listing.Entries {
		if entry.Name() != configDir {
			err = errors.Join(err, m.discard(m.copyPath+"/"+entry.Name()))
		}
	}
	return err
}
