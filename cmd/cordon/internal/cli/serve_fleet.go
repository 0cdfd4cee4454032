package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/cordon/cordon/cmd/cordon/internal/fleet"
	"github.com/cordon/cordon/policy"
)

// joinFleet returns nil for a server that is in none.
func joinFleet(c *policy.Config, logger *slog.Logger) (*fleet.Fleet, error) {
	if c.Server.Fleet.Service == "" {
		return nil, nil
	}
	if err := makeWorkspaces(c); err != nil {
		return nil, err
	}
	return fleet.New(c.Server.Fleet, logger)
}

// makeWorkspaces creates those workspaces of server.tokens_file that lie directly in server.fleet.workspaces. Nobody
// else could do so on every pod's volume before a new token arrives, and a missing workspace fails the reload.
func makeWorkspaces(c *policy.Config) error {
	if c.Server.Fleet.Workspaces == "" {
		return nil
	}
	tokens, err := c.ReadTokensFile()
	if err != nil {
		return err
	}
	for _, token := range tokens {
		workspace := filepath.Clean(token.Workspace)
		if filepath.Dir(workspace) != filepath.Clean(c.Server.Fleet.Workspaces) {
			continue
		}
		err := os.Mkdir(workspace, 0o700)
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("server.fleet.workspaces: %w", err)
		}
	}
	return nil
}
