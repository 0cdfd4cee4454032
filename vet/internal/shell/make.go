package shell

import (
	"cmp"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/word"
)

// makefile is the plain part of a makefile: its explicit rules and its variables.
type makefile struct {
	first string // the goal when none is named
	rules map[string][]*makeRule
	vars  map[string]string
}

type makeRule struct {
	needs, recipe []string
	done          bool
}

// runMake follows the recipes of a makefile that the script wrote, downloaded or piped in.
func (w *walker) runMake(c *Call) {
	parsed := opt.GNU(c.Args, "-f -C -I -o -W --file --makefile --directory")
	if w.files == nil && w.in == "" || parsed.Has("-n -q -t --dry-run --just-print --question --help --version") {
		return
	}
	w.subshell(func() {
		if dir, ok := parsed.Value("-C --directory"); ok {
			w.changeDir(dir.Text, true)
		}
		text, known := w.program(word.Value{Text: cmp.Or(parsed.Text("-f --file --makefile"), "Makefile")})
		origin := c.pipeline()
		if !known || !w.spend(1, len(text)) || w.runsForeign(text, origin) {
			return
		}
		w.noteCode(text)
		m := parseMakefile(text)
		for _, line := range m.recipes(m.goals(parsed.Operands)) {
			w.leftToRun(w.expandRecipe(m, line), origin)
		}
	})
}

func parseMakefile(text string) *makefile {
	m := &makefile{rules: map[string][]*makeRule{}, vars: map[string]string{}}
	rule := &makeRule{}
	for line := range strings.SplitSeq(strings.ReplaceAll(text, "\\\n", " "), "\n") {
		targets, rest, isRule := strings.Cut(line, ":")
		name, value, assigns := strings.Cut(line, "=")
		switch {
		case strings.HasPrefix(line, "\t"):
			rule.recipe = append(rule.recipe, line)
		case strings.HasPrefix(line, "#"):
		case assigns && !strings.Contains(name, ";"):
			m.vars[strings.Trim(name, " :?+")] = strings.TrimSpace(value)
		case isRule:
			needs, command, _ := strings.Cut(rest, ";")
			rule = &makeRule{needs: strings.Fields(needs), recipe: []string{command}}
			for target := range strings.FieldsSeq(targets) {
				m.rules[target] = append(m.rules[target], rule)
				if m.first == "" && target[0] != '.' {
					m.first = target
				}
			}
		}
	}
	return m
}

// goals applies the NAME=value operands, and returns the targets to make.
func (m *makefile) goals(operands []word.Value) []string {
	var goals []string
	for _, operand := range operands {
		if name, value, ok := strings.Cut(operand.Text, "="); ok {
			m.vars[name] = value
		} else if !word.IsDigits(name) { // the count of -j may stand apart
			goals = append(goals, name)
		}
	}
	if goals == nil {
		return []string{m.first}
	}
	return goals
}

// recipes returns the commands of the goals and of all that they need. Each is used up,
// so that a cycle ends.
func (m *makefile) recipes(goals []string) []string {
	var lines []string
	for i := 0; i < len(goals); i++ {
		for _, rule := range m.rules[goals[i]] {
			if !rule.done {
				rule.done = true
				goals, lines = append(goals, rule.needs...), append(lines, rule.recipe...)
			}
		}
		delete(m.rules, goals[i])
	}
	return lines
}

// expandRecipe returns the text that make hands to a shell for one line.
func (w *walker) expandRecipe(m *makefile, line string) string {
	var b strings.Builder
	for line = strings.TrimLeft(line, "\t @-+"); ; {
		before, after, _ := strings.Cut(line, "$")
		b.WriteString(before)
		switch {
		case after == "":
			return b.String()
		case after[0] == '$':
			b.WriteByte('$')
			line = after[1:]
		case after[0] == '(' || after[0] == '{':
			closer := ")"
			if after[0] == '{' {
				closer = "}"
			}
			var name string
			name, line, _ = strings.Cut(after[1:], closer)
			b.WriteString(w.makeVariable(m, name))
		default:
			b.WriteString(word.NonEmpty)
			line = strings.TrimLeft(after, "@<^*?")
		}
	}
}

func (w *walker) makeVariable(m *makefile, name string) string {
	value, set := m.vars[name]
	switch {
	case set && !strings.Contains(value, "$") && w.spend(0, len(value)):
		return value
	case set || strings.Contains(name, " "):
		// Make's functions and nested variables are not evaluated.
		return word.NonEmpty
	case name == "RM":
		return "rm -f"
	}
	return w.inherited(name)
}
