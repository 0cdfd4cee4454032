package rules

import (
	"cmp"
	"strings"
	"sync"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

// phrase is a command that is judged by its subcommand and flags alone.
// A program's first phrase that fits decides; one without a rule marks the command as harmless.
type phrase struct {
	programs string
	words    string // in the form of opt.After
	with     string // one of these flags must be given
	unless   string // none of these may be, and no dry-run flag
	rule     *Rule
	instead  *Rule      // as in Hit
	removes  shell.Kind // what the operands name, if it is not a Resource
}

const dryRunFlags = "--dry-run --dryrun -dry-run --dry --what-if --preview --preview-only --pretend --simulate " +
	"--generate-cli-skeleton --dryRun -dryrun --noop --no-op --no-act --just-print --whatif -WhatIf --validate-only"

var phrasesByProgram = sync.OnceValue(func() map[string][]*phrase {
	tables := [][]phrase{
		publishPhrases, diskPhrases, containerPhrases, infraPhrases, cloudPhrases, backupPhrases, packagePhrases,
		privilegedPhrases, shutdownPhrases, databasePhrases, hostingPhrases, suspiciousPhrases,
		devicePhrases, keyPhrases, settingsPhrases,
	}
	index := make(map[string][]*phrase, 256)
	for _, table := range tables {
		for i := range table {
			for program := range strings.FieldsSeq(table[i].programs) {
				index[program] = append(index[program], &table[i])
			}
		}
	}
	return index
})

// findPhrase returns the first of a program's phrases that fits the call, and the arguments after its subcommand.
func (k *checker) findPhrase(program string) (*phrase, []word.Value) {
	phrases := phrasesByProgram()[program]
	if phrases == nil || isDryRun(k.Args) {
		return nil, nil
	}
	for _, p := range phrases {
		rest, ok := opt.After(k.Args, p.words)
		if ok && (p.with == "" || hasFlag(k.Args, p.with)) && !hasFlag(k.Args, p.unless) {
			return p, rest
		}
	}
	return nil, nil
}

// phraseRule returns the rule that the tables have for the call, or nil.
func (k *checker) phraseRule(program string) *Rule {
	if p, _ := k.findPhrase(program); p != nil {
		return p.rule
	}
	return nil
}

// nameValued lists the options whose value is not the name of what a tool removes.
const nameValued = "-h -p -U -u -n --host --port --username --user --namespace --region --maintenance-db"

func (k *checker) checkPhrases(program string) {
	p, rest := k.findPhrase(program)
	switch {
	case p == nil, p.rule == &ormReset && k.inTestEnvironment(), p.rule == &publish && k.publishesPrivately():
	case p.rule == &ormReset && k.resetsScratchProject():
		k.hitInstead(&scratchReset, &ormReset, k.site.Span)
	case p.rule == &publish && k.pushesBuild(opt.Spec{}.Parse(rest).Operands):
		k.hitInstead(&pushBuild, &publish, k.site.Span)
	case p.instead != nil:
		k.hitInstead(p.rule, p.instead, k.site.Span)
	default:
		parsed := opt.Spec{Valued: nameValued + " --name"}.Parse(rest)
		names := texts(append(parsed.Values("--name"), parsed.Operands...))
		k.hitState(p.rule, names, cmp.Or(p.removes, shell.Resource))
	}
}

// isDryRun reports whether a tool with subcommands is asked for a dry run or for help.
func isDryRun(args []word.Value) bool {
	if len(args) == 0 {
		return false
	}
	last := args[len(args)-1].Text
	return hasFlag(args, dryRunFlags) || word.AnyIn(args, "-DdryRun -DdryRun=true") || args[0].Text == "help" ||
		len(args) > 1 && (last == "help" || last == "-h")
}

// maxBundle tells a bundle of letters such as -af from a long option with one dash.
const maxBundle = len("-abcd")

// hasFlag reports whether one of the listed flags is given and not turned off, without
// knowing which of the program's options take values.
func hasFlag(args []word.Value, flags string) bool {
	for i, arg := range args {
		if !opt.IsOption(arg.Text) || word.In(arg.Text, dryRunFlags) && isText(args, i) {
			continue
		}
		name, value, _ := strings.Cut(arg.Text, "=")
		if word.In(name, flags) && value != "false" && value != "none" {
			return true
		}
		for j := 1; j < len(name) && len(name) <= maxBundle && name[1] != '-'; j++ {
			if word.In("-"+name[j:j+1], flags) {
				return true
			}
		}
	}
	return false
}
