// Package stage keeps what commands wrote to overlays, until a person applies or discards it.
//
// A [Set] has a layer for each writable directory, which package sandbox mounts as an overlay. Call [Set.Changes]
// after every command. Besides counting, it records what the host has at each newly staged path, which is how
// [Set.Apply] later recognises a conflict. Nothing here walks the host's tree, except a directory that the set
// deletes.
//
// Commands control both the layers and the workspace. So every file is reached by descriptor, one name at a time,
// through no symlink and into no other mount.
//
// # Locks
//
// They are taken in this order: Set.mu, the flock on the set's directory, and the flock on each layer. A process
// that holds the second makes the set "live"; a mounted overlay holds the third. No call blocks on a flock. It
// tries the set's for lockTimeout and a layer's once, and then returns an error.
package stage

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	storeDir = "changes"
	idBytes  = 6
)

var (
	// ErrNotFound says that there is no such set, or no longer.
	ErrNotFound = errors.New("no such staged set")
	// ErrLive says that another process, or another Set in this one, holds the set.
	ErrLive = errors.New("the staged set is in use by a session: end that first, or act from within it")
	// ErrHalfApplied says that the set needs Resume or RollBack before anything else.
	ErrHalfApplied = errors.New("an apply of the staged set was interrupted: resume it or roll it back")
)

// A Store holds the staged sets of one state directory.
type Store struct{ StateDir string }

// An Origin says who made a set, and where.
type Origin struct {
	OwnerID, OwnerName, Session, Workspace string
	// Profile is the profile that its commands ran under, which helps to decide what is protected.
	Profile string
}

// Info describes a set.
type Info struct {
	ID string
	Origin
	// Commands are the first few commands that ran, shortened.
	Commands         []string
	Created, Expires time.Time
	// Dirs are the staged directories, in the order added.
	Dirs []string
	// Unused is set by Sweep on a set that it removed for holding no change, and not for having expired.
	// It is not stored.
	Unused bool
}

// A Summary is one row of a listing.
type Summary struct {
	Info
	// For a half-applied set, Counts are those of the interrupted apply.
	Counts
	Size              int64
	Live, HalfApplied bool
	// Err says why the other fields are incomplete: the workspace is gone, say, or the format is newer.
	Err error
}

func randomID() string {
	var id [idBytes]byte
	rand.Read(id[:]) // It never returns an error.
	return hex.EncodeToString(id[:])
}

func validID(id string) bool {
	return len(id) == 2*idBytes && strings.Trim(id, "0123456789abcdef") == ""
}

// path returns the directory of the sets, with its symlinks resolved, since the sandbox accepts none in the path of
// a layer.
func (st Store) path() (string, error) {
	state, err := filepath.Abs(st.StateDir)
	if err == nil {
		state, err = filepath.EvalSymlinks(state)
	}
	return filepath.Join(state, storeDir), err
}

// makeDir creates the directory of the sets, unless it exists.
func (st Store) makeDir() error {
	if err := os.MkdirAll(st.StateDir, 0o700); err != nil {
		return err
	}
	var state unix.Stat_t
	if err := unix.Stat(st.StateDir, &state); err != nil {
		return &fs.PathError{Op: "stat", Path: st.StateDir, Err: err}
	}
	path := filepath.Join(st.StateDir, storeDir)
	err := os.Mkdir(path, 0o700)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	// When root works in the state directory of a service, the service must still be able to use it afterwards.
	if err := os.Lchown(path, int(state.Uid), int(state.Gid)); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// Create makes an empty set, which is live until Close. It expires ttl after its last command.
func (st Store) Create(origin Origin, ttl time.Duration) (*Set, error) {
	id, now := randomID(), time.Now().UTC()
	if err := st.makeDir(); err != nil {
		return nil, err
	}
	path := filepath.Join(st.StateDir, storeDir, id)
	if err := os.Mkdir(path, 0o700); err != nil {
		return nil, err
	}
	s, err := st.openSetDir(id)
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	err = s.lock()
	if err == nil {
		err = s.saveManifest(manifest{
			ID: id, OwnerID: origin.OwnerID, OwnerName: origin.OwnerName, Session: origin.Session,
			Workspace: rawPath(origin.Workspace), Profile: origin.Profile,
			Created: now, Expires: now.Add(ttl), TTL: ttl,
		})
	}
	if err != nil {
		err = errors.Join(err, s.remove())
		s.Close()
		return nil, err
	}
	return s, nil
}

// Open reads a set, even a live one. The first call that changes the set makes it live until Close.
func (st Store) Open(id string) (*Set, error) {
	s, err := st.openSetDir(id)
	if err != nil {
		return nil, err
	}
	if err := s.reload(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// openSetDir opens the directory of a set, without reading its manifest.
func (st Store) openSetDir(id string) (*Set, error) {
	if !validID(id) {
		return nil, fmt.Errorf("%w: %q", ErrNotFound, id)
	}
	path, err := st.path()
	s := &Set{id: id, path: filepath.Join(path, id), access: &access{}}
	if err == nil {
		s.dir, err = s.access.openPath(s.path)
	}
	if err != nil {
		s.access.close()
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w: %s", ErrNotFound, id)
		}
		return nil, err
	}
	return s, nil
}

// List describes the sets, newest first. For each set, rules returns the Rules to count it by, or false to leave it
// out. Expired sets are left to Sweep, whose caller records their removal.
func (st Store) List(rules func(Info) (Rules, bool)) (list []Summary, err error) {
	var failures []error
	err = st.each(func(s *Set, unreadable error) {
		if errors.Is(unreadable, ErrNotFound) {
			return
		}
		// Without its manifest, rules cannot tell whose set this is, and would leave it out in silence.
		if isSystemError(unreadable) {
			failures = append(failures, unreadable)
			return
		}
		r, wanted := rules(s.Info())
		switch {
		case !wanted:
		case unreadable != nil:
			list = append(list, Summary{Info: s.Info(), Err: unreadable})
		default:
			list = append(list, s.summary(r))
		}
	})
	slices.SortFunc(list, func(a, b Summary) int { return b.Created.Compare(a.Created) })
	return list, errors.Join(append(failures, err)...)
}

// isSystemError reports whether a manifest is unreadable because a system call failed, and not because of its
// content or its permissions.
func isSystemError(err error) bool {
	_, isErrno := errors.AsType[unix.Errno](err)
	return isErrno && !errors.Is(err, unix.EACCES) && !gone(err)
}

// each calls use for every set, with the error from reading its manifest. It goes on past a set
// that cannot be opened, and returns those errors together.
func (st Store) each(use func(s *Set, unreadable error)) error {
	entries, err := os.ReadDir(filepath.Join(st.StateDir, storeDir))
	failures := []error{unlessGone(err)}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		s, err := st.openSetDir(entry.Name())
		// The set was removed meanwhile, the name is not an id, or another user owns the directory.
		if errors.Is(err, ErrNotFound) || errors.Is(err, unix.EACCES) {
			continue
		}
		if err != nil {
			failures = append(failures, err)
			continue
		}
		use(s, s.reload())
		s.Close()
	}
	return errors.Join(failures...)
}

func (s *Set) summary(rules Rules) Summary {
	size, errSize := s.Size()
	summary := Summary{Info: s.Info(), Size: size, Live: s.live()}
	j, err := s.readJournal()
	if j != nil {
		summary.HalfApplied, summary.Counts = true, j.Result.Applied
	} else if err == nil {
		var report Report
		report, err = s.Changes(rules)
		summary.Counts = report.Counts
	}
	summary.Err = errors.Join(errSize, err)
	return summary
}
