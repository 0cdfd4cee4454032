// Package stage keeps what commands wrote to overlays, until a person applies or discards it.
//
// A [Set] has a layer for each writable directory, which package sandbox mounts.
// Call [Set.Changes] after every command: besides counting, it notes what the host
// has at each newly staged path, which is how [Set.Apply] later knows a conflict.
// Nothing here walks the host's tree, except a folder that the stage deletes.
//
// Layers and workspaces are both hostile. Every file is reached by descriptor, one
// name at a time, through no link and into no other mount.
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
	storeFolder = "changes"
	idBytes     = 6
)

var (
	// ErrNotFound says that there is no such set, or no longer.
	ErrNotFound = errors.New("no such staged set")
	// ErrLive says that another process, or another Set in this one, holds the set.
	ErrLive = errors.New("the staged set is in use by a session: end that first, or act from within it")
	// ErrHalfApplied says that the set needs Resume or RollBack before anything else.
	ErrHalfApplied = errors.New("an apply of the staged set was interrupted: resume it or roll it back")
)

// A Store is the staged sets of one state folder.
type Store struct{ StateDir string }

// An Origin says whose a set is.
type Origin struct {
	OwnerID, OwnerName, Session, Workspace string
	// Profile is the one that its commands ran under, which has a say in what is protected.
	Profile string
}

// Info describes a set.
type Info struct {
	ID string
	Origin
	// Commands are the first that ran, shortened.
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
	// Counts, of a half-applied set, are those of the apply.
	Counts
	Size              int64
	Live, HalfApplied bool
	// Err says why the rest is incomplete: the workspace is gone, say, or the format is newer.
	Err error
}

func randomID() string {
	var id [idBytes]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

func validID(id string) bool {
	return len(id) == 2*idBytes && strings.Trim(id, "0123456789abcdef") == ""
}

// path has no link in it, as the sandbox demands of a layer.
func (st Store) path() (string, error) {
	state, err := filepath.Abs(st.StateDir)
	if err == nil {
		state, err = filepath.EvalSymlinks(state)
	}
	return filepath.Join(state, storeFolder), err
}

func (st Store) make() error {
	if err := os.MkdirAll(st.StateDir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(st.StateDir, storeFolder)
	err := os.Mkdir(path, 0o700)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	// What root makes in a service's state must stay the service's.
	var state unix.Stat_t
	if err == nil && os.Geteuid() == 0 && unix.Stat(st.StateDir, &state) == nil {
		return os.Lchown(path, int(state.Uid), int(state.Gid))
	}
	return err
}

// Create makes an empty set, which is live until Close. It expires ttl after its last command.
func (st Store) Create(origin Origin, ttl time.Duration) (*Set, error) {
	id, now := randomID(), time.Now().UTC()
	if err := st.make(); err != nil {
		return nil, err
	}
	if err := os.Mkdir(filepath.Join(st.StateDir, storeFolder, id), 0o700); err != nil {
		return nil, err
	}
	s, err := st.openFolder(id)
	if err != nil {
		return nil, err
	}
	if err = s.lock(); err == nil {
		err = s.saveManifest(manifest{
			ID: id, OwnerID: origin.OwnerID, OwnerName: origin.OwnerName, Session: origin.Session,
			Workspace: rawPath(origin.Workspace), Profile: origin.Profile, Created: now, Expires: now.Add(ttl), TTL: ttl,
		})
	}
	if err != nil {
		err = errors.Join(err, s.remove())
		s.Close()
		return nil, err
	}
	return s, nil
}

// Open reads a set, even a live one. The first call that changes it makes it live until Close.
func (st Store) Open(id string) (*Set, error) {
	s, err := st.openFolder(id)
	if err != nil {
		return nil, err
	}
	if err := s.reload(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (st Store) openFolder(id string) (*Set, error) {
	if !validID(id) {
		return nil, fmt.Errorf("%w: %q", ErrNotFound, id)
	}
	path, err := st.path()
	s := &Set{id: id, path: filepath.Join(path, id), access: &access{}}
	if err == nil {
		s.folder, err = s.access.openPath(s.path)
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

// List describes the sets, newest first. For each one, rules returns what to count it by, or false
// to leave it out. Expired sets are left to Sweep, whose caller records their removal.
func (st Store) List(rules func(Info) (Rules, bool)) (list []Summary, err error) {
	err = st.each(func(s *Set, unreadable error) {
		if errors.Is(unreadable, ErrNotFound) {
			return
		}
		if r, wanted := rules(s.Info()); wanted && unreadable != nil {
			list = append(list, Summary{Info: s.Info(), Err: unreadable})
		} else if wanted {
			list = append(list, s.summary(r))
		}
	})
	slices.SortFunc(list, func(a, b Summary) int { return b.Created.Compare(a.Created) })
	return list, err
}

// each calls use for every set, with the error from reading its manifest. It goes on past a set
// that cannot be opened, and returns those errors together.
func (st Store) each(use func(s *Set, unreadable error)) error {
	entries, err := os.ReadDir(filepath.Join(st.StateDir, storeFolder))
	failures := []error{unlessGone(err)}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		s, err := st.openFolder(entry.Name())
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
