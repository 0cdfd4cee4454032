package policy

import (
	"cmp"
	"maps"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

// A toolchain's folders are read-only, because the host runs what is in them.
// This file gives the tools that write there a place in the private home instead.

const defaultGoProxy = "https://proxy.golang.org,direct"

// reaches reports whether commands can connect to a host.
func (c *Config) reaches(host string) bool {
	allowed, _ := c.network.Name(host, anyPort)
	if address, err := netip.ParseAddr(host); err == nil {
		return allowed || address.IsLoopback() || slices.ContainsFunc(c.network.allow, func(e hostEntry) bool { return e.prefix.Contains(address) })
	}
	return allowed || host == "localhost"
}

// reachesGoProxy reports whether commands can download from an entry of GOPROXY.
func (c *Config) reachesGoProxy(entry string) bool {
	if entry == "off" || entry == "direct" {
		return entry == "direct" && len(c.network.allow) > 0
	}
	// Go takes an entry with no scheme for https.
	if !strings.Contains(entry, "://") {
		entry = "https://" + entry
	}
	source, err := url.Parse(entry)
	return err == nil && (source.Scheme == "file" || c.reaches(source.Hostname()))
}

// downloadsAfresh reports whether path is the host's cache of a registry that commands can
// reach. Cargo and Maven have one cache each, so a read-only one would refuse every download.
func (c *Config) downloadsAfresh(path string) bool {
	if strings.HasSuffix(path, "/.m2/repository") {
		return c.reaches("repo.maven.apache.org")
	}
	// Cargo names a registry's folders HOST-HASH.
	name := filepath.Base(path)
	end := strings.LastIndexByte(name, '-')
	return end > 0 && strings.HasSuffix(filepath.Dir(filepath.Dir(path)), "/.cargo/registry") && c.reaches(name[:end])
}

// adaptToolchains adds to environment.set what the read-only toolchains call for.
func (r *resolver) adaptToolchains() {
	c := r.Config
	before := newEnviron(c.commandEnv(r.User, r.Home))
	env := maps.Clone(before)
	goPath, _, _ := strings.Cut(cmp.Or(env["GOPATH"], c.environ["GOPATH"], r.Home+"/go"), ":")

	r.adaptGoModules(env, cmp.Or(env["GOMODCACHE"], goPath+"/pkg/mod"))
	r.installElsewhere(env, cmp.Or(c.environ["GOBIN"], goPath+"/bin"), "GOBIN", r.private("go/bin"), r.private("go/bin"))
	r.installElsewhere(env, r.Home+"/.cargo/bin", "CARGO_INSTALL_ROOT", r.private("cargo"), r.private("cargo/bin"))
	// After a "pip install" that worked, pyenv's wrapper rewrites the shims, and fails if it cannot.
	// There is no setting for that; the wrapper is a bash script, so a function takes the program's place.
	if r.isReadOnly(cmp.Or(env["PYENV_ROOT"], r.Home+"/.pyenv") + "/shims") {
		env["BASH_FUNC_pyenv-rehash%%"] = "() { :; }"
	}

	for name, value := range env {
		if value != before[name] {
			if c.Environment.Set == nil {
				c.Environment.Set = map[string]string{}
			}
			c.Environment.Set[name] = value
		}
	}
}

func (r *resolver) private(name string) string {
	return filepath.Join(r.Home, ".local/state/sandbox", name)
}

// isReadOnly reports whether the host has the folder, and commands can only read it.
func (r *resolver) isReadOnly(dir string) bool {
	found, err := locate(dir)
	m, mounted := r.mountOf(found.path)
	return err == nil && filepath.IsAbs(dir) && found.exists && mounted && !m.Writable && !within(found.path, r.Workspace)
}

// installElsewhere sets the variable that has a tool install into privateBin, which PATH then prefers to hostBin.
func (r *resolver) installElsewhere(env environ, hostBin, variable, value, privateBin string) {
	// Where programs are allowed by name, a writable folder on PATH would let any take such a name.
	if env[variable] != "" || !r.isReadOnly(hostBin) || r.Config.Commands.Unlisted != Allow {
		return
	}
	env[variable] = value
	dirs := filepath.SplitList(env["PATH"])
	if i := slices.Index(dirs, hostBin); i >= 0 {
		env["PATH"] = strings.Join(slices.Insert(dirs, i, privateBin), ":")
	}
}

// adaptGoModules uses the host's module cache in place for as long as nothing can be downloaded.
// Otherwise Go gets a private cache, and the host's serves as a proxy, whose layout it has.
func (r *resolver) adaptGoModules(env environ, hostCache string) {
	// Go would look in the private home, since GOPATH is not passed on.
	if _, mounted := r.mountOf(hostCache); mounted && hostCache != r.Home+"/go/pkg/mod" {
		env["GOMODCACHE"] = hostCache
	}
	proxies := cmp.Or(env["GOPROXY"], defaultGoProxy)
	first := proxies[:strings.IndexAny(proxies+",", ",|")]
	if !r.Config.reachesGoProxy(first) || !r.isReadOnly(hostCache) {
		return
	}
	// The cache comes second, since it would answer "@latest" with the newest version that it happens
	// to hold. The whole list follows, so that its commas still decide which errors are final.
	cache := url.URL{Scheme: "file", Path: hostCache + "/cache/download"}
	env["GOMODCACHE"], env["GOPROXY"] = r.private("go/mod"), first+"|"+cache.String()+","+proxies
}
