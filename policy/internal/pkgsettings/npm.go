package pkgsettings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const npmPlainKeys = `allow-git audit audit-level before engine-strict fetch-retries fetch-timeout fund ignore-scripts
	install-links install-strategy legacy-peer-deps lockfile-version min-release-age offline
	omit-lockfile-registry-resolved package-lock prefer-dedupe prefer-offline prefer-online replace-registry-host save
	save-exact save-prefix strict-peer-deps strict-ssl update-notifier`

func npmKind(key string) kind {
	switch {
	case isListed("registry @*:registry disturl *[-_]mirror", key):
		return urls
	case key == "cafile":
		return authorities
	case isListed(npmPlainKeys, key):
		return plain
	}
	return unlisted
}

// npmKey returns the key that a variable sets, or "". Npm ignores the case of the name.
func npmKey(variable string) string {
	key, found := strings.CutPrefix(strings.ToLower(variable), "npm_config_")
	if !found {
		return ""
	}
	return strings.ReplaceAll(key, "_", "-")
}

// npm makes the host's global and user settings the global ones inside, below those of the home and the project.
func (c *collector) npm() {
	c.inherit(func(name string) kind { return npmKind(npmKey(name)) })
	named := func(key string) string {
		return cmp.Or(c.Env["npm_config_"+key], c.Env["NPM_CONFIG_"+strings.ToUpper(key)])
	}
	// Debian's npm has its global file in /etc, and others have it beside node.
	files := []string{"/etc/npmrc", c.inPrefix("node", "etc/npmrc")}
	if file := named("globalconfig"); file != "" {
		files = []string{file}
	}
	settings := map[string]string{}
	for _, file := range append(files, cmp.Or(named("userconfig"), c.Home+"/.npmrc")) {
		maps.Copy(settings, parseNpmrc(c.read(file)))
	}
	var text string
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if k := npmKind(key); k != unlisted {
			text += fmt.Sprintf("%s=%q\n", key, c.clean(k, c.expand(settings[key], "")))
		}
	}
	if text != "" {
		c.out.Etc["npmrc"], c.out.Env["NPM_CONFIG_GLOBALCONFIG"] = text, "/etc/npmrc"
	}
}

// parseNpmrc returns the settings that precede the first section, which are the only ones that npm uses.
func parseNpmrc(text string) map[string]string {
	settings := map[string]string{}
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") && strings.HasSuffix(line, "]") {
			break
		}
		key, value, hasValue := strings.Cut(line, "=")
		if !hasValue {
			value = "true"
		}
		if key = npmWord(key); key != "" {
			settings[key] = npmWord(value)
		}
	}
	return settings
}

// npmWord returns a key or a value without its quotes, or else without its comment.
func npmWord(text string) string {
	text = strings.TrimSpace(text)
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '"' || text[0] == '\'') {
		return text[1:last]
	}
	return strings.TrimSpace(text[:strings.IndexAny(text+";", ";#")])
}
