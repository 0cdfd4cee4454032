package redact

import (
	"slices"
	"strings"
)

var (
	// secretEndings end the name of a secret, once its case and punctuation are gone.
	secretEndings = []string{
		"password", "passwd", "passphrase", "secret", "token", "credential", "credentials", "authorization",
		"apikey", "accesskey", "secretkey", "privatekey", "signingkey", "encryptionkey", "secretkeybase",
	}
	// secretWords count only after an underscore: DB_PASS, but not PWD, nor the PASS of a test.
	secretWords = []string{"pass", "pwd", "auth"}
	authSchemes = []string{"bearer", "basic", "token", "digest", "negotiate", "ntlm", "apikey", "bot"}
	notSecrets  = []string{"true", "false", "null", "none", "nil"}
)

func isName(c byte) bool  { return isWord(c) || c == '-' }
func isQuote(c byte) bool { return c == '"' || c == '\'' }

// isInert is true of the bytes that cannot end a shell word, or start a substitution or further words.
func isInert(c byte) bool {
	return isAlnum(c) || c > ' ' && c != 0x7f && strings.IndexByte("\"'\\$`;&|<>(){}", c) < 0
}

func isOneOf(words []string, word string) bool {
	return slices.ContainsFunc(words, func(w string) bool { return len(w) == len(word) && strings.EqualFold(w, word) })
}

func namesSecret(name string) bool {
	if i := strings.LastIndexByte(name, '_'); i >= 0 && isOneOf(secretWords, name[i+1:]) {
		return true
	}
	return slices.ContainsFunc(secretEndings, func(ending string) bool {
		rest := len(ending)
		for i := len(name) - 1; i >= 0 && rest > 0; i-- {
			if c := name[i]; c != '_' && c != '-' {
				rest--
				if c|0x20 != ending[rest] {
					return false
				}
			}
		}
		return rest == 0
	})
}

// findFields finds NAME=VALUE, name = value, name: value and "name": "value".
func (s *search) findFields() {
	text := s.text
	for _, separator := range []string{"=", ":"} {
		each(text, separator, func(at int) int {
			beforeBlanks := skipBack(text, at, isBlank)
			nameEnd := beforeBlanks
			if nameEnd > 0 && isQuote(text[nameEnd-1]) {
				nameEnd = len(strings.TrimSuffix(text[:nameEnd-1], `\`))
			}
			name := skipBack(text, nameEnd, isName)
			// "/etc/passwd: not found" and "$TOKEN: command not found" give no value.
			isMessage := name > 0 && (text[name-1] == '/' && separator == ":" || text[name-1] == '$')
			if isMessage || !namesSecret(text[name:nameEnd]) {
				return at
			}
			value := skip(text, at+1, isBlank)
			isSpaced, isQuoted := value > at+1, nameEnd < beforeBlanks
			switch {
			case strings.HasPrefix(text[at+1:], separator):
				// This is == or ::, which assigns nothing.
			case separator == "=" && isSpaced && beforeBlanks == at:
				// What follows TOKEN= and a blank is a program.
			case separator == ":" && !isSpaced && !isQuoted && !isOneOf([]string{"authorization"}, text[name:nameEnd]):
				// This is an expansion, such as ${TOKEN:-x}.
			default:
				return s.hideValue(value, isSpaced && mayPrecedeProgram(text[:at]))
			}
			return at
		})
	}
}

// findOptions finds --name VALUE.
func (s *search) findOptions() {
	text := s.text
	each(text, "--", func(at int) int {
		end := skip(text, at, isName)
		value := skip(text, end, isBlank)
		isOption := at == 0 || text[at-1] <= ' '
		isSwitch := value == end || strings.HasPrefix(text[at:], "--no-") || strings.HasPrefix(text[value:], "-")
		if !isOption || isSwitch || !namesSecret(text[at:end]) {
			return end
		}
		return s.hideValue(value, mayPrecedeProgram(text[:end]))
	})
}

// mayPrecedeProgram reports whether text ends in an assignment or a redirection, as
// "X=token" and "> --token" do. The shell would run the word after that.
func mayPrecedeProgram(text string) bool {
	// The bound keeps the search linear. A word that reaches the bound counts as an assignment.
	const maxWord = 1 << 10
	window := text[max(len(text)-maxWord, 0):]
	start := skipBack(window, len(window), func(c byte) bool { return c > ' ' })
	word := window[start:]
	if strings.Count(word, `'`)%2 == 1 || (strings.Count(word, `"`)-strings.Count(word, `\"`))%2 == 1 {
		return false // the blank is inside quotes
	}
	before := window[:skipBack(window, start, isBlank)]
	isRedirected := strings.HasSuffix(before, ">") || strings.HasSuffix(before, "<")
	return len(word) == maxWord || strings.ContainsAny(word, "=<>") || isRedirected
}

// hideValue hides the first word of the value at from, and returns where that ends.
func (s *search) hideValue(from int, mayBeProgram bool) int {
	text := s.text
	if strings.HasPrefix(text[from:], `\"`) {
		from += 2
	} else if from < len(text) && isQuote(text[from]) {
		from++
	}
	end := skip(text, from, isInert)
	if next := skip(text, end, isBlank); next > end && isOneOf(authSchemes, text[from:end]) {
		// Unless it is in quotes, the scheme may be all of an assignment's value.
		if text[from-1] == '=' {
			return end
		}
		from, end, mayBeProgram = next, skip(text, next, isInert), false
	}
	value := strings.TrimRight(text[from:end], ",")
	isPath := strings.HasPrefix(value, "./") || strings.HasPrefix(value, "../") ||
		strings.HasPrefix(value, "~/") || strings.Contains(value, "bin/")
	if !mayBeProgram && !isPath && !strings.HasPrefix(value, "[") && !isOneOf(notSecrets, value) {
		s.hide(from, from+len(value))
	}
	return end
}

// findURLPasswords finds scheme://user:PASSWORD@host.
func (s *search) findURLPasswords() {
	each(s.text, "://", func(at int) int {
		from := at + len("://")
		end := skip(s.text, from, func(c byte) bool { return c != '/' && (isInert(c) || c == '$') })
		authority := s.text[from:end]
		colon, host := strings.IndexByte(authority, ':'), strings.LastIndexByte(authority, '@')
		if colon >= 0 && colon < host {
			s.hide(from+colon+1, from+skip(authority[:host], colon+1, isInert))
		}
		return at
	})
}
