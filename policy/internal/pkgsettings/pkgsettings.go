// Package pkgsettings picks the harmless settings of the host's package managers: npm, pip, Cargo, Go and Maven.
//
// Commands have a private home, so a package manager inside would ask the public registry for a private package, or
// run the scripts that the user has turned off. The real files cannot be mounted, because they hold logins. This
// package parses them, keeps the settings on an allowlist, and writes those anew, with no comment and no login.
//
// What came from a file goes to a file that ranks below a command's own, wherever the tool has such a place. What came
// from a variable stays a variable. The package does no I/O of its own.
package pkgsettings

import (
	"encoding/pem"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// A Host is what this package knows of the host.
type Host struct {
	Home, Workspace string
	// Env is the environment that cordon was started with.
	Env map[string]string
	// Read returns a file's text, or "" if there is no file that can be trusted.
	Read func(path string) string
	// Prefix returns the directory above the one that holds a program on PATH, or "".
	Prefix func(program string) string
	// IsMounted reports whether commands see the host's own file at a path.
	IsMounted func(path string) bool
}

// Settings are what a sandbox gets.
type Settings struct {
	// Etc holds files for /etc by name, and Links the targets of symlinks by path.
	Etc, Links map[string]string
	// Inherited holds the host's variables without their logins. Env holds those that lead a tool to a file in Etc.
	Inherited, Env map[string]string
	// GoEnv holds the settings for Go's env file, which must lie in the private home.
	GoEnv map[string]string
	// Authorities lists the host's files of trusted certificates that the settings name.
	Authorities []string
	// MavenHosts lists the hosts of Maven's mirrors and repositories.
	MavenHosts []string
	// Warnings name the files that could not be parsed.
	Warnings []string
}

// Collect returns the settings of each tool for which takes returns true.
func Collect(host Host, takes func(tool string) bool) Settings {
	c := collector{host, Settings{
		Etc: map[string]string{}, Links: map[string]string{}, Inherited: map[string]string{}, Env: map[string]string{},
		GoEnv: map[string]string{},
	}}
	for _, tool := range []struct {
		name    string
		collect func()
	}{{"npm", c.npm}, {"pip", c.pip}, {"cargo", c.cargo}, {"go", c.golang}, {"maven", c.maven}} {
		if takes(tool.name) {
			tool.collect()
		}
	}
	return c.out
}

type collector struct {
	Host
	out Settings
}

// read returns a file's text, without a byte order mark and with plain line ends.
func (c *collector) read(path string) string {
	if !filepath.IsAbs(path) {
		return ""
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(c.Read(path), "\ufeff"))
}

// inPrefix returns the path of a file in a program's installation, or "".
func (c *collector) inPrefix(program, rel string) string {
	if prefix := c.Prefix(program); prefix != "" {
		return filepath.Join(prefix, rel)
	}
	return ""
}

// configHome returns $XDG_CONFIG_HOME, or its default.
func (c *collector) configHome() string {
	if dir := c.Env["XDG_CONFIG_HOME"]; filepath.IsAbs(dir) {
		return dir
	}
	return c.Home + "/.config"
}

// warnMalformed does not quote the parser's error, which could quote a login.
func (c *collector) warnMalformed(path, tool string) {
	c.out.Warnings = append(c.out.Warnings,
		fmt.Sprintf("%s cannot be parsed, so its settings do not hold for %s in the sandbox", path, tool))
}

// A kind says what a setting's value is, and so what must be taken out of it.
type kind int

const (
	// unlisted is the kind of every setting that is not on an allowlist.
	unlisted kind = iota
	// plain is a switch, a number or names.
	plain
	// urls is one or more URLs or paths, with white space between them.
	urls
	// authorities is the path of a file of trusted certificates.
	authorities
)

// clean returns a value as it is to be inside.
func (c *collector) clean(k kind, value string) string {
	if k == authorities {
		return c.copyCertificates(strings.TrimSpace(value))
	}
	fields := strings.Fields(value)
	for i, field := range fields {
		// A slip of indentation can make a URL a part of any value.
		if k == urls || strings.Contains(field, "://") {
			fields[i] = withoutLogin(field)
		}
	}
	return strings.Join(fields, " ")
}

// copyCertificates copies the certificates in a file, and not a private key that may lie among them. It returns the
// path of the copy, or the given path if that is mounted or no certificate was read there.
func (c *collector) copyCertificates(path string) string {
	if rest, found := strings.CutPrefix(path, "~/"); found {
		path = filepath.Join(c.Home, rest)
	}
	c.out.Authorities = append(c.out.Authorities, path)
	// Copying the system's own bundle would add milliseconds to every start, and hide nothing.
	if c.IsMounted(path) {
		return path
	}
	var copied []byte
	for block, rest := pem.Decode([]byte(c.read(path))); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			copied = append(copied, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		}
	}
	if copied == nil {
		path, _, _ = strings.Cut(path, "\n")
		return path
	}
	name := fmt.Sprintf("authorities.%d.pem", len(c.out.Etc))
	c.out.Etc[name] = string(copied)
	return "/etc/" + name
}

// inherit passes on the host's variables to which kindOf gives a kind.
func (c *collector) inherit(kindOf func(name string) kind) {
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		if k := kindOf(name); k != unlisted {
			c.out.Inherited[name] = c.clean(k, c.Env[name])
		}
	}
}

// isListed reports whether one of the path.Match patterns, which white space separates, matches name.
func isListed(patterns, name string) bool {
	for pattern := range strings.FieldsSeq(patterns) {
		// The patterns are constants, and are well-formed.
		if matches, _ := filepath.Match(pattern, name); matches {
			return true
		}
	}
	return false
}
