package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cordon/cordon/sandbox/internal/filelock"
	"github.com/cordon/cordon/sandbox/internal/store"
)

// These are the refusals of [Store.Remove].
var (
	ErrNotFound = errors.New("the store has no such image")
	ErrInUse    = errors.New("a sandbox is using the image")
)

// shortID is the fewest digits of an ID that name an image.
const shortID = 12

// An Info describes one reference to an image, or an image that has none.
type Info struct {
	// Reference and Digest are empty for an image whose reference has moved on to another.
	Reference, Digest string
	ID                string
	Size              int64
	Pulled, LastUsed  time.Time
	InUse             bool
}

// A row is an Info with the names of its files. key is empty if it has no record.
type row struct {
	Info
	key, id string
}

// List returns the images, in the order of their references.
func (s Store) List(ctx context.Context) (infos []Info, _ error) {
	err := s.withRows(ctx, func(_ store.Tx[record], rows []row) error {
		for _, r := range rows {
			infos = append(infos, r.Info)
		}
		return nil
	})
	return infos, err
}

// Remove removes a reference, and its image unless another reference leads there. Given an ID, or the first twelve
// digits of one, it removes the image with all its references.
func (s Store) Remove(ctx context.Context, name string) (removed []Info, _ error) {
	digits := strings.TrimPrefix(name, "sha256:")
	// What is not a reference can still be an ID, and matches no record.
	ref, errParse := ParseReference(name)
	err := s.withRows(ctx, func(tx store.Tx[record], rows []row) (err error) {
		matches := func(r row) bool { return errParse == nil && r.key == keyOf(ref) }
		if !slices.ContainsFunc(rows, matches) {
			matches = func(r row) bool { return len(digits) >= shortID && strings.HasPrefix(r.id, digits) }
		}
		if !slices.ContainsFunc(rows, matches) {
			return ErrNotFound
		}
		var busy bool
		removed, busy, err = s.removeRows(tx, rows, matches)
		if err == nil && busy {
			return ErrInUse
		}
		return err
	})
	if err != nil {
		return removed, fmt.Errorf("%q: %w", name, err)
	}
	return removed, s.sweep()
}

// Prune removes the images that have no reference, the references that were last used before the given time or whose
// directory or archive is gone, and what killed pulls left. It leaves images that are in use.
func (s Store) Prune(ctx context.Context, usedBefore time.Time) (removed []Info, _ error) {
	err := s.withRows(ctx, func(tx store.Tx[record], rows []row) (err error) {
		removed, _, err = s.removeRows(tx, rows, func(r row) bool {
			return !r.InUse && (r.key == "" || r.LastUsed.Before(usedBefore) || isGone(r.Reference))
		})
		return err
	})
	if err != nil {
		return removed, err
	}
	return removed, s.sweep()
}

func isGone(reference string) bool {
	ref, err := ParseReference(reference)
	if err != nil || ref.Path == "" {
		return false
	}
	_, err = os.Stat(ref.Path)
	return errors.Is(err, fs.ErrNotExist)
}

// removeRows removes the rows that match, and moves the images that are left with no row into tmp/ for a sweep.
// busy says that it kept some rows, because their image would have had to go and is in use.
func (s Store) removeRows(
	tx store.Tx[record], rows []row, matches func(row) bool,
) (removed []Info, busy bool, _ error) {
	var chosen []row
	kept := map[string]bool{}
	for _, r := range rows {
		if matches(r) {
			chosen = append(chosen, r)
		} else {
			kept[r.id] = true
		}
	}
	for _, r := range chosen {
		var err error
		if !kept[r.id] {
			err = s.retire(r.id)
		}
		if errors.Is(err, filelock.ErrTimeout) {
			busy = true
			continue
		}
		if err == nil && r.key != "" {
			err = tx.Delete(r.key)
		}
		if err != nil {
			return removed, busy, err
		}
		removed = append(removed, r.Info)
	}
	return removed, busy, nil
}

// retire moves an image out of roots/, if it is there. Its error is filelock.ErrTimeout if the image is in use.
func (s Store) retire(id string) error {
	lock, err := tryLockDir(s.path("roots", id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer release(lock)
	err = os.Rename(s.path("roots", id), s.path("tmp", "removed-"+rand.Text()))
	if err != nil {
		return err
	}
	// After a power cut, the image must not be back in roots/ with some of its files gone.
	roots, err := os.Open(s.path("roots"))
	if err != nil {
		return err
	}
	defer roots.Close()
	return roots.Sync()
}

// withRows calls use under the lock of refs/, which also keeps one process's test for InUse from misleading another's.
func (s Store) withRows(ctx context.Context, use func(store.Tx[record], []row) error) error {
	err := s.prepare()
	if err != nil {
		return err
	}
	return s.refs().UpdateContext(ctx, func(tx store.Tx[record]) error {
		// A record that cannot be read, or whose image is gone, counts as none. The next pull replaces it.
		records, err := tx.All()
		if err != nil {
			return err
		}
		roots, err := os.ReadDir(s.path("roots"))
		if err != nil {
			return err
		}
		var rows []row
		for _, root := range roots {
			bare, err := s.describe(root)
			if err != nil {
				return err
			}
			rows = append(rows, withRecords(bare, records.Entries)...)
		}
		slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.Reference+a.id, b.Reference+b.id) })
		return use(tx, rows)
	})
}

// describe returns the row of an image, as if it had no reference.
func (s Store) describe(root fs.DirEntry) (row, error) {
	dir := s.path("roots", root.Name())
	info, err := root.Info()
	if err != nil {
		return row{}, err
	}
	lock, err := tryLockDir(dir)
	inUse := errors.Is(err, filelock.ErrTimeout)
	if err == nil {
		release(lock)
	} else if !inUse {
		return row{}, err
	}
	// An image that cannot be used is listed with no size, so that it can be removed.
	settings, _ := readSettings(dir)
	made := info.ModTime().UTC()
	return row{
		Info: Info{ID: "sha256:" + root.Name(), Size: settings.Size, Pulled: made, LastUsed: made, InUse: inUse},
		id:   root.Name(),
	}, nil
}

// withRecords returns a row for each reference to an image, or else the bare one.
func withRecords(bare row, records []store.Entry[record]) []row {
	var rows []row
	for _, entry := range records {
		if entry.Record.ID == bare.id {
			r := bare
			r.key, r.Reference, r.Digest = entry.Key, entry.Record.Reference, entry.Record.Digest
			r.Pulled, r.LastUsed = entry.Record.Pulled, entry.Touched.UTC()
			rows = append(rows, r)
		}
	}
	if rows == nil {
		return []row{bare}
	}
	return rows
}
