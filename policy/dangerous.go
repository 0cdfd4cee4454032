package policy

import (
	"fmt"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"

	"github.com/cordon/cordon/vet"
)

// patternTime bounds the matching of one command. Go's own engine needs no
// bound, but lacks the backreferences that users' patterns have.
const patternTime = time.Second

func (c *Config) compilePatterns() ([]*regexp2.Regexp, error) {
	var patterns []*regexp2.Regexp
	for _, text := range c.Commands.DangerousPatterns {
		// This option adds Python's (?P<name>...) and (?P=name).
		pattern, err := regexp2.Compile(text, regexp2.RE2)
		if err != nil {
			return nil, c.invalid("commands.dangerous_patterns", "%v", err)
		}
		pattern.MatchTimeout = patternTime
		patterns = append(patterns, pattern)
	}
	return patterns, nil
}

// decideText applies commands.dangerous_patterns and security.allow_command_separators.
func (p *Policy) decideText(d *Decision, command string, a *vet.Analysis) {
	began := time.Now()
	for i := 0; i < len(p.Config.patterns) && d.Action != Deny; i++ {
		pattern := p.Config.patterns[i]
		matched, err := pattern.MatchString(command)
		switch {
		case matched:
			d.deny(AboutCommand, "the command matches the dangerous pattern "+pattern.String(),
				"The patterns are in commands.dangerous_patterns.")
		case err != nil || time.Since(began) > patternTime:
			// Running out of time must not be a way past a pattern.
			reason := fmt.Sprintf("the dangerous pattern %s could not be checked within its limit of %v",
				pattern, patternTime)
			d.deny(AboutCommand, reason, "A shorter command may pass.")
		}
	}

	if !p.Config.Security.AllowCommandSeparators {
		var programs []string
		for _, call := range a.Invocations {
			if !call.Wrapper {
				programs = append(programs, call.Name.String())
			}
		}
		if len(programs) > 1 || d.Report.ParseError != nil {
			reason := "security.allow_command_separators is off, and this is not a single command: "
			d.deny(AboutCommand, strings.TrimSuffix(reason+quoteAll(programs), ": "), "Send one command at a time.")
		}
	}
}
