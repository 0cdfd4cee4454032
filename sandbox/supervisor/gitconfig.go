package supervisor

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/cordon/cordon/policy"
)

// gitIdentity returns a git configuration with the caller's name and email and
// nothing else, so that "git commit" works. The rest of theirs may hold tokens.
func gitIdentity(p *policy.Policy) string {
	identity := "[user]\n"
	for _, name := range []string{".config/git/config", ".gitconfig"} {
		path, err := p.Trust(filepath.Join(p.Home, name))
		if err != nil {
			continue
		}
		inUser := false
		for line := range strings.Lines(readSmall(path)) {
			line = strings.TrimSpace(line)
			key, _, hasValue := strings.Cut(strings.ToLower(line), "=")
			key = strings.TrimSpace(key)
			switch {
			case strings.HasPrefix(line, "["):
				inUser = strings.HasPrefix(key, "[user]")
			// The line is copied as it is, for git to parse; one that continues would take the next with it.
			case inUser && hasValue && (key == "name" || key == "email") && !strings.HasSuffix(line, `\`):
				identity += "\t" + line + "\n"
			}
		}
	}
	return identity
}

// readSmall returns "" for what cannot be read, and does not wait for a FIFO.
func readSmall(path string) string {
	const maxBytes = 256 << 10
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	data, _ := io.ReadAll(io.LimitReader(f, maxBytes))
	return strings.TrimPrefix(string(data), "\ufeff")
}
