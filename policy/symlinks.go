package policy

import (
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

// A command that can plant a symlink on a configured path could choose what a later run mounts, or which
// configuration it reads. The checks in this file refuse such paths.

// A Link is a symlink that a configured path goes through. The sandbox recreates it, so that the path works inside.
type Link struct{ Path, Target string }

func linksOf(found hostpath.Resolved) []Link {
	var links []Link
	for _, symlink := range found.Symlinks {
		links = append(links, Link(symlink))
	}
	return links
}

// checkSymlinks returns an error if found goes through a symlink that a command may have made.
//
// It also refuses a path that cannot be followed to its end because of a directory that commands control. A command
// could have taken away the directory's search permission to hide a symlink, and could give it back. Any other
// directory that this user cannot search is just as closed to commands, so the path is safe to take as written.
func (p *Policy) checkSymlinks(found hostpath.Resolved) error {
	for _, symlink := range found.Symlinks {
		if symlink.Path != p.Workspace && p.commandsControl(symlink.Path) {
			return refuseSymlink(symlink, found)
		}
	}
	if found.Unsearchable != "" && p.commandsControl(found.Unsearchable) {
		return fmt.Errorf("%s cannot be checked: %s: %w; commands can change that directory's mode, "+
			"so restore it with chmod u+rx", found.Path, found.Unsearchable, fs.ErrPermission)
	}
	return nil
}

// commandsControl reports whether a command may have changed path. The workspace counts even if this policy mounts
// it read-only, because an earlier run may have had another profile.
func (p *Policy) commandsControl(path string) bool {
	return (hostpath.Within(path, p.Workspace) || p.CanWrite(path)) && !hostpath.Within(path, p.Hidden...)
}

func refuseSymlink(symlink hostpath.Symlink, found hostpath.Resolved) error {
	return fmt.Errorf("%s is a symbolic link in a directory that commands can write to, so cordon does not follow it; "+
		"if %s is what you mean, name that", symlink.Path, found.Path)
}

// checkTrustedPaths applies checkSymlinks to every path that the policy relies on. It needs all the mounts.
func (r *resolver) checkTrustedPaths() error {
	for _, list := range [][]hostpath.Resolved{r.trusted, r.unreachable} {
		for _, found := range list {
			if err := r.checkSymlinks(found); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkFormerWorkspaces returns an error if found goes through a symlink in a directory that was a writable
// workspace in an earlier run.
func (r *resolver) checkFormerWorkspaces(found hostpath.Resolved) error {
	for _, symlink := range found.Symlinks {
		inFormer, err := r.isInFormerWorkspace(symlink.Path)
		if err != nil {
			return err
		}
		if inFormer {
			return refuseSymlink(symlink, found)
		}
	}
	return nil
}

// isInFormerWorkspace reports whether a directory above the symlink has a private home in the state directory, as each
// workspace has that was ever writable.
func (p *Policy) isInFormerWorkspace(symlink string) (bool, error) {
	for dir := filepath.Dir(symlink); dir != "/"; dir = filepath.Dir(dir) {
		wasWorkspace, err := hostpath.IsDir(p.Homes(dir, true))
		if err != nil {
			return false, fmt.Errorf("checking whether a command made the symbolic link %s: %w", symlink, err)
		}
		if wasWorkspace {
			return true, nil
		}
	}
	return false, nil
}

// Trust returns where a path that the operator gave leads, for cordon to read. It returns an error if a command
// could have pointed the path at something that commands cannot read themselves.
func (p *Policy) Trust(path string) (string, error) {
	found, err := hostpath.ResolveFromCwd(path)
	if err != nil {
		return "", err
	}
	if p.isMounted(found.Path) && !hostpath.Within(found.Path, p.Hidden...) {
		return found.Path, nil
	}
	return found.Path, p.checkSymlinks(found)
}
