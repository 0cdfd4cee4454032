package held

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/store"
)

// This file makes git overlook a file whose old content has been put back.

// indexWait is how long a person's answer waits for git's lock on the index.
const indexWait = 2 * time.Second

// overlooked has both bits, because in a sparse checkout git clears skip-worktree on a file that is present.
var overlooked = gitrepo.Bits{SkipWorktree: true, AssumeUnchanged: true}

// OwnBits returns the bits that a file has in the index, unless they are the ones that Overlook sets.
func OwnBits(index *gitrepo.Index, name string) gitrepo.Bits {
	if bits := index.Bits(name); bits != overlooked {
		return bits
	}
	return gitrepo.Bits{}
}

// withIndex calls use with the index locked. If the repository has been deleted, the index is an empty one.
func (s Store) withIndex(c Change, wait time.Duration, use func(*gitrepo.LockedIndex) error) error {
	index, err := gitrepo.LockIndex(s.host, c.GitDir, wait)
	if hostfs.IsAbsent(err) {
		return use(&gitrepo.LockedIndex{Index: &gitrepo.Index{}})
	}
	if err != nil {
		return err
	}
	return errors.Join(use(index), index.Close())
}

// Overlook keeps git from seeing a change in those of the files that have their old content.
func (s Store) Overlook(c Change, index *gitrepo.LockedIndex) error {
	for _, f := range c.Files {
		current, err := s.host.Load(c.Path(f), MaxFile)
		switch {
		case hostfs.IsFailure(err):
			return err
		case err != nil || !current.Equal(f.Old):
		case !index.Has(f.Name):
			// The file is untracked on this branch, and "git add -A" would commit it.
			if err := s.exclude(c, f.Name, current.Exists()); err != nil {
				return err
			}
		case !current.Exists() || !index.Holds(f.Name, current.Data):
			index.SetBits(f.Name, overlooked)
		case index.Bits(f.Name) == overlooked:
			// Git has the old content again, as after a reset, so it has nothing to overlook.
			index.SetBits(f.Name, gitrepo.Bits{})
		}
	}
	return nil
}

// reveal undoes Overlook for one file.
func (s Store) reveal(c Change, f File, index *gitrepo.LockedIndex) error {
	index.SetBits(f.Name, f.Bits)
	return s.exclude(c, f.Name, false)
}

// Settle calls Overlook again, since git drops the bits with a file's entry. It deletes a change whose new
// contents have all been put in place by other means. If git has the index locked, it returns gitrepo.ErrLocked.
func (s Store) Settle(ctx context.Context, change Change) error {
	// After an error the change is kept, and Overlook meets the error too.
	isMissing := func(f File) bool {
		current, err := s.host.Load(change.Path(f), MaxFile)
		return err != nil || !current.Equal(f.New)
	}
	// A git that meets the lock fails, so a trial on an index that is never written shows whether it is needed.
	index, err := gitrepo.ReadIndex(s.host, change.GitDir)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(change.Files, isMissing) {
		trial := &gitrepo.LockedIndex{Index: index}
		if err := s.Overlook(change, trial); err != nil || !trial.IsChanged() {
			return err
		}
	}
	_, err = s.update(ctx, change.ID, func(tx store.Tx[Change], c *Change) error {
		return s.withIndex(*c, 0, func(index *gitrepo.LockedIndex) error {
			if slices.ContainsFunc(c.Files, isMissing) {
				return s.Overlook(*c, index)
			}
			return s.release(tx, *c, index, func(string, hostfs.Content) error { return nil })
		})
	})
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// exclude adds a file to the repository's info/exclude, or takes it out.
func (s Store) exclude(c Change, name string, isWanted bool) error {
	// The shared directory is found by position, since a command could make commondir name any other.
	common := c.GitDir
	if filepath.Base(filepath.Dir(common)) == "worktrees" {
		common = filepath.Dir(filepath.Dir(common))
	}
	path := common + "/info/exclude"
	file, err := s.host.Load(path, gitrepo.MaxConfig)
	pattern, ok := gitrepo.IgnorePattern("/" + name)
	if hostfs.IsFailure(err) {
		return err
	}
	// Only a command that means to commit the file would make these checks fail, and it could commit it anyway.
	if err != nil || file.IsSymlink() || !ok {
		return nil
	}
	text := string(file.Data)
	lines := "\n# Cordon put this file back, and waits for an answer to request " + c.ID + ".\n" + pattern + "\n"
	if strings.Contains(text, lines) == isWanted {
		return nil
	}
	text = strings.ReplaceAll(text, lines, "")
	if isWanted {
		text += lines
	}
	err = s.host.Store(path, hostfs.Content{Mode: unix.S_IFREG | 0o644 | file.Mode, Data: []byte(text)})
	if hostfs.IsFailure(err) {
		return err
	}
	return nil
}
