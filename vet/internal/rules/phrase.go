package rules

import (
	"strings"
	"sync"

	"github.com/cordon/cordon/vet/internal/opt"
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
}

const dryRunFlags = "--dry-run --dryrun -dry-run --dry --what-if --preview --preview-only --pretend --simulate " +
	"--generate-cli-skeleton"

var phrasesByProgram = sync.OnceValue(func() map[string][]*phrase {
	tables := [][]phrase{
		diskPhrases, containerPhrases, infraPhrases, cloudPhrases, backupPhrases, packagePhrases,
		privilegedPhrases, shutdownPhrases, databasePhrases, hostingPhrases, suspiciousPhrases,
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

func (k *checker) checkPhrases(program string) {
	phrases := phrasesByProgram()[program]
	if phrases == nil || isDryRun(k.Args) {
		return
	}
	for _, p := range phrases {
		if _, ok := opt.After(k.Args, p.words); !ok || p.with != "" && !hasFlag(k.Args, p.with) || hasFlag(k.Args, p.unless) {
			continue
		}
		if p.rule != &ormReset || !k.inTestEnvironment() {
			k.hit(p.rule)
		}
		return
	}
}

// isDryRun reports whether a tool with subcommands is asked for a dry run or for help.
func isDryRun(args []word.Value) bool {
	if len(args) == 0 {
		return false
	}
	last := args[len(args)-1].Text
	return hasFlag(args, dryRunFlags) || args[0].Text == "help" || len(args) > 1 && (last == "help" || last == "-h")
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
