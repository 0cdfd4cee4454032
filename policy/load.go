package policy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon/cordon/profiles"
)

const (
	maxConfigBytes  = 1 << 20
	systemConfigDir = "/etc/cordon"
	configFileName  = "config.yaml"
)

// Options are the top layer of the configuration: what the operator gives as
// flags. The zero value changes nothing. Paths may be relative.
type Options struct {
	// Workspace is the folder that commands work in. By default it is the current directory.
	Workspace string
	// ConfigFile takes the place of $CORDON_CONFIG.
	ConfigFile string
	Profile    string
	// ReadOnly and Writable are more paths to mount. They must exist.
	ReadOnly, Writable []string
	// Unmask and Unprotect lift a mask or a protection from a path, with all that is beneath it.
	Unmask, Unprotect []string
	// AllowHosts adds to network.allow.
	AllowHosts []string
	// Stage sets stage.enabled.
	Stage bool
	// Env holds NAME to pass a variable on, or NAME=VALUE to set one.
	Env []string

	Timeout Duration
	// Naming one of these makes a cgroup a requirement.
	Memory Size
	Pids   int64
	CPUs   float64

	TLSCert, TLSKey string

	// Environ takes the place of os.Environ, unless it is nil.
	Environ []string
}

// LoadConfig merges, from lowest to highest: the profile, /etc/cordon/config.yaml,
// the user's config.yaml, the named file, the environment and opts. It reads
// nothing from the workspace.
func LoadConfig(opts Options) (*Config, error) {
	files, err := newConfig(opts).readFiles()
	if err != nil {
		return nil, err
	}
	return build(opts, files)
}

func newConfig(opts Options) *Config {
	if opts.Environ == nil {
		opts.Environ = os.Environ()
	}
	return &Config{origins: map[string][]origin{}, environ: newEnviron(opts.Environ), flags: opts}
}

func build(opts Options, files []file) (*Config, error) {
	// The upper layers name the profile, which lies beneath them.
	probe := newConfig(opts)
	if err := probe.merge(files); err != nil {
		return nil, err
	}
	profile := cmp.Or(probe.Profile, profiles.Default)
	layers, err := profileFiles(profile)
	if err != nil {
		return nil, err
	}

	c := newConfig(opts)
	c.Profile, c.files = profile, files
	if err := c.merge(append(layers, files...)); err != nil {
		return nil, err
	}
	c.translateOlderKeys()
	if err := c.check(); err != nil {
		return nil, err
	}
	return c, c.locateState()
}

