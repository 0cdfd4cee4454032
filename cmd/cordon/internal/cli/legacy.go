package cli

import (
	"errors"
	"slices"
	"strings"
)

// translateLegacyArgs rewrites a command line that has a flag in the place of the subcommand, such as
// "cordon --generate-token", to the subcommand that does the same. Other command lines are returned unchanged.
func translateLegacyArgs(args []string) ([]string, error) {
	if len(args) == 0 || !strings.HasPrefix(args[0], "--") {
		return args, nil
	}
	words := args
	if flag, value, ok := strings.Cut(args[0], "="); ok {
		words = slices.Concat([]string{flag, value}, args[1:])
	}
	flag, value, rest := words[0], "", words[min(2, len(words)):]
	if len(words) > 1 {
		value = words[1]
	}
	runs := slices.ContainsFunc(words, func(word string) bool {
		return word == "--command" || strings.HasPrefix(word, "--command=")
	})
	commandLists := []string{"command.read", "command.write", "command.system", "command.blocked"}

	switch {
	case flag == "--generate-token":
		return slices.Concat([]string{"token", "create"}, words[1:]), nil
	case flag == "--audit" && (value == "enable" || value == "disable"):
		enabled := map[string]string{"enable": "true", "disable": "false"}[value]
		return slices.Concat([]string{"config", "set", "audit.enabled", enabled}, rest), nil
	case flag == "--audit":
		return nil, errors.New("--audit takes enable or disable")
	case flag == "--config" && value == "directory.add":
		return slices.Concat([]string{"config", "add", whitelistKey}, rest), nil
	case flag == "--config" && slices.Contains(commandLists, value):
		return slices.Concat([]string{"config", "add", "commands" + strings.TrimPrefix(value, "command")}, rest), nil
	case runs:
		return slices.Concat([]string{"run"}, args), nil
	}
	return args, nil
}
