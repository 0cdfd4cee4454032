package decrypt

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
)

// urlHeaders name the host, or hold a URL. Servers log and show those as they do the request's own URL.
var urlHeaders = []string{"Host", "Location", "Origin", "Referer"}

// takesHeader reports whether the placeholder is replaced in the header with that canonical name.
func (e *entry) takesHeader(name string) bool {
	if e.Headers != nil {
		return slices.ContainsFunc(e.Headers, func(listed string) bool { return strings.EqualFold(listed, name) })
	}
	// A server that allows any origin repeats the Access-Control-Request headers, often in another case.
	return !slices.Contains(urlHeaders, name) && !strings.HasPrefix(name, "Access-Control-")
}

// isIn reports whether swap would change the headers.
func (e *entry) isIn(headers http.Header) bool {
	for name, values := range headers {
		for _, text := range values {
			if e.takesHeader(name) && swapText(text, e.placeholder, "") != text {
				return true
			}
		}
	}
	return false
}

// swap puts value in the place of the placeholder.
func (e *entry) swap(headers http.Header, value string) {
	for name, values := range headers {
		for i := 0; i < len(values) && e.takesHeader(name); i++ {
			values[i] = swapText(values[i], e.placeholder, value)
		}
	}
}

// swapText replaces the placeholder in the value of a header, or in the login that the value has in Basic's base64.
func swapText(text, placeholder, value string) string {
	scheme, encoded, _ := strings.Cut(text, " ")
	if strings.EqualFold(scheme, "Basic") {
		login, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(encoded), "="))
		if err == nil && strings.Contains(string(login), placeholder) {
			swapped := strings.ReplaceAll(string(login), placeholder, value)
			return scheme + " " + base64.StdEncoding.EncodeToString([]byte(swapped))
		}
	}
	return strings.ReplaceAll(text, placeholder, value)
}

// logInForPip gives a request of pip or uv that has no login the placeholder of one secret.
//
// Other clients get their logins from settings in the sandbox. These two have none for that but netrc. With a netrc,
// Python's requests would overwrite the Authorization header that any script sets.
func logInForPip(r *http.Request, e *entry) {
	isPip := strings.HasPrefix(r.UserAgent(), "pip/") || strings.HasPrefix(r.UserAgent(), "uv/")
	if isPip && r.Header.Get("Authorization") == "" && e.takesHeader("Authorization") {
		r.SetBasicAuth(e.Username, e.placeholder)
	}
}
