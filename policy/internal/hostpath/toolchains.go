package hostpath

import (
	"cmp"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

const defaultGoProxy = "https://proxy.golang.org,direct"

// Toolchains describes a sandbox as Go, Cargo, Maven and pyenv meet it.
//
// A toolchain's directories are mounted read-only, because the host runs the programs in them. The tools that write
// there are given a place in the sandbox's private home instead.
type Toolchains struct {
	// Home is the path of the home directory, on the host and in the sandbox.
	Home string
	// HostEnv is the environment that cordon was started with.
	HostEnv map[string]string
	// MayExtendPath allows a writable directory on PATH. It must be false where programs are allowed by name,
	// since any program could take such a name there.
	MayExtendPath bool
	// HasNetwork says that commands can connect to some host, and Reaches whether they can to a given one.
	HasNetwork bool
	Reaches    func(host string) bool
	// IsMounted reports whether a mount contains dir. IsReadOnly reports whether the host has dir and commands can
	// only read it.
	IsMounted, IsReadOnly func(dir string) bool
	// GoProxy is the GOPROXY of Go's env file. MavenHosts lists the hosts that Maven's settings have it download from.
	GoProxy    string
	MavenHosts []string
}

// BlocksDownloads reports whether path is the host's cache of a registry that commands can reach. Such a cache must
// not be mounted: Cargo and Maven have only one cache each, and every download fails if it is read-only.
func (t Toolchains) BlocksDownloads(path string) bool {
	if strings.HasSuffix(path, "/.m2/repository") {
		return t.Reaches("repo.maven.apache.org") || t.HasNetwork && slices.ContainsFunc(t.MavenHosts, t.Reaches)
	}
	// Cargo names a registry's directories HOST-HASH.
	name := filepath.Base(path)
	end := strings.LastIndexByte(name, '-')
	return end > 0 && strings.HasSuffix(filepath.Dir(filepath.Dir(path)), "/.cargo/registry") && t.Reaches(name[:end])
}

// Adapt changes env, the environment of commands, so that the tools work although their directories are read-only.
func (t Toolchains) Adapt(env map[string]string) {
	goPath, _, _ := strings.Cut(cmp.Or(env["GOPATH"], t.HostEnv["GOPATH"], t.Home+"/go"), ":")
	t.adaptGoModules(env, cmp.Or(env["GOMODCACHE"], goPath+"/pkg/mod"))
	t.redirectInstalls(env, cmp.Or(t.HostEnv["GOBIN"], goPath+"/bin"), "GOBIN", "go/bin", "go/bin")
	t.redirectInstalls(env, t.Home+"/.cargo/bin", "CARGO_INSTALL_ROOT", "cargo", "cargo/bin")

	// After a successful "pip install", pyenv's wrapper runs pyenv-rehash, which fails if it cannot rewrite the
	// shims. No setting turns that off. The wrapper is a bash script, so an exported function replaces the program.
	if t.IsReadOnly(cmp.Or(env["PYENV_ROOT"], t.Home+"/.pyenv") + "/shims") {
		env["BASH_FUNC_pyenv-rehash%%"] = "() { :; }"
	}
}

// private returns the path for name in the private home.
func (t Toolchains) private(name string) string {
	return filepath.Join(t.Home, ".local/state/sandbox", name)
}

// redirectInstalls makes a tool install programs into the private home if hostBin is read-only. It sets variable to
// the private directory root, and puts the private directory bin ahead of hostBin on PATH.
func (t Toolchains) redirectInstalls(env map[string]string, hostBin, variable, root, bin string) {
	if env[variable] != "" || !t.MayExtendPath || !t.IsReadOnly(hostBin) {
		return
	}
	env[variable] = t.private(root)
	dirs := filepath.SplitList(env["PATH"])
	if i := slices.Index(dirs, hostBin); i >= 0 {
		env["PATH"] = strings.Join(slices.Insert(dirs, i, t.private(bin)), ":")
	}
}

// adaptGoModules lets Go use the host's module cache in place if nothing can be downloaded. Otherwise Go gets a
// private cache, and the host's cache serves as a proxy, which works because it has a proxy's layout.
func (t Toolchains) adaptGoModules(env map[string]string, hostCache string) {
	// GOPATH is not passed on, so Go would look for a cache in the private home.
	if t.IsMounted(hostCache) && hostCache != t.Home+"/go/pkg/mod" {
		env["GOMODCACHE"] = hostCache
	}
	proxies := cmp.Or(env["GOPROXY"], t.GoProxy, defaultGoProxy)
	first := proxies[:strings.IndexAny(proxies+",", ",|")]
	if !t.reachesGoProxy(first) || !t.IsReadOnly(hostCache) {
		return
	}
	// The cache comes second, because it would answer "@latest" with the newest version that it happens to hold.
	// The whole original list follows, so that its commas and bars still decide which errors are final.
	cache := url.URL{Scheme: "file", Path: hostCache + "/cache/download"}
	env["GOMODCACHE"], env["GOPROXY"] = t.private("go/mod"), first+"|"+cache.String()+","+proxies
}

// reachesGoProxy reports whether commands can download from an entry of GOPROXY.
func (t Toolchains) reachesGoProxy(entry string) bool {
	if entry == "off" || entry == "direct" {
		return entry == "direct" && t.HasNetwork
	}
	// Go takes an entry with no scheme for https.
	if !strings.Contains(entry, "://") {
		entry = "https://" + entry
	}
	// Go cannot download from an entry that does not parse either.
	source, err := url.Parse(entry)
	return err == nil && (source.Scheme == "file" || t.Reaches(source.Hostname()))
}
