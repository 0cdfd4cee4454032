package policy

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Guarded holds the patterns of paths that commands cannot read, or cannot change,
// and the exceptions. A relative pattern matches at any depth.
type Guarded struct{ Masked, Unmasked, Protected, Unprotected []string }

// literal returns the pattern that matches only path.
func literal(path string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(path)
}

func (r *resolver) findGuarded() error {
	c, g := r.Config, &r.Guarded
	for _, list := range []struct {
		key, flag      string
		entries, given []string
		into           *[]string
	}{
		{"masked", "", c.Filesystem.Masked, nil, &g.Masked},
		{"protected", "", c.Filesystem.Protected, nil, &g.Protected},
		{"unmasked", "--unmask", c.Filesystem.Unmasked, c.flags.Unmask, &g.Unmasked},
		{"unprotected", "--unprotect", c.Filesystem.Unprotected, c.flags.Unprotect, &g.Unprotected},
	} {
		for _, entry := range list.entries {
			pattern, err := r.pattern(entry)
			if err != nil {
				return c.invalid("filesystem."+list.key, "%q: %v", entry, err)
			}
			if pattern != "" {
				*list.into = append(*list.into, pattern)
			}
		}
		for _, path := range list.given {
			pattern, err := r.exception(path)
			if err != nil {
				return fmt.Errorf("%s: %w", list.flag, err)
			}
			*list.into = append(*list.into, pattern)
		}
	}
	return nil
}

// pattern returns "" for an entry whose variable is not set.
func (r *resolver) pattern(entry string) (string, error) {
	path, isSet := r.Config.expand(entry)
	if !isSet {
		return "", nil
	}
	path = filepath.Clean(path)
	for strings.HasPrefix(path, "**/") {
		path = path[len("**/"):]
	}
	path = strings.TrimSuffix(path, "/**")
	names := strings.Split(path, "/")
	if path == "." || path == "/" || slices.Contains(names, "..") || strings.Contains(path, "**") {
		return "", fmt.Errorf("give an absolute path, or a name such as *.pem or secrets/*.json, which matches at any depth")
	}
	for _, name := range names {
		if _, err := filepath.Match(name, ""); err != nil {
			return "", err
		}
	}
	if !filepath.IsAbs(path) {
		return path, nil
	}
	// Mounts go through no link, so the part before any wildcard must not.
	wild := slices.IndexFunc(names, func(name string) bool { return literal(name) != name })
	if wild < 0 {
		wild = len(names) - 1
	}
	dir, err := locate(strings.Join(names[:wild], "/"))
	if err != nil || r.checkLinks(dir) != nil {
		return path, nil
	}
	return filepath.Join(append([]string{literal(dir.path)}, names[wild:]...)...), nil
}

// exception resolves a flag's path, which need not exist. A relative one starts where a command would.
func (r *resolver) exception(path string) (string, error) {
	if path == "" {
		return "", fmt.Errorf("the path is empty")
	}
	if dir, err := syscall.Getwd(); err == nil && within(dir, r.Workspace) && !filepath.IsAbs(path) && path[0] != '~' {
		path = filepath.Join(dir, path)
	}
	path = r.Absolute(path)
	if found, err := locate(path); err == nil && r.checkLinks(found) == nil {
		return literal(found.path), nil
	}
	// A command may have made the link, so the exception is for its name, and not for where it leads.
	dir, err := locate(filepath.Dir(path))
	if err == nil {
		err = r.checkLinks(dir)
	}
	return literal(filepath.Join(dir.path, filepath.Base(path))), err
}

// GuardedIn returns the patterns that hold for commands in a workspace, which has no link in its path,
// and under a profile. An empty one means the configuration's.
func (c *Config) GuardedIn(workspace, profile string) (_ Guarded, err error) {
	if opts := c.flags; profile != "" && profile != c.Profile {
		opts.Profile = profile
		if c, err = build(opts, c.files); err != nil {
			return Guarded{}, err
		}
	}
	r := &resolver{Policy: &Policy{Config: c, Workspace: workspace}}
	err = errors.Join(r.findHome(), r.findGuarded())
	return r.Guarded, err
}

// IsChosen reports whether the operator named the mount, which the profile's system and toolchain folders are not.
func (p *Policy) IsChosen(mount string) bool { return slices.Contains(p.chosen, mount) }
