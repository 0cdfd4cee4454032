package pkgsettings

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// cargoConfig is the allowlist for Cargo's configuration: what has no field here is dropped.
type cargoConfig struct {
	Registries map[string]cargoRegistry `toml:"registries,omitempty"`
	Sources    map[string]cargoSource   `toml:"source,omitempty"`
	Registry   struct {
		Default string `toml:"default,omitempty"`
	} `toml:"registry,omitempty"`
	Net struct {
		Offline         *bool  `toml:"offline"`
		Retry           *int64 `toml:"retry"`
		GitFetchWithCLI *bool  `toml:"git-fetch-with-cli"`
	} `toml:"net,omitempty"`
	HTTP struct {
		CAInfo       string `toml:"cainfo,omitempty"`
		Timeout      *int64 `toml:"timeout"`
		Multiplexing *bool  `toml:"multiplexing"`
	} `toml:"http,omitempty"`
	Resolver struct {
		IncompatibleRustVersions string `toml:"incompatible-rust-versions,omitempty"`
	} `toml:"resolver,omitempty"`
}

type cargoRegistry struct {
	Index    string `toml:"index,omitempty"`
	Protocol string `toml:"protocol,omitempty"`
}

type cargoSource struct {
	ReplaceWith   string `toml:"replace-with,omitempty"`
	Registry      string `toml:"registry,omitempty"`
	Directory     string `toml:"directory,omitempty"`
	LocalRegistry string `toml:"local-registry,omitempty"`
	Git           string `toml:"git,omitempty"`
	Branch        string `toml:"branch,omitempty"`
	Tag           string `toml:"tag,omitempty"`
	Rev           string `toml:"rev,omitempty"`
}

func cargoKind(variable string) kind {
	switch {
	case isListed("CARGO_REGISTRIES_*_INDEX", variable):
		return urls
	case variable == "CARGO_HTTP_CAINFO":
		return authorities
	case isListed(`CARGO_REGISTRIES_*_PROTOCOL CARGO_REGISTRY_DEFAULT CARGO_NET_OFFLINE CARGO_NET_RETRY
		CARGO_NET_GIT_FETCH_WITH_CLI CARGO_HTTP_TIMEOUT CARGO_HTTP_MULTIPLEXING
		CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS`, variable):
		return plain
	}
	return unlisted
}

// cargo puts the host's settings in /.cargo. Cargo has no global file, but looks in each directory above a project.
func (c *collector) cargo() {
	c.inherit(cargoKind)
	var dirs []string
	for dir := c.Workspace; dir != "/"; {
		dir = filepath.Dir(dir)
		dirs = append(dirs, filepath.Join(dir, ".cargo"))
	}
	if home := filepath.Clean(cmp.Or(c.Env["CARGO_HOME"], c.Home+"/.cargo")); !slices.Contains(dirs, home) {
		dirs = append(dirs, home)
	}
	var config cargoConfig
	for _, dir := range slices.Backward(dirs) {
		c.addCargoFile(&config, dir)
	}
	for name, registry := range config.Registries {
		registry.Index = c.clean(urls, registry.Index)
		config.Registries[name] = registry
	}
	for name, source := range config.Sources {
		source.Registry, source.Git = c.clean(urls, source.Registry), c.clean(urls, source.Git)
		config.Sources[name] = source
	}
	config.HTTP.CAInfo = c.clean(authorities, config.HTTP.CAInfo)
	// Marshal fails only for a type that TOML cannot hold.
	if text, _ := toml.Marshal(config); strings.Contains(string(text), "=") {
		c.out.Etc["cargo.toml"], c.out.Links["/.cargo/config.toml"] = string(text), "/etc/cargo.toml"
	}
}

// addCargoFile lays the settings of the file in dir over those in config.
func (c *collector) addCargoFile(config *cargoConfig, dir string) {
	// Cargo prefers the older name.
	path := dir + "/config"
	text := c.read(path)
	if text == "" {
		path += ".toml"
		text = c.read(path)
	}
	// Cargo finds a mounted file by itself, with any login that the operator means it to have.
	if text == "" || c.IsMounted(path) && filepath.Base(dir) == ".cargo" {
		return
	}
	if toml.Unmarshal([]byte(text), config) != nil {
		c.warnMalformed(path, "Cargo")
	}
	// A relative path starts above the file's directory.
	anchor := func(path *string) {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(filepath.Dir(dir), *path)
		}
	}
	anchor(&config.HTTP.CAInfo)
	for name, source := range config.Sources {
		anchor(&source.Directory)
		anchor(&source.LocalRegistry)
		config.Sources[name] = source
	}
}
