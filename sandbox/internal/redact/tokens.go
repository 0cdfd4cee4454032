package redact

import "strings"

// A tokenShape is a kind of credential that announces itself with a prefix.
type tokenShape struct {
	// lead is searched for, and one of kinds completes the prefix.
	lead  string
	kinds []string
	// The rest is at least minBody bytes of the class body.
	body    func(byte) bool
	minBody int
}

func isBase32(c byte) bool    { return isLower(c) || c >= '2' && c <= '7' }
func isUpperID(c byte) bool   { return isUpper(c) || isDigit(c) }
func isWord(c byte) bool      { return isAlnum(c) || c == '_' }
func isBase64URL(c byte) bool { return isWord(c) || c == '-' }
func isDotted(c byte) bool    { return isBase64URL(c) || c == '.' }

var tokenShapes = []tokenShape{
	{"cordon_", []string{""}, isBase32, 52},
	{"gh", []string{"p_", "o_", "u_", "s_", "r_"}, isAlnum, 30},
	{"github_pat_", []string{""}, isWord, 30},
	{"gl", []string{"pat-", "dt-", "rt-", "ptt-", "cbt-", "oas-", "agent-"}, isBase64URL, 20},
	{"AKIA", []string{""}, isUpperID, 16},
	{"ASIA", []string{""}, isUpperID, 16},
	{"xox", []string{"b-", "p-", "a-", "r-", "s-", "e-", "c-"}, isBase64URL, 10},
	{"xapp-", []string{"1-"}, isBase64URL, 20},
	{"sk-", []string{"ant-", "proj-", "svcacct-", "admin-"}, isBase64URL, 20},
	// This body may have no hyphen, or "task-runner-..." would match too.
	{"sk-", []string{""}, isAlnum, 32},
	{"npm_", []string{""}, isAlnum, 36},
	{"AIza", []string{""}, isBase64URL, 35},
	{"GOCSPX-", []string{""}, isBase64URL, 20},
	{"ya29.", []string{""}, isDotted, 20},
}

func (s *search) findTokens() {
	for _, shape := range tokenShapes {
		each(s.text, shape.lead, func(at int) int {
			for _, kind := range shape.kinds {
				if !strings.HasPrefix(s.text[at+len(shape.lead):], kind) {
					continue
				}
				body := at + len(shape.lead) + len(kind)
				end := skip(s.text, body, shape.body)
				if end-body >= shape.minBody || end > body && s.isCutFrom(end) {
					s.hide(at, end)
					return end
				}
			}
			return at
		})
	}
	// A JWT has three parts, and "eyJ" is how the first one's `{"` is encoded.
	const minJWT = 30
	each(s.text, "eyJ", func(at int) int {
		end := skip(s.text, at, isDotted)
		token := strings.TrimRight(s.text[at:end], ".")
		if len(token) >= minJWT && (strings.Count(token, ".") >= 2 || s.isCutFrom(end)) {
			s.hide(at, at+len(token))
		}
		return end
	})
}
