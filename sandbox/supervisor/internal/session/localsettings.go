package session

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
)

// This file lets an agent save its user's answers in a switch of the workspace, which the host's own agent must never
// get. If the host has the file, the agent gets a private copy. If it has none, the agent's file is quarantined like
// any new switch, and is then taken away.

const (
	maxLocalSettings = 2 << 20
	localCopyName    = "local-settings"
)

// localSettings is the state of AgentOptions.LocalSettings. The session's busy guards it.
type localSettings struct {
	// original is what the private copy began as, and last is what it was when it was last read. Both are absent
	// while there is no copy.
	original, last hostfs.Content
}

func (a *Agent) copyStore() string { return filepath.Join(a.dir.Path, "copies") }

// copyLocalSettings makes the private copy, if the file is about to become read-only. s.busy must be held.
func (a *Agent) copyLocalSettings(sb *sessionSandbox, found []pathguard.Restriction) error {
	path := a.opts.LocalSettings
	isProtected := func(r pathguard.Restriction) bool { return r.Path == path && r.Kind == pathguard.Protected }
	isMasked := func(r pathguard.Restriction) bool { return r.Path == path && r.Kind == pathguard.Masked }
	if a.local.original.Exists() || !slices.ContainsFunc(found, isProtected) || slices.ContainsFunc(found, isMasked) {
		return nil
	}
	// A file that cannot be read, or is a symlink, stays read-only.
	content, _ := hostfs.FS{}.Load(path, maxLocalSettings)
	if !content.Exists() || content.IsSymlink() {
		return nil
	}
	content.Mode = unix.S_IFREG | 0o600
	if err := (hostfs.FS{}).Store(filepath.Join(a.copyStore(), localCopyName), content); err != nil {
		return err
	}
	a.local, sb.agentCopies[path] = localSettings{content, content}, localCopyName
	return nil
}

// readLocalCopy passes on what the agent has changed in its private copy. s.busy must be held.
func (a *Agent) readLocalCopy() {
	if !a.local.original.Exists() {
		return
	}
	content, err := hostfs.FS{}.Load(filepath.Join(a.copyStore(), localCopyName), maxLocalSettings)
	if err == nil && !content.IsSymlink() && !content.Equal(a.local.last) {
		a.local.last = content
		a.opts.TakeSettings(string(a.local.original.Data), string(content.Data))
	}
}

// takeLocalSettings removes the agent's quarantined file if all of it could be passed on, and returns the other moves.
func (s *Session) takeLocalSettings(moves []pathguard.Move) []pathguard.Move {
	a := s.agent.Load()
	if a == nil || a.opts.LocalSettings == "" {
		return moves
	}
	return slices.DeleteFunc(moves, func(move pathguard.Move) bool {
		// The agent writes to such a name first, and nothing reads it.
		if move.Action == pathguard.Changed && strings.HasPrefix(move.From, a.opts.LocalSettings+".tmp.") {
			return true
		}
		if move.Action != pathguard.Quarantined || move.From != a.opts.LocalSettings || move.Err != nil {
			return false
		}
		content, err := hostfs.FS{}.Load(move.To, maxLocalSettings)
		if err != nil || content.IsSymlink() || !a.opts.TakeSettings("", string(content.Data)) {
			return false
		}
		return removeWithEmptyParent(move.To) == nil
	})
}

// removeWithEmptyParent also removes the directory, which the agent may have made for the file alone.
func removeWithEmptyParent(path string) error {
	var host hostfs.FS
	dir := filepath.Dir(path)
	above, err := host.OpenDir(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer above.Close()
	err = host.Store(path, hostfs.Content{})
	_ = unix.Unlinkat(above.FD(), filepath.Base(dir), unix.AT_REMOVEDIR) // It stays if it has other files.
	return err
}