func profileFiles(profile string) ([]file, error) {
	texts, err := profiles.Policy(profile)
	if err != nil {
		return nil, err
	}
	files := make([]file, len(texts))
	for i, text := range texts {
		files[i] = file{name: "profile " + profile, isProfile: true}
		if files[i].root, err = parse(files[i].name, text); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (c *Config) configDirs() []string {
	return []string{systemConfigDir, c.xdgDir("XDG_CONFIG_HOME", ".config")}
}

// xdgDir ignores a relative value, as the specification asks: it would lead into the workspace.
func (c *Config) xdgDir(variable, underHome string) string {
	if dir := c.environ[variable]; filepath.IsAbs(dir) {
		return filepath.Join(dir, "cordon")
	}
	return filepath.Join(c.home(), underHome, "cordon")
}

// home makes one up for a caller that has none, as in some containers.
func (c *Config) home() string {
	usable := func(dir string) bool { return filepath.IsAbs(dir) && filepath.Clean(dir) != "/" }
	if home := c.environ["HOME"]; usable(home) {
		return filepath.Clean(home)
	}
	if account, err := user.Current(); err == nil && usable(account.HomeDir) {
		return filepath.Clean(account.HomeDir)
	}
	return "/home/" + SystemUser()
}

// SystemUser returns the name of the user that this program runs as.
func SystemUser() string {
	if account, err := user.Current(); err == nil && account.Username != "" {
		return account.Username
	}
	return "user" + strconv.Itoa(os.Geteuid())
}

func (c *Config) readFiles() ([]file, error) {
	var files []file
	read := func(path string) error {
		data, err := readLimited(path)
		if err != nil {
			return err
		}
		root, err := parse(path, data)
		files = append(files, file{name: path, root: root})
		return err
	}
	for _, dir := range c.configDirs() {
		if err := read(filepath.Join(dir, configFileName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	for _, named := range []string{c.environ["CMD_LINE_MCP_CONFIG"], c.namedFile()} {
		if named == "" {
			continue
		}
		if err := read(named); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (c *Config) namedFile() string { return cmp.Or(c.flags.ConfigFile, c.environ["CORDON_CONFIG"]) }

func readLimited(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxConfigBytes+1))
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	if len(data) > maxConfigBytes {
		return nil, fmt.Errorf("%s is larger than 1 MiB, the limit for a configuration", path)
	}
	return data, nil
}

func (c *Config) merge(files []file) error {
	for _, f := range files {
		if err := c.mergeFile(f); err != nil {
			return err
		}
	}
	if err := c.mergeEnviron(); err != nil {
		return err
	}
	return c.mergeFlags()
}

func (c *Config) mergeFlags() (err error) {
	opts := c.flags
	c.layer++
	for _, flag := range []struct {
		name, key, text string
		given           bool
	}{
		{"--profile", "profile", opts.Profile, opts.Profile != ""},
		{"--tls-cert", "server.tls_cert", opts.TLSCert, opts.TLSCert != ""},
		{"--tls-key", "server.tls_key", opts.TLSKey, opts.TLSKey != ""},
		{"--stage", "stage.enabled", "true", opts.Stage},
		{"--timeout", "limits.timeout", opts.Timeout.String(), opts.Timeout != 0},
		{"--memory", "limits.memory", opts.Memory.String(), opts.Memory != 0},
		{"--pids", "limits.pids", strconv.FormatInt(opts.Pids, 10), opts.Pids != 0},
		{"--cpus", "limits.cpus", strconv.FormatFloat(opts.CPUs, 'f', -1, 64), opts.CPUs != 0},
	} {
		if flag.given {
			err = errors.Join(err, c.mergeText(c.field(flag.key), flag.text, "", flag.name))
		}
	}
	for _, host := range opts.AllowHosts {
		err = errors.Join(err, c.mergeText(c.field("network.allow"), host, ",", "--allow-host"))
	}
	for _, variable := range opts.Env {
		name, value, hasValue := strings.Cut(variable, "=")
		if !hasValue {
			err = errors.Join(err, c.mergeText(c.field("environment.allow"), name, "", "--env"))
			continue
		}
		if c.Environment.Set == nil {
			c.Environment.Set = map[string]string{}
		}
		c.Environment.Set[name] = value
		c.record("environment.set", origin{place: "--env"}, true)
	}
	return err
}

// field returns a key that is known to exist.
func (c *Config) field(key string) field {
	keys := c.root().keys()
	return keys[slices.IndexFunc(keys, func(f field) bool { return f.key == key })]
}

// invalid returns an error about key that says where it was set.
func (c *Config) invalid(key, format string, args ...any) error {
	return fmt.Errorf("%s: %s: %s", c.origin(key), key, fmt.Sprintf(format, args...))
}

func (c *Config) origin(key string) string {
	var places []string
	for _, from := range c.origins[key] {
		places = append(places, from.place)
	}
	return cmp.Or(strings.Join(slices.Compact(places), ", "), "default")
}

// SetByOperator reports whether a layer above the profile set key.
func (c *Config) SetByOperator(key string) bool {
	return slices.ContainsFunc(c.origins[key], func(from origin) bool { return !from.isProfile })
}

func (c *Config) defaultStateDir() string { return c.xdgDir("XDG_STATE_HOME", ".local/state") }

func (c *Config) locateState() error {
	if c.StateDir == "" {
		c.StateDir = c.defaultStateDir()
		return nil
	}
	dir, ok := c.expand(c.StateDir)
	if !ok || !filepath.IsAbs(dir) {
		return c.invalid("state_dir", "%q is not an absolute path", c.StateDir)
	}
	c.StateDir = filepath.Clean(dir)
	return nil
}
