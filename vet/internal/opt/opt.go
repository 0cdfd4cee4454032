// Package opt reads a program's arguments the way its own option parser would.
// Lists of option names are space-separated, dashes included: "-r -R --recursive".
package opt

import (
	"strings"
	"unicode/utf8"

	"github.com/cordon/cordon/vet/internal/word"
)

// Spec describes a program's option syntax.
type Spec struct {
	Valued   string // options that take a value, attached or as the next argument
	Attached string // short options whose optional value can only be attached
	Abbrev   bool   // a long option may be shortened, as with getopt_long
	Stop     bool   // options end at the first operand
	OneDash  bool   // long options have one dash, so letters do not bundle
}

// Option is one option as given.
type Option struct {
	Name  string
	Value word.Value
}

// Parsed is a command line taken apart.
type Parsed struct {
	Options  []Option
	Operands []word.Value
	// Dashes is how many operands came before "--", or -1 without one.
	Dashes int
	abbrev bool
}

// GNU parses args as getopt_long does.
func GNU(args []word.Value, valued string) Parsed {
	return Spec{Valued: valued, Abbrev: true}.Parse(args)
}

// Parse separates options from operands.
func (s Spec) Parse(args []word.Value) Parsed {
	p := Parsed{Dashes: -1, abbrev: s.Abbrev}
	for len(args) > 0 {
		arg := args[0]
		switch {
		case arg.Text == "--":
			p.Dashes = len(p.Operands)
			p.Operands = append(p.Operands, args[1:]...)
			return p
		case !IsOption(arg.Text) && s.Stop:
			p.Operands = args
			return p
		case !IsOption(arg.Text):
			p.Operands = append(p.Operands, arg)
			args = args[1:]
		case s.OneDash || arg.Text[1] == '-':
			args = p.long(s, arg, args[1:])
		default:
			args = p.bundle(s, arg, args[1:])
		}
	}
	return p
}

// IsOption reports whether an argument looks like an option.
func IsOption(text string) bool { return len(text) > 1 && text[0] == '-' }

func (p *Parsed) long(s Spec, arg word.Value, rest []word.Value) []word.Value {
	name, value, attached := strings.Cut(arg.Text, "=")
	option := Option{Name: name, Value: arg.With(value)}
	if !attached && len(rest) > 0 && p.names(name, s.Valued) {
		option.Value, rest = rest[0], rest[1:]
	}
	p.Options = append(p.Options, option)
	return rest
}

// shortNames holds every short option's name, so that naming one allocates nothing.
const shortNames = "-a-b-c-d-e-f-g-h-i-j-k-l-m-n-o-p-q-r-s-t-u-v-w-x-y-z" +
	"-A-B-C-D-E-F-G-H-I-J-K-L-M-N-O-P-Q-R-S-T-U-V-W-X-Y-Z-0-1-2-3-4-5-6-7-8-9"

func (p *Parsed) bundle(s Spec, arg word.Value, rest []word.Value) []word.Value {
	var seen [utf8.RuneSelf]bool
	for i := 1; i < len(arg.Text); i++ {
		letter := arg.Text[i]
		at := strings.IndexByte(shortNames, letter)
		if at < 1 || seen[letter] {
			continue
		}
		seen[letter] = true
		option := Option{Name: shortNames[at-1 : at+1]}
		valued := word.In(option.Name, s.Valued)
		if !valued && !word.In(option.Name, s.Attached) {
			p.Options = append(p.Options, option)
			continue
		}
		option.Value = arg.With(arg.Text[i+1:])
		if valued && option.Value.Text == "" && len(rest) > 0 {
			option.Value, rest = rest[0], rest[1:]
		}
		p.Options = append(p.Options, option)
		break
	}
	return rest
}

// names reports whether the given option is one of list, or short for one.
func (p Parsed) names(given, list string) bool {
	if word.In(given, list) {
		return true
	}
	return p.abbrev && len(given) > 2 && given[1] == '-' && strings.Contains(list, given)
}

// Has reports whether one of the listed options was given, and not as "=false".
func (p Parsed) Has(list string) bool {
	for _, o := range p.Options {
		if p.names(o.Name, list) && o.Value.Text != "false" {
			return true
		}
	}
	return false
}

// Value returns the last value given to one of the listed options.
func (p Parsed) Value(list string) (word.Value, bool) {
	for i := len(p.Options) - 1; i >= 0; i-- {
		if p.names(p.Options[i].Name, list) {
			return p.Options[i].Value, true
		}
	}
	return word.Value{}, false
}

// Text is Value for callers to whom absent and empty are the same.
func (p Parsed) Text(list string) string {
	v, _ := p.Value(list)
	return v.Text
}

// Values returns every value given to the listed options.
func (p Parsed) Values(list string) []word.Value {
	var values []word.Value
	for _, o := range p.Options {
		if p.names(o.Name, list) {
			values = append(values, o.Value)
		}
	}
	return values
}

// Operand returns the text of operand i, or "" when there are not that many.
func (p Parsed) Operand(i int) string {
	if i >= len(p.Operands) {
		return ""
	}
	return p.Operands[i].Text
}

// After matches a subcommand such as "volume rm|prune" and returns the arguments that
// follow it. Each word lists alternatives, which may begin or end with "*"; the word
// "..." stands for any number of operands.
//
// Global options need no table: an operand that does not fit is passed over when it
// follows an option, whose value it may be.
func After(args []word.Value, subcommand string) ([]word.Value, bool) {
	skipAny := false
	for want := range strings.FieldsSeq(subcommand) {
		if want == "..." {
			skipAny = true
			continue
		}
		i := indexOfWord(args, want, skipAny)
		if i < 0 {
			return nil, false
		}
		args, skipAny = args[i+1:], false
	}
	return args, true
}

// commonFlags take no value in any program.
const commonFlags = "--quiet --yes --force --debug --verbose --trace --no-cli-pager"

func indexOfWord(args []word.Value, want string, skipAny bool) int {
	option, skipped := "", false
	for i, arg := range args {
		// Once a subcommand has begun, what follows a long option is taken for its value.
		isValue := skipAny && skipped && strings.HasPrefix(option, "--") && !word.In(option, commonFlags)
		switch {
		case IsOption(arg.Text) && strings.Contains(arg.Text, "="):
			option = ""
		case IsOption(arg.Text):
			option = arg.Text
		case !isValue && fitsAny(arg.Text, want):
			return i
		case option != "" || skipAny:
			option, skipped = "", true
		default:
			return -1
		}
	}
	return -1
}

func fitsAny(text, alternatives string) bool {
	for pattern := range strings.SplitSeq(alternatives, "|") {
		if word.Fits(text, pattern) {
			return true
		}
	}
	return false
}
