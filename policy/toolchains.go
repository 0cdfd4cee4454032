package policy

import (
	"maps"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/cordon/cordon/policy/internal/hostpath"
)

// findToolchains mounts filesystem.toolchains, and adapts the environment to them. It runs after every other mount
// is known, and leaves alone a path that is already mounted.
func (r *resolver) findToolchains() error {
	found, _, err := r.resolveKey("filesystem.toolchains", r.Config.Filesystem.Toolchains)
	if err != nil {
		return err
	}
	if err := r.findPackageSettings(); err != nil {
		return err
	}
	toolchains := hostpath.Toolchains{
		Home: r.Home, HostEnv: r.Config.environ, MayExtendPath: r.Config.Commands.Unlisted == Allow,
		HasNetwork: len(r.Config.network.allow) > 0, Reaches: r.Config.reaches,
		IsMounted: r.isMounted, IsReadOnly: r.isReadOnly,
		GoProxy: r.Config.packages.GoEnv["GOPROXY"], MavenHosts: r.Config.packages.MavenHosts,
	}
	for _, dir := range found {
		// A variable such as JAVA_HOME can point anywhere.
		tooBroad := hostpath.Within(r.Home, dir.Path) || hostpath.IsKernelDir(dir.Path) || dir.Path == "/tmp" ||
			hostpath.Within(dir.Path, r.Hidden...)
		switch {
		case tooBroad || toolchains.BlocksDownloads(dir.Path):
		case r.checkSymlinks(dir) != nil:
			// A command may have chosen where the path leads. Leaving it out only takes access away.
		case r.isMounted(dir.Path):
			r.Links = append(r.Links, linksOf(dir)...)
		default:
			r.add(dir, Mount{AsOwner: hostpath.Within(dir.Path, r.Home)})
		}
	}
	r.adaptEnvironment(toolchains)
	return nil
}

// adaptEnvironment adds to environment.set the variables that the read-only toolchains need.
func (r *resolver) adaptEnvironment(toolchains hostpath.Toolchains) {
	c := r.Config
	r.operatorsEnv = maps.Clone(c.Environment.Set)
	before := newEnviron(c.commandEnv(r.Account(), r.Home))
	after := maps.Clone(before)
	toolchains.Adapt(after)
	for name, value := range after {
		if value != before[name] {
			c.setVariable(name, value)
		}
	}
}

// isReadOnly reports whether the host has dir outside the workspace, and commands can only read it.
func (r *resolver) isReadOnly(dir string) bool {
	if !filepath.IsAbs(dir) {
		return false
	}
	found, err := hostpath.Resolve(dir)
	if err != nil {
		// The answer changes no mount. At worst a tool fails when it writes to dir.
		if !hostpath.IsMissing(err) {
			r.Warnings = append(r.Warnings, "tools that write to "+dir+" may fail: "+err.Error())
		}
		return false
	}
	m, mounted := r.mountOf(found.Path)
	return found.Exists && mounted && !m.Writable && !hostpath.Within(found.Path, r.Workspace)
}

// reaches reports whether commands can connect to host, which is a name or an address, on some port.
func (c *Config) reaches(host string) bool {
	allowed, _ := c.network.Name(host, anyPort)
	address, err := netip.ParseAddr(host)
	if err != nil {
		return allowed || host == "localhost"
	}
	return allowed || address.IsLoopback() ||
		slices.ContainsFunc(c.network.allow, func(e hostEntry) bool { return e.prefix.Contains(address) })
}
