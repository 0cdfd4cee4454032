package pkgsettings

import (
	"cmp"
	"strings"
)

const goKeys = `CGO_ENABLED GO111MODULE GOFLAGS GOINSECURE GONOPROXY GONOSUMDB GOPRIVATE GOPROXY GOSUMDB GOTOOLCHAIN
	GOVCS`

// golang takes the settings of the host's variables, and of the file that "go env -w" writes.
func (c *collector) golang() {
	for key := range strings.FieldsSeq(goKeys) {
		if value := c.Env[key]; value != "" {
			c.out.Inherited[key] = c.cleanGo(key, value)
		}
	}
	for line := range strings.Lines(c.read(cmp.Or(c.Env["GOENV"], c.configHome()+"/go/env"))) {
		key, value, found := strings.Cut(line, "=")
		if found && isListed(goKeys, key) {
			c.out.GoEnv[key] = c.cleanGo(key, value)
		}
	}
}

func (c *collector) cleanGo(key, value string) string {
	if key != "GOPROXY" {
		return c.clean(plain, value)
	}
	// Both a comma and a bar separate proxies, with different meanings.
	var cleaned string
	for {
		end := strings.IndexAny(value, ",|")
		if end < 0 {
			return cleaned + c.clean(urls, value)
		}
		cleaned, value = cleaned+c.clean(urls, value[:end])+value[end:end+1], value[end+1:]
	}
}
