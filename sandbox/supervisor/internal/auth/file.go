package auth

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
)

// This file has the tokens of server.tokens_file. Cordon never writes that file, so they have no time of last use.

// fileTokens holds them by the hash of their secret. It never changes.
type fileTokens map[string]Token

// readTokensFile returns the tokens of the configuration's file. It leaves their scopes unchecked, since that is slow.
func readTokensFile(c *policy.Config) (fileTokens, error) {
	entries, err := c.ReadTokensFile()
	if err != nil {
		return nil, failure.From(err, failure.Config)
	}
	tokens, names := fileTokens{}, map[string]bool{}
	for i, entry := range entries {
		hash := strings.ToLower(entry.SHA256)
		t, err := tokenOf(entry, c.Server.TokensFile)
		if other, isTaken := tokens[hash]; err == nil && isTaken {
			err = fmt.Errorf("it has the same sha256 as %s", other.Name)
		} else if err == nil && names[t.Name] {
			err = fmt.Errorf("the name %s is given twice", t.Name)
		}
		if err != nil {
			return nil, failure.New(failure.Config, "%s: token %d: %v", c.Server.TokensFile, i+1, err)
		}
		tokens[hash], names[t.Name] = t, true
	}
	return tokens, nil
}

func tokenOf(entry policy.TokenEntry, file string) (Token, error) {
	t := Token{
		Name: entry.Name, Permissions: []Permission{Vet, Read, Write}, Profile: entry.Profile, TTL: -1, File: file,
		AllowHosts: entry.AllowHosts, Secrets: entry.Secrets, SSHAgent: entry.SSHAgent, Limits: entry.Limits,
		Image: entry.Image,
	}
	// The text is not quoted, because it may be the secret itself.
	sum, err := hex.DecodeString(entry.SHA256)
	switch {
	case t.Name == "":
		return t, errors.New("it needs a name")
	case err != nil || len(sum) != len(Hash(""))/2:
		return t, errors.New("sha256 must be the 64 hexadecimal digits that `printf %s \"$TOKEN\" | sha256sum` prints")
	case strings.EqualFold(entry.SHA256, Hash("")):
		return t, errors.New("sha256 is the hash of an empty secret")
	case entry.Workspace != "" && !filepath.IsAbs(entry.Workspace):
		return t, fmt.Errorf("the workspace %q is not an absolute path", entry.Workspace)
	case entry.Workspace != "":
		t.Workspace = filepath.Clean(entry.Workspace)
	}
	if entry.Permissions != nil {
		t.Permissions = nil
		for _, p := range entry.Permissions {
			t.Permissions = append(t.Permissions, Permission(p))
		}
	}
	var permissionsErr, expiresErr error
	t.Permissions, permissionsErr = normalize(t.Permissions)
	t.Expires, expiresErr = parseExpiry(entry.Expires)
	return t, cmp.Or(checkName(t.Name), permissionsErr, expiresErr)
}

func parseExpiry(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		// The zero time would mean never.
		if parsed, err := time.Parse(layout, text); err == nil && !parsed.IsZero() {
			return parsed, nil
		}
	}
	return time.Time{}, fmt.Errorf("expires: %q is not a time such as 2030-01-31 or 2030-01-31T12:00:00Z", text)
}

// fromFile returns the tokens of server.tokens_file. It reads that file until that has succeeded once.
func (s *TokenStore) fromFile() (fileTokens, error) {
	if known := s.file.Load(); known != nil {
		return *known, nil
	}
	tokens, err := readTokensFile(s.config.Load())
	if err != nil {
		return nil, err
	}
	s.file.CompareAndSwap(nil, &tokens)
	return *s.file.Load(), nil
}
