package pkgsettings

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const pipPlainKeys = `break-system-packages default-timeout disable-pip-version-check no-binary no-cache-dir no-index
	only-binary pre prefer-binary require-hashes require-venv require-virtualenv retries timeout trusted-host
	uploaded-prior-to`

func pipKind(key string) kind {
	switch {
	case isListed("index-url pypi-url extra-index-url find-links", key):
		return urls
	case key == "cert":
		return authorities
	case isListed(pipPlainKeys, key):
		return plain
	}
	return unlisted
}

// pipKey spells a key, or the end of a variable's name, as pip does.
func pipKey(name string) string {
	return strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "_", "-"), "--")
}

// pip makes the host's global and user settings the global ones inside, below those of the home and a virtualenv.
func (c *collector) pip() {
	c.inherit(func(name string) kind {
		if key, found := strings.CutPrefix(name, "PIP_"); found {
			return pipKind(pipKey(key))
		}
		return unlisted
	})
	sections := pipSections{}
	for _, text := range c.pipFiles() {
		sections.parse(text)
	}
	var text string
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		header := "[" + name + "]\n"
		for _, key := range slices.Sorted(maps.Keys(sections[name])) {
			if k := pipKind(key); k != unlisted {
				text += fmt.Sprintf("%s%s = %s\n", header, key, c.clean(k, sections[name][key]))
				header = ""
			}
		}
	}
	if text != "" {
		c.out.Etc["pip.conf"] = text
	}
}

// pipFiles returns the texts of the host's files, lowest priority first.
func (c *collector) pipFiles() (texts []string) {
	named := c.Env["PIP_CONFIG_FILE"]
	if named == os.DevNull {
		return nil
	}
	for _, dir := range filepath.SplitList(cmp.Or(c.Env["XDG_CONFIG_DIRS"], "/etc/xdg")) {
		texts = append(texts, c.read(dir+"/pip/pip.conf"))
	}
	texts = append(texts, c.read("/etc/pip.conf"))
	// The named file takes the place of the user's.
	if text := c.read(named); text != "" {
		return append(texts, text)
	}
	return append(texts, c.read(c.Home+"/.pip/pip.conf"), c.read(c.configHome()+"/pip/pip.conf"))
}

// pipSections holds values by section and key.
type pipSections map[string]map[string]string

// parse adds the settings in the syntax of Python's configparser, where a line that is indented more than a key
// continues its value.
func (s pipSections) parse(text string) {
	var section map[string]string
	var key string
	var keyIndent int
	for whole := range strings.Lines(text) {
		line := strings.TrimSpace(whole)
		indent, delimiter := strings.Index(whole, line), strings.IndexAny(line, "=:")
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
		case key != "" && indent > keyIndent:
			section[key] += "\n" + line
		case line[0] == '[':
			name, _, _ := strings.Cut(line[1:], "]")
			if s[name] == nil {
				s[name] = map[string]string{}
			}
			section, key = s[name], ""
		case section != nil && delimiter > 0:
			key, keyIndent = pipKey(line[:delimiter]), indent
			section[key] = line[delimiter+1:]
		}
	}
}
