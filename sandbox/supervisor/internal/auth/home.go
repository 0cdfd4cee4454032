package auth

import "path/filepath"

// HomeStore returns the directory that keeps the private home of the principal's commands that may write, or not.
func (p *Principal) HomeStore(writable bool) string {
	return filepath.Join(p.Policy.HomesInUse(writable), Hash(p.ID)[:24])
}
