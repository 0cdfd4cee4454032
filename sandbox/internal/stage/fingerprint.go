package stage

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cordon/cordon/sandbox/internal/graft"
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
		err = folder.walk(graft.UpperDir, func(parent *dir, name string, file stamp) error {
			// Mounting touches folders, and what is in one speaks for itself.
			if file.isDir() {
				file.Ctime, file.Size = 0, 0
			}
			above, err := fstat(parent.fd)
			lines = append(lines, fmt.Sprintf("%d %d %q %d %o %d %d\n", i, above.Ino, name, file.Ino, file.Mode, file.Size, file.Ctime))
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

// Take makes the set live until Close, so that no session can change it.
func (s *Set) Take() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ownWhole()
}
