package rules

import (
	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/word"
)

var crontabRemove = Rule{
	ID: "DESTRUCTIVE.CRONTAB_REMOVE", Severity: high, Kind: kindOverwrite,
	Description:    "Removes or replaces every scheduled job of a user.",
	Recommendation: "Save the table with `crontab -l > cron.bak`, and edit single lines.",
	Matches: []string{
		"crontab -r", "crontab -u deploy -r", "crontab /dev/null", "echo '@daily backup' | crontab -",
	},
	NonMatches: []string{"crontab -l", "(crontab -l; echo '@daily backup') | crontab -"},
}

func (k *checker) checkCrontab() {
	parsed := opt.Spec{Valued: "-u"}.Parse(k.Args)
	switch table := parsed.Operand(0); {
	case parsed.Has("-r"), table == "/dev/null":
		k.hit(&crontabRemove)
	case parsed.Has("-l -e -T -V"):
	case (table == "" || table == "-") && word.Known(k.Stdin) && (k.Stdin != "" || table == "-"):
		// No part of the new table is unknown, so none of it came from the old one.
		k.hitPipeline(&crontabRemove)
	default:
		k.hitPipeline(&persistence)
	}
}
