package policy

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

// findBlockedFiles lists the files behind the names in commands.blocked. The sandbox hides them, so that a script
// or a build cannot start or copy them either. If a file cannot be looked up, loading fails.
func (r *resolver) findBlockedFiles() error {
	var files []string
	err := r.eachBlockedPath(func(dir, name string) error {
		found, err := r.blockedFilesIn(dir, name)
		if len(found) > 0 {
			files, r.hardLinks = append(files, found[0]), append(r.hardLinks, found[1:]...)
		}
		return err
	})
	slices.Sort(files)
	r.BlockedFiles = slices.Compact(files)
	return err
}

// eachBlockedPath calls look for each name in commands.blocked, with each absolute directory that may have the program.
func (r *resolver) eachBlockedPath(look func(dir, name string) error) error {
	dirs := filepath.SplitList(newEnviron(r.Env)["PATH"] + ":" + defaultPath)
	for _, entry := range r.Config.Commands.Blocked {
		name := filepath.Base(entry)
		// Hiding a file cannot block only one subcommand, and hiding the shell would stop every script.
		if strings.Contains(entry, " ") || slices.Contains([]string{"bash", "sh", "dash"}, name) {
			continue
		}
		for _, dir := range append(slices.Clip(dirs), filepath.Dir(entry)) {
			if !filepath.IsAbs(dir) {
				continue
			}
			if err := look(dir, name); err != nil {
				return fmt.Errorf("commands.blocked: looking for the files of %q: %w", entry, err)
			}
		}
	}
	return nil
}

// blockHardLinks adds the other names of the blocked files. It runs after computeHash: they are the same files, and
// hashing them would change the key of stored approvals.
func (r *resolver) blockHardLinks() error {
	r.BlockedFiles = append(r.BlockedFiles, r.hardLinks...)
	slices.Sort(r.BlockedFiles)
	r.BlockedFiles = slices.Compact(r.BlockedFiles)
	return nil
}

// blockedFilesIn returns the file to hide for the program name in dir, followed by its hard links.
func (r *resolver) blockedFilesIn(dir, name string) ([]string, error) {
	found, err := hostpath.Resolve(filepath.Join(dir, name))
	if hostpath.IsMissing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	// Nothing is hidden in a writable mount, where a command could make the file again. In a read-only mount, a
	// directory that this user cannot search stays closed to commands too, since they cannot change its mode.
	m, mounted := r.mountOf(found.Path)
	if !found.Exists || !mounted || m.Writable {
		return nil, nil
	}
	// A file with an unrelated name, such as busybox, is many other programs as well.
	if !strings.Contains(filepath.Base(found.Path), name) {
		return nil, nil
	}
	return hostpath.ProgramFiles(found.Path, name)
}
