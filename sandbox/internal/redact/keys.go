package redact

import "strings"

// minKeyLine is below the 64 to 76 characters of a key's line, and above the name of a program.
const minKeyLine = 40

func isBase64(c byte) bool { return isAlnum(c) || c == '+' || c == '/' || c == '=' }

// findKeyBlocks finds the bodies of private keys, also where the BEGIN or END line is missing.
func (s *search) findKeyBlocks() {
	done, isOpen := 0, false
	each(s.text, "PRIVATE KEY", func(at int) int {
		label := skipBack(s.text[done:], at-done, func(c byte) bool { return isUpperID(c) || c == ' ' }) + done
		end := skip(s.text, at, func(c byte) bool { return isUpperID(c) || c == ' ' })
		begins, ends := strings.HasPrefix(s.text[label:], "BEGIN "), strings.HasPrefix(s.text[label:], "END ")
		if !begins && !ends || !strings.HasSuffix(s.text[:label], "----") {
			return end
		}
		if isOpen || ends {
			s.hideKeyBody(done, skipBack(s.text, label, func(c byte) bool { return c == '-' }), isOpen)
		}
		done, isOpen = end, begins
		return end
	})
	if isOpen {
		s.hideKeyBody(done, len(s.text), true)
	}
}

// hideKeyBody hides the lines of base64 in text[from:to], and leaves the rest.
// Otherwise a script could hide its commands between a BEGIN and an END line.
func (s *search) hideKeyBody(from, to int, hasBegun bool) {
	text, followsBody, followsCut := s.text[:to], false, false
	for at := from; at < to; {
		followsCut = followsCut || s.isCutTo(at)
		if !isBase64(text[at]) {
			if strings.HasPrefix(text[at:], `\n`) || strings.HasPrefix(text[at:], `\r`) {
				at++
			}
			at++
			continue
		}
		end := skip(text, at, isBase64)
		isLastLine := followsBody && (end-at)%4 == 0 && endsBody(text, end)
		isPiece := s.isCutFrom(end) && (hasBegun || followsBody) || followsCut && (end == to || !isBlank(text[end]))
		followsBody, followsCut = isKeyLine(text[at:end]) || isPiece, false
		if followsBody || isLastLine {
			s.hide(at, end)
		}
		at = end
	}
}

// isKeyLine tells base64 from a long path by its capitals, which make up two fifths of it on average.
func isKeyLine(run string) bool {
	capitals := 0
	for i := range len(run) {
		if isUpper(run[i]) {
			capitals++
		}
	}
	return len(run) >= minKeyLine && capitals >= len(run)/8
}

// endsBody reports whether text has no more lines after at but the END line, or what a cut left of it.
func endsBody(text string, at int) bool {
	rest := text[skipLineEnds(text, at):]
	return rest == "" || !isBlank(text[at]) && (rest[0] == '-' || strings.HasPrefix(rest, cutOpen))
}

// skipLineEnds skips white space, and the \n and \r of a key inside a JSON string.
func skipLineEnds(text string, at int) int {
	for {
		at = skip(text, at, func(c byte) bool { return c <= ' ' })
		if !strings.HasPrefix(text[at:], `\n`) && !strings.HasPrefix(text[at:], `\r`) {
			return at
		}
		at += 2
	}
}
