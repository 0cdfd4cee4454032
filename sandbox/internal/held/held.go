// Package held keeps the changes to tracked switches that wait for a person, and knows which contents need none.
//
// A switch is a file that can lift an agent's confinement, or that the host runs by itself. One that git tracks is
// writable, so that a checkout completes. Package pathguard then puts the old content back, unless the new one is
// trusted, and stores both here. Until a person approves, git is told to overlook the file, so that no
// commit records the old content as a change.
package held

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/store"
)

// MaxFile is the size of the largest file that can be held.
const MaxFile = 4 << 20

// A Change is what commands did to the switches of one working tree. The JSON names are a stored format.
type Change struct {
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	// User and Session are those of the command. DeniedBy is set once a person has said no.
	User     string `json:"user"`
	Session  string `json:"session,omitempty"`
	DeniedBy string `json:"denied_by,omitempty"`
	// Tree is the working tree, and GitDir holds its index. Both lay in writable mounts.
	Tree   string `json:"tree"`
	GitDir string `json:"git_dir"`
	// Repository is the hostfs.Instance of GitDir. A later repository at that path is left alone.
	Repository string `json:"repository,omitempty"`
	Files      []File `json:"files"`
}

// A File is one switch of a Change.
type File struct {
	// Name is relative to the working tree.
	Name string         `json:"name"`
	Old  hostfs.Content `json:"old"`
	New  hostfs.Content `json:"new"`
	// Bits are those that the file had in the index, and gets back when the change is settled.
	Bits gitrepo.Bits `json:"bits"`
}

// Path returns the absolute path of one of the change's files.
func (c Change) Path(f File) string { return c.Tree + "/" + f.Name }

// Errors for a change that cannot be answered.
var (
	ErrNotFound = errors.New("there is no such change")
	ErrConflict = errors.New("the file has changed since")
)

// A Store holds the changes and the trusted contents of a state directory. It is safe for concurrent use.
type Store struct {
	host    hostfs.FS
	changes store.Store[Change]
	trusted store.Store[[]string]
}

// NewStore returns the store in a state directory.
func NewStore(stateDir string, host hostfs.FS) Store {
	return Store{
		host, store.Store[Change]{StateDir: stateDir, Name: "held"},
		store.Store[[]string]{StateDir: stateDir, Name: "trusted"},
	}
}

// Dir returns the directory that changes whenever the result of List does.
func (s Store) Dir() string { return filepath.Join(s.changes.StateDir, s.changes.Name) }

// List returns the changes, oldest first, and an error for each record that cannot be decoded.
func (s Store) List() (changes []Change, corrupt []error, _ error) {
	// Most state directories never have a change, and listing must not create anything in them.
	if _, err := s.host.QuickLstat(s.Dir()); hostfs.IsAbsent(err) {
		return nil, nil, nil
	}
	err := s.changes.View(func(tx store.Tx[Change]) error {
		all, err := tx.All()
		for _, e := range all.Entries {
			changes = append(changes, e.Record)
		}
		for _, unreadable := range all.Unreadable {
			if errors.Is(unreadable, store.ErrCorrupt) {
				corrupt = append(corrupt, unreadable)
			} else {
				err = errors.Join(err, unreadable)
			}
		}
		return err
	})
	slices.SortFunc(changes, func(a, b Change) int { return a.Created.Compare(b.Created) })
	return changes, corrupt, err
}

// Add stores a change. Its old contents were the host's, and so become trusted.
func (s Store) Add(c Change) error {
	for _, f := range c.Files {
		if err := s.Trust(c.Path(f), f.Old); err != nil {
			return err
		}
	}
	return s.changes.Update(func(tx store.Tx[Change]) error { return tx.Put(c.ID, c) })
}

// Answer calls record, and then approves or denies a change. A denied change stays, and can still be approved.
func (s Store) Answer(
	ctx context.Context, id string, approve bool, by string, record func(Change) error,
) (Change, error) {
	return s.update(ctx, id, func(tx store.Tx[Change], c *Change) error {
		if !approve {
			c.DeniedBy = by
			if err := record(*c); err != nil {
				return err
			}
			return tx.Put(id, *c)
		}
		c.DeniedBy = ""
		return s.withIndex(*c, indexWait, func(index *gitrepo.LockedIndex) error {
			if err := s.checkUnchanged(*c); err != nil {
				return err
			}
			if err := record(*c); err != nil {
				return err
			}
			if err := s.release(tx, *c, index, s.apply); err != nil {
				return err
			}
			return rebase(tx, *c)
		})
	})
}

// rebase makes the other changes to the files of one that has been approved start from its new contents.
func rebase(tx store.Tx[Change], approved Change) error {
	// A record that cannot be read stays as it is, and approving it gives ErrConflict.
	all, err := tx.All()
	for _, e := range all.Entries {
		other, isChanged := e.Record, false
		for i, f := range other.Files {
			for _, done := range approved.Files {
				if other.Path(f) == approved.Path(done) && f.Old.Equal(done.Old) {
					other.Files[i].Old, isChanged = done.New, true
				}
			}
		}
		if isChanged {
			err = errors.Join(err, tx.Put(e.Key, other))
		}
	}
	return err
}

// Withdraw deletes a change, and lets git see its files again. keep must save each new content.
func (s Store) Withdraw(ctx context.Context, id string, keep func(string, hostfs.Content) error) (Change, error) {
	return s.update(ctx, id, func(tx store.Tx[Change], c *Change) error {
		return s.withIndex(*c, indexWait, func(index *gitrepo.LockedIndex) error {
			return s.release(tx, *c, index, keep)
		})
	})
}

func (s Store) update(
	ctx context.Context, id string, change func(store.Tx[Change], *Change) error,
) (c Change, _ error) {
	err := s.changes.UpdateContext(ctx, func(tx store.Tx[Change]) error {
		entry, err := tx.Get(id)
		if errors.Is(err, fs.ErrNotExist) {
			return ErrNotFound
		}
		if err != nil {
			return err
		}
		c = entry.Record
		return change(tx, &c)
	})
	return c, err
}

func (s Store) checkUnchanged(c Change) error {
	for _, f := range c.Files {
		current, err := s.host.Load(c.Path(f), MaxFile)
		if hostfs.IsFailure(err) {
			return err
		}
		if err != nil || !current.Equal(f.Old) && !current.Equal(f.New) {
			return fmt.Errorf("%s: %w", c.Path(f), ErrConflict)
		}
	}
	return nil
}

// apply trusts a content before it writes it, so that a session with a running job leaves it in place.
func (s Store) apply(path string, c hostfs.Content) error {
	if err := s.Trust(path, c); err != nil {
		return err
	}
	// The person was not shown the permissions.
	c.Mode &^= unix.S_IWGRP | unix.S_IWOTH
	return s.host.Store(path, c)
}

// release hands each new content to place, and deletes the change. After an error it can be repeated.
func (s Store) release(
	tx store.Tx[Change], c Change, index *gitrepo.LockedIndex, place func(string, hostfs.Content) error,
) error {
	for _, f := range c.Files {
		if err := place(c.Path(f), f.New); err != nil {
			return err
		}
		if err := s.reveal(c, f, index); err != nil {
			return err
		}
	}
	if err := index.Flush(); err != nil {
		return err
	}
	return tx.Delete(c.ID)
}
