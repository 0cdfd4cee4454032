// Package gitcopy keeps private copies of git's configuration files and hooks directories, which commands
// get in place of the host's.
//
// A copy and its original are merged after each change, against a record of how both were at the last merge.
// Whatever the host changes goes to the copy. Of what commands change, only what is harmless goes to the host.
// Commands can do anything to the copies, so those are read and written without following symlinks.
package gitcopy

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/store"
)

// ErrUnsuitable says that the host's file or directory cannot be copied, because of its size, type or permissions.
var ErrUnsuitable = errors.New("it cannot be copied")

// A Store holds the copies of one caller in one workspace. Several processes may share them, but
// a Store is not safe for concurrent use.
type Store struct {
	host    hostfs.FS
	dir     string
	records store.Store[record]
	// merged holds the records that are known to be stored, by the original's path.
	merged map[string]record
}

// A record says how an original and its copy were at their last merge. The JSON names are a stored format.
type record struct {
	// Repository tells the repository from an earlier one at the same path, whose copy must not be used.
	Repository string `json:"repository"`
	// Host and Copy hold the text of a configuration under the name "", or the hash of each hook under its path.
	Host map[string][]byte `json:"host"`
	Copy map[string][]byte `json:"copy"`
}

// An Original is a file or directory of the host.
type Original struct {
	Path string
	// Repository is any text that changes when the repository is deleted and made again.
	Repository string
	// Quarantined, if set, is where a command's version of the original was moved to. It replaces the copy.
	Quarantined string
}

// A Report says what a merge did.
type Report struct {
	// CopiedBack and KeptPrivate name the settings or hooks that commands have changed, as far as
	// the changes did and did not reach the host.
	CopiedBack, KeptPrivate []string
	// Broken is set if the copy was not valid configuration, and was started again. Commands find the old text there.
	Broken string
	// Files lists the files and directories, of both sides, whose change calls for another merge.
	Files []string
}

// New returns the store whose copies are in dir. No command may be able to write above dir.
func New(dir string, host hostfs.FS) *Store {
	return &Store{
		host: host, dir: dir, merged: map[string]record{},
		records: store.Store[record]{StateDir: filepath.Dir(dir), Name: filepath.Base(dir) + "-merges"},
	}
}

// Name returns the path of an original's copy, relative to the store's directory.
func Name(original string) string { return keyOf(original) + "/" + filepath.Base(original) }

func keyOf(original string) string {
	sum := sha256.Sum256([]byte(original))
	return hex.EncodeToString(sum[:8])
}

func (s *Store) copyOf(original string) string { return s.dir + "/" + Name(original) }

// lastMerge returns the record of an original as this process last saw it. It is empty if there is none.
func (s *Store) lastMerge(o Original) (last record, err error) {
	last, found := s.merged[o.Path]
	if found {
		return last, nil
	}
	err = s.records.View(func(tx store.Tx[record]) (err error) {
		last, err = read(tx, o)
		return err
	})
	if err == nil {
		s.merged[o.Path] = last
	}
	return last, err
}

// read returns an empty record if there is none that can be used. The copy is then made anew.
func read(tx store.Tx[record], o Original) (record, error) {
	entry, err := tx.Get(keyOf(o.Path))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.ErrCorrupt) {
		return record{}, nil
	}
	return entry.Record, err
}

// update calls merge with the stored record, while no other process merges, and stores the result.
func (s *Store) update(o Original, merge func(last record) (record, error)) error {
	delete(s.merged, o.Path)
	owner, err := safefile.SandboxOwner()
	if err == nil {
		err = safefile.MakeStore(s.dir, owner)
	}
	if err != nil {
		return err
	}
	return s.records.Update(func(tx store.Tx[record]) error {
		last, err := read(tx, o)
		if err != nil {
			return err
		}
		if last.Repository != o.Repository || o.Quarantined != "" {
			last = record{}
		}
		next, err := merge(last)
		// A command has put something in the way, or has taken permissions from its copy.
		if last.Host != nil && errors.Is(err, errCopyIsUnusable) {
			next, err = merge(record{})
		}
		if err != nil {
			return err
		}
		next.Repository = o.Repository
		if err := tx.Put(keyOf(o.Path), next); err != nil {
			return err
		}
		s.merged[o.Path] = next
		return nil
	})
}

var errCopyIsUnusable = errors.New("the private copy is unusable")

// aboutCopy marks an error that is an answer about the copy, and not a failure to look.
func aboutCopy(err error) error {
	if err != nil && (!hostfs.IsFailure(err) || errors.Is(err, fs.ErrExist) || isInTheWay(err)) {
		return fmt.Errorf("%w: %w", errCopyIsUnusable, err)
	}
	return err
}

// aboutHost does the same for an error about the original.
func aboutHost(err error) error {
	if err != nil && !hostfs.IsFailure(err) {
		return fmt.Errorf("%w: %w", ErrUnsuitable, err)
	}
	return err
}

// checkAccess returns an error if a command has taken its own permissions from a copy. Root would not notice.
func (s *Store) checkAccess(original string) error {
	for path := s.copyOf(original); len(path) >= len(s.dir); path = filepath.Dir(path) {
		stat, err := s.host.Lstat(path)
		if err != nil {
			return aboutCopy(err)
		}
		needed := uint32(unix.S_IRUSR | unix.S_IWUSR)
		if hostfs.IsKind(stat, unix.S_IFDIR) {
			needed = unix.S_IRWXU
		}
		if stat.Mode&needed != needed {
			return fmt.Errorf("%w: %s has the mode %o", errCopyIsUnusable, path, stat.Mode)
		}
	}
	return nil
}

// discardCopy removes an original's copy, whatever a command has made of it.
func (s *Store) discardCopy(original string) error {
	trash := s.dir + "/" + rand.Text()
	err := os.Rename(filepath.Dir(s.copyOf(original)), trash)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		_ = os.RemoveAll(trash) // What a command has closed with chmod stays behind, out of the way.
	}
	return err
}
