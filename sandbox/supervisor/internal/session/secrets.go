package session

import (
	"context"
	"fmt"

	"github.com/cordon/cordon/sandbox/supervisor/internal/secrets"
)

// LoadSecrets makes sure that the session has its secrets and its SSH agent, if its policy has any. It must come
// before a command's Acquire. A preview has no network, and so needs none.
func (s *Session) LoadSecrets(ctx context.Context) error {
	p := s.Principal.Policy
	if s.IsPreview {
		return nil
	}
	if err := s.loadSSHAgent(ctx); err != nil || len(p.Config.Secrets) == 0 {
		return err
	}
	if s.secrets.Load() == nil {
		set, err := s.manager.secrets.NewSet(ctx, p, "")
		if err != nil {
			return err
		}
		// Of two calls at once, both must end with the same placeholders.
		s.secrets.CompareAndSwap(nil, set)
	}
	s.Network.SetKeyring(s.secrets.Load().Keyring)
	return nil
}

// Secrets returns nil until LoadSecrets has found some.
func (s *Session) Secrets() *secrets.Set { return s.secrets.Load() }

// CheckSecrets returns the error of the first of the server's secrets that has no value, or of its SSH agent.
func (m *Manager) CheckSecrets(ctx context.Context) error {
	p := m.opts.Authenticator.Server()
	if _, err := findSSHAgent(ctx, p); err != nil {
		return err
	}
	for _, secret := range p.Config.Secrets {
		if _, err := m.secrets.Value(ctx, p, secret); err != nil {
			return err
		}
	}
	return nil
}

// writeSecretFiles gives the sandbox the files of a set, which may be nil, unless it has them.
func (sb *sessionSandbox) writeSecretFiles(set *secrets.Set) error {
	if set == nil || sb.hasSecretFiles {
		return nil
	}
	for name, text := range set.Etc {
		if err := sb.AppendEtc(name, text); err != nil {
			// A second try would append to a file that is half written. The next command gets a new sandbox.
			sb.Kill()
			return fmt.Errorf("the settings for the secrets could not be written: %w", err)
		}
	}
	sb.hasSecretFiles = true
	return nil
}
