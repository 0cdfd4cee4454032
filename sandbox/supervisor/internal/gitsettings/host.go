package gitsettings

import (
	"errors"
	"fmt"
	"os/user"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// maxHostFiles bounds how many configuration files are read.
const maxHostFiles = 256

// Host returns every setting of the host's system and global git configuration, credentials included, in the order in
// which git meets them. It follows every include, whether or not its condition holds, and reads each file once.
// The File of a setting has its symlinks resolved.
//
// A file that is missing, forbidden or not a regular one counts as empty. One that cannot be parsed is an error.
func Host(p *policy.Policy) ([]gitrepo.Setting, error) {
	return readHost(p, func(string) bool { return true })
}

// readHost is Host, but follows only the includeIf sections whose condition holds.
func readHost(p *policy.Policy, holds func(condition string) bool) ([]gitrepo.Setting, error) {
	var settings []gitrepo.Setting
	seen := map[string]bool{}
	var read func(name string) error
	read = func(name string) error {
		file, config, err := readConfig(p, name)
		if err != nil || len(config) == 0 {
			return err
		}
		// Relative includes start at the directory of the name, so one file can lead to others under a second name.
		dir, _ := p.Trust(parent(name))
		if seen[dir+"\x00"+file] {
			return nil
		}
		seen[dir+"\x00"+file] = true
		if len(seen) > maxHostFiles {
			return tooManyFiles(name)
		}
		for _, e := range config {
			settings = append(settings, gitrepo.Setting{Entry: e, File: file})
			if !isInclude(e) || e.Section == "includeif" && !holds(anchor(p, e.Subsection, file)) {
				continue
			}
			if err := read(expandPath(p, e.Value, parent(name))); err != nil {
				return err
			}
		}
		return nil
	}
	for _, name := range p.GitConfigFiles() {
		if err := read(name); err != nil {
			return nil, fmt.Errorf("reading the host's git configuration: %w", err)
		}
	}
	return settings, nil
}

func tooManyFiles(last string) error {
	return fmt.Errorf("%s: more than %d files are included", last, maxHostFiles)
}

// readConfig returns where name leads, and the settings there. An unusable file has none.
func readConfig(p *policy.Policy, name string) (file string, config gitrepo.Config, err error) {
	file, err = p.Trust(name)
	if err != nil {
		return "", nil, unlessUnusable(err)
	}
	config, err = gitrepo.ReadConfig(hostfs.FS{}, file)
	if errors.Is(err, gitrepo.ErrSyntax) || errors.Is(err, hostfs.ErrTooLarge) {
		return "", nil, err
	}
	return file, config, unlessUnusable(err)
}

func isInclude(e gitrepo.Entry) bool {
	return e.Key == "path" && (e.Section == "include" && e.Subsection == "" || e.Section == "includeif")
}

// parent returns the directory of an absolute path. It does not clean the path, since ".." may follow a symlink.
func parent(path string) string { return path[:strings.LastIndexByte(path, '/')+1] }

// expandPath returns the path that git takes a setting's value for. A relative one starts at dir, which ends in "/".
func expandPath(p *policy.Policy, value, dir string) string {
	value = strings.TrimPrefix(value, ":(optional)")
	first, rest, _ := strings.Cut(value, "/")
	switch {
	case first == "~":
		return p.Home + "/" + rest
	case strings.HasPrefix(first, "~"):
		// Git stops at the name of an unknown user. Here the value then names a file that is not there.
		if account, err := user.Lookup(first[1:]); err == nil {
			return account.HomeDir + "/" + rest
		}
	case filepath.IsAbs(value):
		return value
	}
	return dir + value
}

// unlessUnusable returns nil if err says that there is no usable file at a path, and err if the supervisor could not
// find out.
func unlessUnusable(err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	if !ok {
		// No system call failed, so cordon itself refused the file: the path goes through a symlink that a command
		// could have made, or the file is too large or not a regular one, as with GIT_CONFIG_GLOBAL=/dev/null.
		return nil
	}
	switch errno {
	case unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.EACCES, unix.EPERM, unix.ENXIO:
		return nil
	}
	return err
}
