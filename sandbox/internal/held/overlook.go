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

// Overlooked has both bits, because in a sparse checkout git clears skip-worktree on a file that is present.
var Overlooked = gitrepo.Bits{SkipWorktree: true, AssumeUnchanged: true}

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
		if hostfs.IsFailure(err) {
			return err
		}
		isOld := err == nil && current.Equal(f.Old)
		// The conflict markers went with the new content, so "git add" would take the old one for a resolution.
		if err := s.refuse(c, f.Name, isOld && index.IsUnmerged(f.Name)); err != nil {
			return err
		}
		switch {
		case !isOld:
		case !index.Has(f.Name):
			// The file is untracked on this branch, and "git add -A" would commit it.
			if err := s.exclude(c, f.Name, current.Exists()); err != nil {
				return err
			}
		case !current.Exists() || !index.Holds(f.Name, current.Data):
			index.SetBits(f.Name, Overlooked)
		default:
			// Git has the old content again, so it has nothing to overlook. A reset may have left one of the two bits.
			bits := index.Bits(f.Name)
			bits.SkipWorktree = bits.SkipWorktree && f.Bits.SkipWorktree
			bits.AssumeUnchanged = bits.AssumeUnchanged && f.Bits.AssumeUnchanged
			index.SetBits(f.Name, bits)
		}
	}
	return nil
}

// reveal undoes Overlook for one file.
func (s Store) reveal(c Change, f File, index *gitrepo.LockedIndex) error {
	index.SetBits(f.Name, f.Bits)
	return errors.Join(s.exclude(c, f.Name, false), s.refuse(c, f.Name, false))
}

// Settle calls Overlook again, since git drops the bits with a file's entry. It deletes a change whose new
// contents have all been put in place by other means. If git has the index locked, it returns gitrepo.ErrLocked.
//
// unstaged says of each file whether the index has its old content.
func (s Store) Settle(ctx context.Context, change Change) (unstaged map[string]bool, _ error) {
	instance, err := s.host.Instance(change.GitDir)
	if err != nil || change.Repository != "" && instance != change.Repository {
		return nil, err
	}
	index, err := gitrepo.ReadIndex(s.host, change.GitDir)
	if err != nil {
		return nil, err
	}
	unstaged = map[string]bool{}
	for _, f := range change.Files {
		unstaged[f.Name] = index.Has(f.Name) == f.Old.Exists() && (!f.Old.Exists() || index.Holds(f.Name, f.Old.Data))
	}
	return unstaged, s.settle(ctx, change, index)
}

func (s Store) settle(ctx context.Context, change Change, index *gitrepo.Index) error {
	// After an error the change is kept, and Overlook meets the error too.
	isMissing := func(f File) bool {
		current, err := s.host.Load(change.Path(f), MaxFile)
		return err != nil || !current.Equal(f.New)
	}
	// A git that meets the lock fails, so a trial on an index that is never written shows whether it is needed.
	if slices.ContainsFunc(change.Files, isMissing) {
		trial := &gitrepo.LockedIndex{Index: index}
		if err := s.Overlook(change, trial); err != nil || !trial.IsChanged() {
			return err
		}
	}
	_, err := s.update(ctx, change.ID, func(tx store.Tx[Change], c *Change) error {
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
	pattern, ok := gitrepo.IgnorePattern("/" + name)
	if !ok {
		return nil
	}
	return s.setLine(c, "exclude", pattern, isWanted)
}

// refuse makes "git add" of a file fail, or lets it work again. It gives the file an encoding that does not exist,
// which needs no setting, and whose name git prints.
func (s Store) refuse(c Change, name string, isWanted bool) error {
	pattern, ok := gitrepo.IgnorePattern("/" + name)
	if !ok {
		return nil
	}
	line := gitrepo.AttributePattern(pattern) + " working-tree-encoding=waiting-for-cordon-approval-" + c.ID
	return s.setLine(c, "attributes", line, isWanted)
}

// setLine adds a line to a file in the repository's info directory, or takes it out.
func (s Store) setLine(c Change, infoFile, line string, isWanted bool) error {
	// The shared directory is found by position, since a command could make commondir name any other.
	common := c.GitDir
	if filepath.Base(filepath.Dir(common)) == "worktrees" {
		common = filepath.Dir(filepath.Dir(common))
	}
	path := common + "/info/" + infoFile
	file, err := s.host.Load(path, gitrepo.MaxConfig)
	if hostfs.IsFailure(err) {
		return err
	}
	// Only a command that means to commit the file would make these checks fail, and it could commit it anyway.
	if err != nil || file.IsSymlink() {
		return nil
	}
	text := string(file.Data)
	lines := "\n# Cordon put this file back, and waits for an answer to request " + c.ID + ".\n" + line + "\n"
	if strings.Contains(text, lines) == isWanted {
		return nil
	}
	text = strings.ReplaceAll(text, lines, "")
	if isWanted {
		text += lines
	}
	file = hostfs.Content{Mode: unix.S_IFREG | 0o644 | file.Mode, Data: []byte(text)}
	if text == "" {
		file = hostfs.Content{}
	}
	err = s.host.Store(path, file)
	if hostfs.IsFailure(err) {
		return err
	}
	return nil
}
