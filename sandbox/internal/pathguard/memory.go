package pathguard

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/sandbox/internal/store"
)

// maxRemembered bounds each list, and so what a session has to check besides its own scan.
const maxRemembered = 256

// finds are what earlier sessions covered in one mount. Without them a command could
// unmask a file for the next session: by crowding it out of the scan, or by naming it in git's index.
type finds struct {
	Sites  []string `json:"sites"`
	Masked []string `json:"masked"`
	// Names holds the path that a rule matched, for those of Masked that it only leads to or holds.
	Names map[string]string `json:"names,omitempty"`
}

type memory struct {
	store store.Store[finds]
	known map[string]finds
}

func newMemory(stateDir string) memory {
	return memory{store.Store[finds]{StateDir: stateDir, Name: "covered"}, map[string]finds{}}
}

func keyOf(root string) string {
	sum := sha256.Sum256([]byte(root))
	return hex.EncodeToString(sum[:16])
}

// recall returns the sites in a mount that are worth a look.
func (m memory) recall(root string) []string {
	// With no record, or a state folder so broken that nothing will run, the scan stands alone.
	_ = m.store.View(func(tx store.Tx[finds]) error {
		entry, err := tx.Get(keyOf(root))
		m.known[root] = entry.Record
		return err
	})
	return slices.Clone(m.known[root].Sites)
}

func (m memory) wasMasked(path string) bool {
	for _, known := range m.known {
		if slices.Contains(known.Masked, path) {
			return true
		}
	}
	return false
}

// keep adds to the record. An entry leaves it only when its file is gone: this session may have been told to unmask it.
func (m memory) keep(root string, found finds) {
	known := m.known[root]
	if !gains(known.Sites, found.Sites) && !gains(known.Masked, found.Masked) && maps.Equal(known.Names, namesOf(known.Masked, known, found)) {
		return
	}
	_ = m.store.Update(func(tx store.Tx[finds]) error { // as in recall
		entry, _ := tx.Get(keyOf(root))
		old := entry.Record
		masked := merge(slices.DeleteFunc(old.Masked, isGone), found.Masked)
		m.known[root] = finds{merge(slices.DeleteFunc(old.Sites, isGone), found.Sites), masked, namesOf(masked, old, found)}
		return tx.Put(keyOf(root), m.known[root])
	})
}

func namesOf(masked []string, older, newer finds) map[string]string {
	names := map[string]string{}
	for _, path := range masked {
		if name := cmp.Or(newer.Names[path], older.Names[path]); name != "" {
			names[path] = name
		}
	}
	return names
}

// gains reports whether something is new, and there is room for it once what is gone has left.
func gains(older, newer []string) bool {
	return slices.ContainsFunc(newer, func(path string) bool { return !slices.Contains(older, path) }) &&
		(len(older) < maxRemembered || slices.ContainsFunc(older, isGone))
}

// merge puts the older first, so that new entries cannot push them out.
func merge(older, newer []string) []string {
	all := slices.Clone(older)
	for _, path := range newer {
		if len(all) < maxRemembered && !slices.Contains(all, path) {
			all = append(all, path)
		}
	}
	return all
}

func isGone(path string) bool {
	_, err := safefile.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
