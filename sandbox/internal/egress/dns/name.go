package dns

import "strings"

// CanonicalName returns the one spelling of a host name that rules, resolvers and proxies get to see: lower case,
// without a trailing dot. It refuses anything but letters, digits and "-_.", and anything that could be an address.
func CanonicalName(text string) (name string, ok bool) {
	const maxName, maxLabel = 253, 63
	text = strings.TrimSuffix(text, ".")
	if len(text) > maxName || strings.ContainsFunc(text, isForbidden) {
		return "", false
	}
	name = strings.ToLower(text)
	var last string
	for last = range strings.SplitSeq(name, ".") {
		if last == "" || len(last) > maxLabel {
			return "", false
		}
	}
	// A resolver or a proxy would take 2130706433 or 0x7f.1 for an address.
	hex, isHex := strings.CutPrefix(last, "0x")
	if strings.Trim(last, "0123456789") == "" || isHex && strings.Trim(hex, "0123456789abcdef") == "" {
		return "", false
	}
	return name, true
}

func isForbidden(c rune) bool {
	return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune("-_.", c)
}
