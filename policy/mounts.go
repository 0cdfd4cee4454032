package policy

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// findMounts goes from the weakest claim on a path to the strongest, and a later one replaces an earlier.
func (r *resolver) findMounts() error {
	c := r.Config
	system, err := r.locateKey("filesystem.system", c.Filesystem.System)
	if err != nil {
		return err
	}
	for _, found := range system {
		r.add(found, Mount{})
	}

	whitelist, err := r.locateKey("security.whitelisted_directories", c.Security.WhitelistedDirectories)
	if err != nil {
		return err
	}
	workspace, err := r.findWorkspace(whitelist)
	if err != nil {
		return err
	}
	r.Workspace = workspace.path
	for _, found := range append(whitelist, workspace) {
		if err := r.grant(found, c.workspaceIsWritable(), true); err != nil {
			return err
		}
	}

	readOnly, err := r.locateKey("filesystem.read_only", c.Filesystem.ReadOnly)
	if err != nil {
		return err
	}
	for _, found := range readOnly {
		if err := r.grant(found, false, false); err != nil {
			return err
		}
	}
	if err := r.grantFlags("--rw", c.flags.Writable, true); err != nil {
		return err
	}
	if err := r.grantFlags("--ro", c.flags.ReadOnly, false); err != nil {
		return err
	}
	return r.findToolchains()
}

func (c *Config) workspaceIsWritable() bool { return c.Filesystem.Workspace == "writable" }

// locateKey returns the entries of a list that exist.
func (r *resolver) locateKey(key string, entries []string) ([]place, error) {
	c := r.Config
	var places []place
	for _, entry := range entries {
		before := len(places)
		path, isSet := c.expand(entry)
		if isSet && !filepath.IsAbs(path) && c.SetByOperator(key) {
			return nil, c.invalid(key, "%q is not an absolute path; start it with / or ~/", entry)
		}
		paths := []string{path}
		if !isSet || !filepath.IsAbs(path) {
			paths = nil
		} else if strings.Contains(entry, "*") {
			var err error
			if paths, err = filepath.Glob(path); err != nil {
				return nil, c.invalid(key, "%q: %v", entry, err)
			}
		}
		for _, path := range paths {
			found, err := locate(path)
			if err != nil {
				return nil, c.invalid(key, "%v", err)
			}
			if found.exists {
				places = append(places, found)
			}
		}
		if len(places) == before && c.SetByOperator(key) {
			r.Warnings = append(r.Warnings, c.invalid(key, "%s does not exist, and is not mounted", entry).Error())
		}
	}
	return places, nil
}

func locateRelative(path string) (place, error) {
	if !filepath.IsAbs(path) {
		// Not filepath.Abs: that goes by $PWD, which may hold links.
		dir, err := syscall.Getwd()
		if err != nil {
			return place{}, fmt.Errorf("%s: the current directory no longer exists", path)
		}
		path = dir + "/" + path
	}
	return locate(path)
}

func locateFlag(flag, path string) (place, error) {
	found, err := locateRelative(path)
	if err == nil && !found.exists {
		err = fmt.Errorf("%s does not exist, or this user cannot reach it", found.path)
	}
	if err != nil {
		return found, fmt.Errorf("%s: %w", flag, err)
	}
	return found, nil
}

func (r *resolver) findWorkspace(whitelist []place) (place, error) {
	c := r.Config
	if named := c.namedWorkspace(); named != "" {
		found, err := locateFlag("--workspace", named)
		if err == nil && !isDir(found.path) {
			err = fmt.Errorf("--workspace: %s is not a directory", found.path)
		}
		// A link in what was once a workspace may be a command's. The homes show which folders were.
		for _, link := range found.links {
			for dir := filepath.Dir(link.Path); err == nil && dir != "/"; dir = filepath.Dir(dir) {
				if isDir(r.Homes(dir, true)) {
					err = refuseLink(link, found)
				}
			}
		}
		return found, err
	}

	dir, err := syscall.Getwd()
	current := place{path: dir, exists: true}
	if len(c.Security.WhitelistedDirectories) == 0 {
		if err != nil {
			return current, fmt.Errorf("the current directory no longer exists; name a folder with --workspace")
		}
		return current, r.checkAdoptable(dir)
	}
	if slices.ContainsFunc(whitelist, func(listed place) bool { return within(dir, listed.path) }) {
		return current, nil
	}
	if i := slices.IndexFunc(whitelist, func(listed place) bool { return isDir(listed.path) }); i >= 0 {
		return whitelist[i], nil
	}
	return current, c.invalid("security.whitelisted_directories", "none of them exists; create one, or name a folder with --workspace")
}

func (r *resolver) grantFlags(flag string, paths []string, writable bool) error {
	for _, path := range paths {
		found, err := locateFlag(flag, path)
		if err != nil {
			return err
		}
		if err := r.grant(found, writable, false); err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
	}
	return nil
}

// grant mounts a path that the operator chose.
func (r *resolver) grant(found place, writable, isWorkplace bool) error {
	readsSysfs := within(found.path, "/sys") && !writable && !isWorkplace
	if isKernelDir(found.path) && !readsSysfs {
		return fmt.Errorf("%s cannot be mounted: it would give commands the host itself", found.path)
	}
	if withinAny(found.path, r.Hidden...) {
		return fmt.Errorf("%s cannot be mounted: it holds cordon's own configuration or state", found.path)
	}
	r.trusted = append(r.trusted, found)
	r.add(found, Mount{Writable: writable, AsOwner: writable || !isSystemDir(found.path)})
	return nil
}

// findToolchains comes last, and leaves alone whatever is granted in another way.
func (r *resolver) findToolchains() error {
	toolchains, err := r.locateKey("filesystem.toolchains", r.Config.Filesystem.Toolchains)
	for _, found := range toolchains {
		_, covered := r.mountOf(found.path)
		// A variable such as JAVA_HOME can point anywhere.
		tooMuch := within(r.Home, found.path) || isKernelDir(found.path) || found.path == "/tmp" || withinAny(found.path, r.Hidden...)
		switch {
		case tooMuch || r.checkLinks(found) != nil || r.Config.downloadsAfresh(found.path):
		case covered:
			r.Links = append(r.Links, found.links...)
		default:
			r.add(found, Mount{AsOwner: within(found.path, r.Home)})
		}
	}
	r.adaptToolchains()
	return err
}

func (r *resolver) add(found place, m Mount) {
	m.Path = found.path
	for _, link := range found.links {
		if !slices.Contains(r.Links, link) {
			r.Links = append(r.Links, link)
		}
	}
	r.Mounts = slices.DeleteFunc(r.Mounts, func(old Mount) bool { return old.Path == m.Path })
	if cover, ok := r.mountOf(m.Path); !ok || cover.Writable || cover.AsOwner || m.AsOwner {
		r.Mounts = append(r.Mounts, m)
	}
}
