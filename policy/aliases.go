package policy

import (
	"path/filepath"
	"slices"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

// A directory is mounted at its real path, but a user may have reached it through symlinks. The code in this file gives
// commands that other path too. It only adds symlinks to the sandbox, and never chooses what is mounted.

// An alias is a path with symlinks in it, and the real directory that it leads to.
type alias struct {
	spelled, target string
	links           []Link
}

// findAliases notes the paths by which the user reached the current directory and the workspace. It must follow
// computeHash, so that an approval holds however the user got to the project.
func (r *resolver) findAliases() error {
	c := r.Config
	pwd := c.environ["PWD"]
	// A current directory that has been removed has no alias. If it matters, findWorkspace has reported the error.
	if cwd, err := hostpath.Cwd(); err == nil && filepath.IsAbs(pwd) {
		r.noteAlias(pwd, cwd)
	}
	named := c.namedWorkspace()
	if named != "" && !filepath.IsAbs(named) {
		named = filepath.Join(pwd, named)
	}
	if filepath.IsAbs(named) {
		r.noteAlias(named, r.Workspace)
	}
	return nil
}

// noteAlias records spelled if it is another path to the directory target.
func (r *resolver) noteAlias(spelled, target string) {
	spelled = filepath.Clean(spelled)
	if spelled == target {
		return
	}
	links, err := r.linksBetween(spelled, target)
	if err != nil {
		r.Warnings = append(r.Warnings, "commands will know "+spelled+" only as "+target+": "+err.Error())
	}
	if links != nil {
		r.addAlias(alias{spelled, target, links})
	}
}

// addAlias records an alias. Its symlinks are in every sandbox only if the directory is, so that a token with a
// workspace of its own learns nothing of where the server was started.
func (p *Policy) addAlias(a alias) {
	p.aliases = append(p.aliases, a)
	if !p.isMounted(a.target) {
		return
	}
	for _, link := range a.links {
		if !slices.Contains(p.Links, link) {
			p.Links = append(p.Links, link)
		}
	}
}

// linksBetween returns the symlinks by which spelled leads to target. It returns none if spelled leads elsewhere, or
// goes through a symlink that a command may have made or that a sandbox cannot have.
func (p *Policy) linksBetween(spelled, target string) ([]Link, error) {
	found, err := hostpath.Resolve(spelled)
	if hostpath.IsMissing(err) {
		return nil, nil
	}
	if err != nil || found.Path != target {
		return nil, err
	}
	for _, symlink := range found.Symlinks {
		if hostpath.IsKernelDir(symlink.Path) || hostpath.Within(symlink.Path, p.Hidden...) ||
			p.commandsControl(symlink.Path) {
			return nil, nil
		}
		inFormer, err := p.isInFormerWorkspace(symlink.Path)
		if inFormer || err != nil {
			return nil, err
		}
	}
	return linksOf(found), nil
}

// FollowLinks returns where the symlinks in Links lead a clean, absolute path. It does not look at the host, and takes
// what lies in a mount as written.
//
// Deprecated: FollowLinks is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) FollowLinks(path string) string {
	// The bound ends a path that goes round in a circle.
	for range p.Links {
		i := slices.IndexFunc(p.Links, func(link Link) bool { return hostpath.Within(path, link.Path) })
		if i < 0 || p.isMounted(path) {
			break
		}
		path = filepath.Join(p.Links[i].Target, path[len(p.Links[i].Path):])
	}
	return path
}

// AsReached returns the path by which the user reached a real directory, if they reached it or a directory above it
// through a symlink. Otherwise it returns dir.
//
// Deprecated: AsReached is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) AsReached(dir string) string {
	for _, a := range p.aliases {
		if hostpath.Within(dir, a.target) {
			return filepath.Join(a.spelled, dir[len(a.target):])
		}
	}
	return dir
}

// Route returns the name that a command is to have for a request's path, with the symlinks that the sandbox needs for
// it besides Links. located is where Locate found that path to lead, and is the name if the request's own cannot be.
//
// Deprecated: Route is exported for cordon's own use, and is not part of the stable API.
func (p *Policy) Route(requested, located string) (string, []Link) {
	spelled := p.Absolute(requested)
	if !filepath.IsAbs(requested) {
		spelled = p.AsReached(spelled)
	}
	if p.FollowLinks(spelled) == located {
		return spelled, nil
	}
	// After an error the command still runs in the right directory, under its real path.
	if links, _ := p.linksBetween(spelled, located); links != nil {
		return spelled, links
	}
	return located, nil
}
