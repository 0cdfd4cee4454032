package policy

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/cordon/cordon/policy/internal/configfile"
)

// tokensFileVersion is the newest format of server.tokens_file that this release reads.
const tokensFileVersion = 1

// A TokenEntry is one token of server.tokens_file, as it is written.
//
// Deprecated: TokenEntry is exported for cordon's own use, and is not part of the stable API.
type TokenEntry struct {
	Name        string   `json:"name"`
	SHA256      string   `json:"sha256"`
	Permissions []string `json:"permissions" oneof:"vet read write system" merge:"nonempty"`
	// Expires is a time in RFC 3339, or a date. Without it the token does not expire.
	Expires    string   `json:"expires" merge:"nonempty"`
	Workspace  string   `json:"workspace" merge:"nonempty"`
	Profile    string   `json:"profile" oneof:"workspace readonly strict ci"`
	Image      string   `json:"image" merge:"nonempty"`
	AllowHosts []string `json:"allow_hosts"`
	Secrets    []string `json:"secrets"`
	SSHAgent   []string `json:"ssh_agent"`
	Limits     Share    `json:"limits"`
}

// expandTokensFile makes Server.TokensFile an absolute path.
func (c *Config) expandTokensFile() error {
	if c.Server.TokensFile == "" {
		return nil
	}
	path, isSet := c.expand(c.Server.TokensFile)
	if !isSet || !filepath.IsAbs(path) {
		return c.invalid("server.tokens_file", "%q is not an absolute path", c.Server.TokensFile)
	}
	c.Server.TokensFile = filepath.Clean(path)
	return nil
}

// ReadTokensFile returns the entries of server.tokens_file, or none if that key is not set. It checks only syntax.
//
// Deprecated: ReadTokensFile is exported for cordon's own use, and is not part of the stable API.
func (c *Config) ReadTokensFile() ([]TokenEntry, error) {
	path := c.Server.TokensFile
	if path == "" {
		return nil, nil
	}
	data, err := configfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("server.tokens_file: %w", err)
	}
	return parseTokensFile(path, data)
}

func parseTokensFile(name string, data []byte) ([]TokenEntry, error) {
	root, err := configfile.Parse(name, data)
	if err != nil {
		return nil, err
	}
	var content struct {
		Version int64        `json:"version"`
		Tokens  []TokenEntry `json:"tokens"`
	}
	m := &merger{root: fieldOf(&content), file: file{name: name}}
	m.section(m.root, root, false)
	switch {
	case m.nodes > maxNodes:
		return nil, fmt.Errorf("%s: its aliases expand to more than %d values", name, maxNodes)
	case content.Version > tokensFileVersion:
		return nil, fmt.Errorf("%s has format version %d, and this cordon reads up to %d: upgrade cordon",
			name, content.Version, tokensFileVersion)
	case len(m.problems) > 0:
		return nil, errors.Join(m.problems...)
	case content.Version == 0:
		// So a file that is empty, because it is still being written, does not revoke every token.
		return nil, fmt.Errorf("%s needs the line \"version: %d\"", name, tokensFileVersion)
	}
	return content.Tokens, nil
}
