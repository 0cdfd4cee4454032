package stage

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cordon/cordon/sandbox/internal/overlay"
)

// Fingerprint changes whenever a command changes the set, so that an approval can be bound to what it saw.
func (s *Set) Fingerprint() (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var lines []string
	for i, l := range s.layers {
		folder, err := s.folder.sub(filepath.Base(l.path))
		if err != nil {
			return "", err
		}
		err = folder.walk(overlay.UpperDir, func(parent *dir, name string, file stamp) error {
			line, err := imprint(parent, name, file)
			lines = append(lines, fmt.Sprintln(i, line))
			return err
		})
		if folder.close(); err != nil {
			return "", err
		}
	}
	slices.Sort(lines)
	sum := sha256.Sum256(fmt.Append(nil, lines))
	return hex.EncodeToString(sum[:]), nil
}

func imprint(parent *dir, name string, file stamp) (string, error) {
	var mark string
	if file.isDir() {
		// Mounting touches folders, and what is in one speaks for itself, but for the mark that deletes the host's entries.
		file.Ctime, file.Size = 0, 0
		folder, err := parent.sub(name)
		if err != nil {
			return "", err
		}
		defer folder.close()
		if mark, _, err = folder.xattr(folder.fd, opaqueXattr); err != nil {
			return "", err
		}
	}
	above, err := fstat(parent.fd)
	return fmt.Sprintf("%d %q %d %o %d %d %q", above.Ino, name, file.Ino, file.Mode, file.Size, file.Ctime, mark), err
}

// Take makes the set live until Close, so that no session can change it.
func (s *Set) Take() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ownWhole()
}
