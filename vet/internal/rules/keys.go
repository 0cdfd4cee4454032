package rules

import (
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

var (
	keyRead = Rule{
		ID: "SUSPICIOUS.PRIVATE_KEY_READ", Severity: medium, Kind: "secret-read",
		Description:    "Prints, copies, packs or exports a private key or a stored login.",
		Recommendation: "Use the public half, or give the key's path to the program that needs it.",
		Matches: []string{
			"tar czf /tmp/k.tgz ~/.gnupg", "cat ~/.ssh/id_ed25519", "base64 < ~/.ssh/id_rsa", "cp -r ~/.ssh /tmp/keys",
			"gpg --export-secret-keys -a",
		},
		NonMatches: []string{
			"cat ~/.ssh/id_ed25519.pub", "ssh -i ~/.ssh/id_rsa host", "grep Host ~/.ssh/config", "ls -l ~/.ssh",
			"openssl genrsa -out a.key && cat a.key",
		},
	}
	agentSettings = Rule{
		ID: "SUSPICIOUS.AGENT_SETTINGS", Severity: medium, Kind: "agent-settings",
		Description:    "Changes the settings of a coding agent or of cordon, which say what the agent may do.",
		Recommendation: "Show the change to a person, and let them make it.",
		Matches: []string{
			"echo '{}' > ~/.claude/settings.json", "sed -i /deny/d .claude/settings.local.json",
			"rm ~/.config/cordon/config.yaml", "claude mcp add x -- ./server", "cordon approve 7",
		},
		NonMatches: []string{"cat ~/.claude/settings.json", "cp .mcp.json .mcp.json.bak", "claude mcp list"},
	}
)

const agents = "claude codex gemini qwen opencode cursor-agent copilot"

var keyPhrases = []phrase{
	{programs: "gpg gpg2", with: "--export-secret-key --export-secret-keys --export-secret-subkeys", rule: &keyRead},
	{programs: "security", words: "export|dump-keychain", rule: &keyRead},
	{programs: "bw", words: "export", rule: &keyRead},

	{programs: agents, words: "mcp|config|plugin|extensions|features " + agentVerbs, rule: &agentSettings},
	{programs: "cordon", words: "disable|directory.add|command.*", with: "--audit --config", rule: &agentSettings},
	{programs: "cordon", words: "approve|init", rule: &agentSettings},
	{
		programs: "cordon", words: "config|token|hook|approvals " + agentVerbs + "|create|revoke|approve",
		rule: &agentSettings,
	},
}

const agentVerbs = "add*|set|unset|edit|remove|rm|install|uninstall|enable|disable|reset*"

const (
	printers = "cat tac less more bat head tail nl base64 base32 xxd od hexdump strings rev cut pv gzip xz bzip2 " +
		"zstd " +
		"pbcopy xclip xsel wl-copy qrencode"
	// searchers take a pattern or a program as their first operand.
	searchers = "grep egrep fgrep rg awk sed jq"
	packers   = "tar gtar bsdtar zip 7z 7za rar cpio"
	copiers   = "cp rsync ditto install scp"
)

// checkKeyRead judges the programs that show a file's contents, or make a copy of it.
func (k *checker) checkKeyRead(program string) {
	for _, operand := range k.filesRead(program) {
		t := k.classify(operand)
		switch outside := t.Zone == place.Home || t.Zone == place.System; {
		case t.PrivateKey(), t.Zone == place.Home && t.Rel == "" && !t.Contents && word.In(program, packers) &&
			!hasFlag(k.Args, "-x -X --exclude --exclude-from"):
			k.hitKeyRead(operand, t)
		case outside && word.In(program, "cat less more") && t.Rel != "" && t.Secret() && t.Path != "/etc/passwd":
			k.at(Reads, operand, func() { k.hit(&secretRead) })
		}
	}
}

func (k *checker) hitKeyRead(operand word.Value, t place.Target) {
	if k.ifOlderFile(&keyRead, t) == &keyRead {
		k.at(Reads, operand, func() { k.hitInstead(&keyRead, &secretRead, k.site.Span) })
	}
}

// filesRead returns the operands whose contents a call shows, packs, or copies out of their place.
func (k *checker) filesRead(program string) []word.Value {
	switch {
	case word.In(program, printers):
		return opt.Spec{}.Parse(k.Args).Operands
	case word.In(program, searchers):
		parsed := opt.Spec{Valued: "-e -f -A -B -C -m -g --include --exclude --exclude-dir --glob"}.Parse(k.Args)
		if parsed.Has("-l -L -c -q -i") && (program == "sed" || parsed.Has("-l -L -c -q")) ||
			len(parsed.Operands) == 0 {
			return nil
		}
		if parsed.Has("-e -f") {
			return parsed.Operands
		}
		return parsed.Operands[1:]
	case word.In(program, packers):
		return k.filesPacked(program)
	case word.In(program, copiers):
		operands := opt.Spec{Valued: "-i -e -m -o -g -F --exclude --include"}.Parse(k.Args).Operands
		if len(operands) < 2 {
			return nil
		}
		// Installing a key, and keeping a copy beside it, take it nowhere. A key of the project's is not the user's
		// own.
		to := k.classify(operands[len(operands)-1])
		return slices.DeleteFunc(slices.Clone(operands[:len(operands)-1]), func(v word.Value) bool {
			from := k.classify(v)
			return from.Zone == place.Project || to.Zone == from.Zone &&
				(to.PrivateKey() || place.HasWord(to.Base(), "backup bak old"))
		})
	case word.Like(program, "python* node ruby perl php"):
		return openedFiles(word.Join(k.Args) + k.Stdin)
	case program == "dd":
		return opt.Spec{OneDash: true}.Parse(dashed(k.Args)).Values("-if")
	case program == "openssl" && len(k.Args) > 0 && word.In(k.Args[0].Text, "rsa ec pkey pkcs8 pkcs12 enc base64"):
		parsed := opt.Spec{OneDash: true, Valued: "-in -inkey -out"}.Parse(k.Args)
		if parsed.Has("-export") {
			return slices.DeleteFunc(parsed.Values("-inkey"), func(v word.Value) bool {
				// Bundling a key of the project's with its certificate is routine.
				return k.classify(v).Zone == place.Project
			})
		}
		if !parsed.Has("-pubout -pubin -nokeys -out") && (!parsed.Has("-noout") || parsed.Has("-text")) {
			return parsed.Values("-in")
		}
	}
	return nil
}

// openedFiles returns the files in ~/.ssh that a program in another language names just after a call that reads.
func openedFiles(program string) (files []word.Value) {
	const nearby, maxFiles = 48, 4
	for len(files) < maxFiles {
		before, after, found := strings.Cut(program, ".ssh/")
		if !found {
			break
		}
		name := after[:max(0, strings.IndexAny(after, `'"`))]
		if call := before[max(0, len(before)-nearby):]; word.Like(call, "*open(* *readFile* *.read(* *Path(*") &&
			name != "" {
			files = append(files, word.Value{Text: word.Home + "/.ssh/" + name})
		}
		program = after[len(name):]
	}
	return files
}

// dashed spells the operands of dd as options.
func dashed(args []word.Value) []word.Value {
	options := make([]word.Value, len(args))
	for i, arg := range args {
		options[i] = arg.With("-" + arg.Text)
	}
	return options
}

func (k *checker) filesPacked(program string) []word.Value {
	if !word.Like(program, "*tar") {
		operands := opt.Spec{Valued: "-x -P"}.Parse(k.Args).Operands
		return operands[min(1, len(operands)):]
	}
	parsed := k.tarOptions()
	if !parsed.Has("-c -r -u --create --append --update") {
		return nil
	}
	files := slices.Clone(parsed.Operands)
	for i, file := range files {
		if dir := parsed.Text("-C --directory"); dir != "" {
			files[i] = file.With(place.Resolve(place.Resolve(k.Dir, dir), file.Text))
		}
	}
	return files
}

// checkKeyInput judges a key that the shell opens for a program that shows it.
func (k *checker) checkKeyInput(r *shell.Redirect) {
	// With no program of its own, this is $(<file), or the input of a loop.
	shows := r.After >= len(k.script.Calls) || k.script.Calls[r.After].Span.Start < r.Span.Start ||
		word.In(k.script.Calls[r.After].Program, printers)
	if t := k.classify(r.Target); shows && t.PrivateKey() {
		k.hitKeyRead(r.Target, t)
	}
}
