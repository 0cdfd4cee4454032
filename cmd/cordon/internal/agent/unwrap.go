package agent

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// A command is the model's own text, and what is to run around it.
type command struct{ text, before, after string }

// An unwrapper finds the model's command in a script of its agent's.
type unwrapper struct {
	skip, patterns []*regexp.Regexp
	wrappers       []Wrapper
}

func newUnwrapper(preset Preset) (*unwrapper, error) {
	u := &unwrapper{wrappers: preset.Wrappers}
	expressions := slices.Clone(preset.Skip)
	for _, w := range preset.Wrappers {
		expressions = append(expressions, w.Match)
	}
	var compiled []*regexp.Regexp
	for _, expression := range expressions {
		pattern, err := regexp.Compile(expression)
		if err != nil {
			return nil, fmt.Errorf("the preset %s: %w", preset.Name, err)
		}
		compiled = append(compiled, pattern)
	}
	u.skip, u.patterns = compiled[:len(preset.Skip)], compiled[len(preset.Skip):]
	return u, nil
}

// unwrap returns a script that fits no wrapper as it is. It returns no text for one that need not run.
func (u *unwrapper) unwrap(script string) command {
	if slices.ContainsFunc(u.skip, func(p *regexp.Regexp) bool { return p.MatchString(script) }) {
		return command{}
	}
	for i, pattern := range u.patterns {
		match := pattern.FindStringSubmatchIndex(script)
		if match == nil {
			continue
		}
		fill := func(template string) string { return string(pattern.ExpandString(nil, template, script, match)) }
		text, fits := fill("${command}"), true
		if pattern.SubexpIndex("quoted") >= 0 {
			text, fits = unquote(fill("${quoted}"))
		}
		if fits {
			return command{text, fill(u.wrappers[i].Before), fill(u.wrappers[i].After)}
		}
	}
	return command{text: script}
}

// unquote returns the value of text, if that is one word of bash in which nothing is expanded.
func unquote(text string) (value string, ok bool) {
	var words []*syntax.Word
	for word, err := range syntax.NewParser().WordsSeq(strings.NewReader(text)) {
		if err != nil {
			return "", false
		}
		words = append(words, word)
	}
	if len(words) != 1 || int(words[0].End().Offset()) != len(text) {
		return "", false
	}
	isLiteral := true
	syntax.Walk(words[0], func(node syntax.Node) bool {
		switch node.(type) {
		case nil, *syntax.Word, *syntax.Lit, *syntax.SglQuoted, *syntax.DblQuoted:
		default:
			isLiteral = false
		}
		return isLiteral
	})
	if !isLiteral {
		return "", false
	}
	fields, err := expand.Fields(nil, words[0])
	if err != nil || len(fields) != 1 {
		return "", false
	}
	return fields[0], true
}

// scriptOf returns the script of a command line such as "bash -lc SCRIPT". It returns false if the shell is another, or
// has an option or an argument that would change what the script does. A login shell's files are never read.
func scriptOf(argv []string) (script string, ok bool) {
	if len(argv) < 3 || argv[0] != "bash" {
		return "", false
	}
	hasScript := false
	for _, option := range argv[1 : len(argv)-1] {
		letters, isShort := strings.CutPrefix(option, "-")
		switch {
		case slices.Contains([]string{"--login", "--noprofile", "--norc", "--"}, option):
		case isShort && letters != "" && strings.Trim(letters, "cl") == "":
			hasScript = hasScript || strings.Contains(letters, "c")
		default:
			return "", false
		}
	}
	return argv[len(argv)-1], hasScript
}
