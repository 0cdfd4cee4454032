// Package store keeps small records, one JSON file each, in a folder that
// several processes share.
package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/filelock"
)

// version is the format of the files that this release writes.
const version = 1

const suffix = ".json"

type envelope[T any] struct {
	Version int `json:"version"`
	Record  T   `json:"record"`
}

// A Store holds records of type T in the folder Name of the state folder.
type Store[T any] struct{ StateDir, Name string }

// An Entry is a record with its key, and the time when it was last written or touched.
type Entry[T any] struct {
	Key     string
	Record  T
	Touched time.Time
}

// A Tx is an open store.
type Tx[T any] struct {
	// root keeps a link from leading root out of a service's folder.
	root     *os.Root
	uid, gid int
}

// View calls use without a lock. Each record is still read whole.
func (s Store[T]) View(use func(Tx[T]) error) error {
	tx, err := s.open()
	if err != nil {
		return err
	}
	defer tx.root.Close()
	return use(tx)
}

// Update calls use while no other process or goroutine updates the store.
func (s Store[T]) Update(use func(Tx[T]) error) error {
	return s.View(func(tx Tx[T]) error {
		dir, err := tx.root.Open(".")
		if err != nil {
			return err
		}
		defer dir.Close()
		if err := filelock.Lock(context.Background(), dir, unix.LOCK_EX); err != nil {
			return err
		}
		if err := use(tx); err != nil {
			return err
		}
		// A revoked token or a used approval must not come back after a power cut.
		return dir.Sync()
	})
}

func (s Store[T]) open() (Tx[T], error) {
	tx := Tx[T]{uid: -1, gid: -1}
	if err := os.MkdirAll(s.StateDir, 0o700); err != nil {
		return tx, err
	}
	state, err := os.OpenRoot(s.StateDir)
	if err != nil {
		return tx, err
	}
	defer state.Close()
	info, err := state.Stat(".")
	if err != nil {
		return tx, err
	}
	// What root makes in a service's state must stay the service's.
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && os.Geteuid() == 0 {
		tx.uid, tx.gid = int(stat.Uid), int(stat.Gid)
	}
	if err = state.Mkdir(s.Name, 0o700); err == nil {
		err = state.Lchown(s.Name, tx.uid, tx.gid)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return tx, err
	}
	tx.root, err = state.OpenRoot(s.Name)
	return tx, err
}

// Get returns an error that is fs.ErrNotExist for a key with no record.
func (tx Tx[T]) Get(key string) (Entry[T], error) {
	f, err := tx.root.Open(key + suffix)
	if err != nil {
		return Entry[T]{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return Entry[T]{}, err
	}
	var e envelope[T]
	if err = json.NewDecoder(f).Decode(&e); err == nil && e.Version != version {
		err = fmt.Errorf("it has format version %d, and this cordon reads %d", e.Version, version)
	}
	if err != nil {
		return Entry[T]{}, fmt.Errorf("%s: %w", filepath.Join(tx.root.Name(), key+suffix), err)
	}
	return Entry[T]{key, e.Record, info.ModTime()}, nil
}

// All returns every record.
func (tx Tx[T]) All() ([]Entry[T], error) {
	files, err := fs.ReadDir(tx.root.FS(), ".")
	if err != nil {
		return nil, err
	}
	var entries []Entry[T]
	for _, file := range files {
		key, ok := strings.CutSuffix(file.Name(), suffix)
		if !ok {
			continue
		}
		entry, err := tx.Get(key)
		if err == nil {
			entries = append(entries, entry)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return entries, nil
}

// Put writes a record whole or not at all. It needs Update.
func (tx Tx[T]) Put(key string, record T) error {
	const draft = "draft"
	_ = tx.root.Remove(draft) // one that a crash left; if this fails, so does the next step
	f, err := tx.root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(f.Chown(tx.uid, tx.gid), json.NewEncoder(f).Encode(envelope[T]{version, record}), f.Sync(), f.Close()); err != nil {
		return errors.Join(err, tx.root.Remove(draft))
	}
	return tx.root.Rename(draft, key+suffix)
}

// Touch sets the record's Touched to now.
func (tx Tx[T]) Touch(key string) error {
	now := time.Now()
	return tx.root.Chtimes(key+suffix, now, now)
}

// Delete removes a record, if it is there.
func (tx Tx[T]) Delete(key string) error {
	if err := tx.root.Remove(key + suffix); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
