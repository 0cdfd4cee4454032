package pkgsettings

import (
	"net/netip"
	"slices"
	"strings"
)

// hidden replaces a part of a URL that may be a secret. Leaving the whole setting out would send the names of private
// packages to the public registry, where anybody can publish under them.
const hidden = "hidden"

const (
	digits    = "0123456789"
	lowerCase = "abcdefghijklmnopqrstuvwxyz"
	upperCase = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

func consistsOf(text, characters string) bool { return strings.Trim(text, characters) == "" }

// withoutLogin returns a URL without its user, password, query and fragment, and with any part of its path hidden that
// looks like a token. It does not use package url, which refuses or misreads a password that was not escaped.
func withoutLogin(url string) string {
	scheme, rest, hasScheme := strings.Cut(url, "://")
	if hasScheme && consistsOf(scheme, lowerCase+upperCase+"+") {
		scheme += "://"
	} else {
		scheme, rest = "", url
	}
	if scheme == "file://" || scheme == "" && isPath(url) {
		return url
	}
	end := strings.IndexAny(rest+"/", "/?#")
	at := strings.LastIndexByte(rest[:end], '@')
	// A path may have an "@" too, so a later one ends the login only if what precedes the path is no host's full name.
	if name, ok := hostName(rest[at+1 : end]); !ok || !strings.ContainsAny(name, ".:") && name != "localhost" {
		at = strings.LastIndexByte(rest, '@')
	}
	// Over SSH the user's name is needed, and is no secret.
	if user := rest[:at+1]; scheme == "ssh://" && consistsOf(user, lowerCase+"@") {
		scheme += user
	}
	rest = rest[at+1:]
	parts := strings.Split(rest[:strings.IndexAny(rest+"?", "?#;")], "/")
	if _, ok := hostName(parts[0]); !ok {
		return scheme + hidden + ".invalid"
	}
	for i := 1; i < len(parts); i++ {
		if looksLikeToken(parts[i]) {
			parts[i] = hidden
		}
	}
	return scheme + strings.Join(parts, "/")
}

func isPath(text string) bool {
	return slices.ContainsFunc([]string{"/", "./", "../", "~/"}, func(start string) bool {
		return strings.HasPrefix(text, start) && !strings.HasPrefix(text, "//")
	})
}

// hostName returns the host of HOST[:PORT], and whether the text has that form.
func hostName(authority string) (name string, ok bool) {
	name = authority
	if i := strings.LastIndexByte(name, ':'); i >= 0 && consistsOf(name[i+1:], digits) {
		name = name[:i]
	}
	if address, found := strings.CutPrefix(name, "["); found {
		name = strings.TrimSuffix(address, "]")
		_, err := netip.ParseAddr(name)
		return name, err == nil
	}
	return name, name != "" && consistsOf(name, lowerCase+upperCase+digits+".-_")
}

// looksLikeToken reports whether a part of a path seems random, as the tokens are that some registries put there.
// A UUID is taken for a name.
func looksLikeToken(part string) bool {
	has := func(characters string) bool { return strings.ContainsAny(part, characters) }
	isMixed := has(lowerCase) && has(upperCase)
	for word := range strings.FieldsFuncSeq(part, func(r rune) bool { return r == '-' || r == '_' || r == '.' }) {
		if len(word) >= 32 || len(word) >= 12 && isMixed && has(digits) {
			return true
		}
	}
	return false
}

// expand replaces each ${PREFIXNAME} with the host's variable NAME, unless the name suggests a secret.
func (c *collector) expand(text, prefix string) string {
	var out strings.Builder
	for {
		before, after, opens := strings.Cut(text, "${"+prefix)
		name, rest, closes := strings.Cut(after, "}")
		if !opens || !closes {
			return out.String() + text
		}
		value := c.Env[strings.TrimSuffix(name, "?")]
		if isListed("*TOKEN* *SECRET* *PASS* *PWD* *KEY* *CRED* *AUTH* PAT *_PAT", strings.ToUpper(name)) {
			value = hidden
		}
		out.WriteString(before + value)
		text = rest
	}
}
