package stage

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cordon/cordon/sandbox/internal/overlay"
)

// Fingerprint returns a digest that changes whenever a command changes the set, so that an approval can be bound to
// the changes that the approver saw.
func (s *Set) Fingerprint() (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var lines []string
	for i, l := range s.layers {
		d, err := s.dir.sub(filepath.Base(l.path))
		if err != nil {
			return "", err
		}
		err = d.walk(overlay.UpperDir, func(parent *dir, name string, file stamp) error {
			line, err := imprint(parent, name, file)
			lines = append(lines, fmt.Sprintln(i, line))
			return err
		})
		d.close()
		if err != nil {
			return "", err
		}
	}
	slices.Sort(lines)
	sum := sha256.Sum256(fmt.Append(nil, lines))
	return hex.EncodeToString(sum[:]), nil
}

// imprint returns the line that stands for one file in the fingerprint.
func imprint(parent *dir, name string, file stamp) (string, error) {
	var mark string
	if file.isDir() {
		// Mounting the overlay changes the ctime of directories, and their entries have lines of their own. What
		// counts is the opaque mark, which deletes the host's entries.
		file.Ctime, file.Size = 0, 0
		d, err := parent.sub(name)
		if err != nil {
			return "", err
		}
		defer d.close()
		mark, _, err = d.xattr(d.fd, opaqueXattr)
		if err != nil {
			return "", err
		}
	}
	above, err := fstat(parent.fd)
	line := fmt.Sprintf("%d %q %d %o %d %d %q", above.Ino, name, file.Ino, file.Mode, file.Size, file.Ctime, mark)
	return line, err
}

// Take makes the set live until Close, so that no other session can change it.
func (s *Set) Take() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ownWhole()
}
