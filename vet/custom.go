package vet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

// CustomRule flags each invocation of Program that has all of Args, in any order,
// wherever it stands: behind wrappers, in nested shells and on other hosts too.
// Commands that stand for a program count as well, as "python -m pip" does for pip.
//
// An entry of Args matches an argument that equals it after expansion. Besides,
// "--env" matches "--env=prod"; "--env=prod" matches "--env prod"; "-f" matches a
// bundle such as "-xf"; and a "*" at either end of an entry stands for any text.
type CustomRule struct {
	ID             string
	Program        string // a base name, without a directory
	Args           []string
	Severity       Severity
	Description    string // optional
	Recommendation string // optional
}

func (r CustomRule) validate() error {
	var err error
	switch {
	case r.ID == "" || strings.ContainsFunc(r.ID, unicode.IsSpace):
		err = errors.New("the id must be one word, such as CUSTOM.DEPLOY")
	case r.Program == "" || strings.ContainsAny(r.Program, "/ \t\n"):
		err = fmt.Errorf("the program must be one name without a directory, not %q", r.Program)
	case slices.Contains(r.Args, ""):
		err = errors.New("an argument is empty")
	default:
		err = r.Severity.validate()
	}
	if err != nil {
		return fmt.Errorf("custom rule %q: %w", r.ID, err)
	}
	return nil
}

func (r CustomRule) describe() Rule {
	example := Quote(append([]string{r.Program}, r.Args...))
	return Rule{
		ID: r.ID, Severity: r.Severity, PatternKind: "custom", ExampleMatch: example,
		Description:    cmp.Or(r.Description, "Runs "+example+", which the configuration flags."),
		Recommendation: cmp.Or(r.Recommendation, "Ask the operator before running it."),
	}
}

func (r CustomRule) matches(call *shell.Call) bool {
	if call.Program != r.Program {
		return false
	}
	for _, want := range r.Args {
		if !hasArgument(call.Args, want) {
			return false
		}
	}
	return true
}

func hasArgument(args []word.Value, want string) bool {
	for i, arg := range args {
		if word.Fits(arg.Text, want) {
			return true
		}
		if !opt.IsOption(want) || !opt.IsOption(arg.Text) {
			continue
		}
		attached := strings.HasPrefix(arg.Text, want+"=")
		separate := i+1 < len(args) && word.Fits(arg.Text+"="+args[i+1].Text, want)
		bundled := len(want) == 2 && arg.Text[1] != '-' && strings.Contains(arg.Text[1:], want[1:])
		if attached || separate || bundled {
			return true
		}
	}
	return false
}
