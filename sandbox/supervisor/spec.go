package supervisor

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/sandbox"
)

// spec describes the sandbox of commands that may write or not.
func (s *Supervisor) spec(writable bool, granted []string) sandbox.Spec {
	p := s.policy
	// What a writing command left in its home must not steer one that may only read, nor the reverse.
	owner := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%t", p.User, p.Workspace, writable))
	spec := sandbox.Spec{
		Mounts: s.mounts(writable, granted),
		User:   p.User, Home: p.Home, HomeStore: filepath.Join(p.StateDir, "homes", hex.EncodeToString(owner[:12])),
		TmpSize: int64(p.Config.Limits.TmpSize),
		Etc:     map[string]string{"gitconfig": gitIdentity(p.Home)},
	}
	for _, link := range p.Links {
		spec.Links = append(spec.Links, sandbox.Link(link))
	}
	for _, path := range p.Hidden {
		if reserve(path, spec.Mounts) {
			spec.Hidden = append(spec.Hidden, path)
		}
	}
	return spec
}

func (s *Supervisor) mounts(writable bool, granted []string) []sandbox.Mount {
	var mounts []sandbox.Mount
	for _, m := range s.policy.MountsFor(writable, granted) {
		mounts = append(mounts, sandbox.Mount(m))
	}
	return mounts
}

// reserve creates one of cordon's own folders before a command can, since a later
// run would trust what it found there. It is false where neither could reach the path.
func reserve(path string, mounts []sandbox.Mount) bool {
	_, err := os.Lstat(path)
	exposed := slices.ContainsFunc(mounts, func(m sandbox.Mount) bool { return m.Writable && strings.HasPrefix(path, m.Path+"/") })
	if errors.Is(err, fs.ErrNotExist) && exposed {
		// If this fails, the sandbox refuses to start.
		_ = os.MkdirAll(path, 0o700)
	}
	return exposed || !errors.Is(err, fs.ErrPermission)
}
