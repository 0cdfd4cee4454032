package session

import (
	"fmt"
	"os"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
)

// A session has one overlay over its image. Its sandboxes come and go, and each shows that overlay: the one for
// commands that may write can change it, and the other only reads it. An agent's own sandbox has the host's root.

// addRoot completes a spec with all but the overlay itself, which no plan has until it is built.
func addRoot(spec *sandbox.Spec, p *policy.Policy, writable bool) error {
	if p.Image == nil {
		// The agent's policy keeps its commands' configuration.
		if name := p.Config.Filesystem.Image; name != "" && !p.IsAgents() {
			return fmt.Errorf("the image %s has not been opened", name)
		}
		return nil
	}
	spec.Root = sandbox.Root{Writable: p.CanChangeImage(writable), Hidden: p.BlockedFiles}
	spec.Home, spec.Root.HasHome = p.HomeMount()
	if spec.Root.HasHome && spec.HomeStore != "" {
		spec.HomeStore = ""
		if err := noteWorkspace(p, writable); err != nil {
			return err
		}
	}
	if spec.Root.Writable && spec.Memory > 0 {
		// The changes are kept in memory, like the files in /tmp.
		const noOverflow = 1 << 50
		spec.Memory += min(spec.TmpSize, noOverflow)
	}
	return nil
}

// noteWorkspace makes the directory of a workspace's private homes, by which a later policy.Load knows that commands
// could write to the workspace. labelHome does that for a CI job.
func noteWorkspace(p *policy.Policy, writable bool) error {
	if !writable || p.HasJobScope() {
		return nil
	}
	if err := os.MkdirAll(p.Homes(p.Workspace, true), 0o700); err != nil {
		return fmt.Errorf("noting the workspace: %w", err)
	}
	return nil
}

// addOverlay gives the spec the session's overlay. Without one, it gives it a new one that belongs to the sandbox.
func (sb *sessionSandbox) addOverlay(spec *sandbox.Spec) {
	image := sb.policy.Image
	if image == nil {
		return
	}
	spec.Root.Image = sb.sessionImage
	if spec.Root.Image == nil {
		sb.ownImage = sandbox.NewImage(image.Dir, spec.TmpSize)
		spec.Root.Image = sb.ownImage
	}
}

// closeOverlay discards an overlay that no session has taken over.
func (sb *sessionSandbox) closeOverlay() error {
	if sb.ownImage == nil {
		return nil
	}
	return sb.ownImage.Close()
}

// takeOverlay makes the overlay of the session's first sandbox outlive that sandbox. s.busy must be held.
func (s *Session) takeOverlay(sb *sessionSandbox) {
	if sb.ownImage != nil {
		s.image.Store(sb.ownImage)
		sb.ownImage = nil
	}
}

// closeOverlay discards the session's changes to its image. Its sandboxes must have been closed.
func (s *Session) closeOverlay() error {
	image := s.image.Load()
	if image == nil {
		return nil
	}
	return image.Close()
}

// WithRoot returns the principal with a view of what the commands of its session have made of the image, if anything.
func (m *Manager) WithRoot(p *auth.Principal, session string) *auth.Principal {
	if p.Policy.Image == nil {
		return p
	}
	s := m.find(p, session)
	if s == nil || s.image.Load() == nil {
		return p
	}
	own := *p
	own.Root = s.image.Load()
	return &own
}
