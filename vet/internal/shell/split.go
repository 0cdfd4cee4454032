package shell

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cordon/cordon/vet/internal/word"
)

// Split divides text into words by the shell's quoting rules, and expands nothing.
func Split(text string) ([]string, error) {
	switch {
	case len(text) > MaxScriptBytes:
		return nil, errors.New("the command is over the limit of 1 MiB")
	case strings.Contains(text, "\x00"):
		return nil, errors.New(nulDoubt)
	}
	var words []string
	for text = strings.Trim(text, "\n"); ; {
		for text = strings.TrimLeft(text, " \t"); strings.HasPrefix(text, "\\\n"); {
			text = strings.TrimLeft(text[2:], " \t")
		}
		if strings.Trim(text, " \t\n") == "" {
			return words, nil
		}
		next, rest, err := splitWord(text)
		if err != nil {
			return nil, err
		}
		words, text = append(words, next), rest
	}
}

func splitWord(text string) (first, rest string, err error) {
	var b strings.Builder
	for text != "" {
		piece, size := text[:1], 1
		switch c := text[0]; {
		case c == ' ' || c == '\t' || c == '\n' && b.Len() > 0:
			return b.String(), text, nil
		case strings.IndexByte("\n;&|<>()`", c) >= 0:
			return "", "", operatorError(c)
		case c == '\\' && len(text) > 1:
			piece, size = strings.TrimPrefix(text[1:2], "\n"), 2
		case c == '\'' || c == '"' || strings.HasPrefix(text, "$'"):
			if piece, size, err = quotedPiece(text); err != nil {
				return "", "", err
			}
		}
		b.WriteString(piece)
		text = text[size:]
	}
	return b.String(), "", nil
}

func operatorError(c byte) error {
	cause := fmt.Sprintf("the operator %q", string(c))
	switch c {
	case '\n', ';':
		cause = "several commands"
	case '<', '>':
		cause = fmt.Sprintf("the redirection %q", string(c))
	case '(', ')', '`':
		cause = "a subshell or a command substitution"
	}
	return fmt.Errorf("the text holds %s, which only a shell can run", cause)
}

// quotedPiece returns the value of the quoted string that text starts with, and its length.
func quotedPiece(text string) (piece string, size int, err error) {
	open := strings.IndexAny(text, `'"`)
	quote := text[open]
	escapes := open > 0 || quote == '"'
	for i := open + 1; i < len(text); i++ {
		if text[i] == '\\' && escapes {
			i++
			continue
		}
		if text[i] != quote {
			continue
		}
		piece = text[open+1 : i]
		if open > 0 {
			piece = word.DollarQuoted(piece)
		} else if quote == '"' {
			piece = strings.NewReplacer("\\\n", "", `\\`, `\`, `\"`, `"`, `\$`, "$", "\\`", "`").Replace(piece)
		}
		return piece, i + 1, nil
	}
	return "", 0, fmt.Errorf("the text has a %c quote that is never closed", quote)
}
