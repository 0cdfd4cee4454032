package rules

import (
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

var hostedSettings = Rule{
	ID: "DESTRUCTIVE.HOSTED_SETTINGS", Severity: medium, Kind: kindCloud,
	Description:    "Removes secrets or settings that a service keeps, or pulls them over the local ones.",
	Recommendation: "Save the current values first, and pull into a new file.",
	Matches: []string{
		"netlify env:unset API_KEY", "gh secret delete NPM_TOKEN", "aws ssm delete-parameter --name /app/key",
		"vercel env pull", "heroku config -s > .env",
	},
	NonMatches: []string{
		"netlify env:list", "git config unset user.name", "conda env remove -n old", "vercel env pull /tmp/env",
	},
}

const (
	// platforms keep an application's variables and settings on their servers.
	platforms = "netlify ntl vercel vc heroku dokku fly flyctl railway render wrangler supabase firebase amplify " +
		"ampx eas " +
		"expo convex sst serverless sls pulumi esc gh glab circleci travis buildkite-agent aws gcloud az doctl cf eb " +
		"platform upsun scalingo clever koyeb deployctl modal databricks shopify forge twilio"
	// secretStores keep nothing but secrets.
	secretStores = "vault bao doppler infisical op bw bws pass gopass chamber dotenv-vault dotenvx lpass " +
		"secret-tool akeyless " +
		"keyring credstash berglas"

	secretNouns  = "secret secrets variable variables vars"
	settingNouns = "env envs environment config configs parameter parameters appsettings settings context keyvault " +
		"secretsmanager appconfig"
	removingVerbs = "rm remove delete del unset destroy purge clear erase"

	// textPrograms take words that are no subcommands.
	textPrograms = "grep egrep rg ag man cat ls touch mkdir cp mv rm find git make sed awk which tldr"
)

var settingsPhrases = []phrase{
	{programs: "amplify", words: "pull", rule: &hostedSettings},
	{programs: "shopify", words: "theme pull", rule: &hostedSettings},
	{programs: "consul", words: "kv delete", rule: &hostedSettings},
	{programs: "etcdctl", words: "del|rm", rule: &hostedSettings},
}

// subcommandWords returns the words of the first operands, which a colon or a dash may join, as in env:unset.
func subcommandWords(args []word.Value) (words []string) {
	const longestSubcommand = 5
	operands := 0
	for _, arg := range args {
		if opt.IsOption(arg.Text) || strings.Trim(arg.Text, "abcdefghijklmnopqrstuvwxyz0123456789:-") != "" {
			continue
		}
		words = append(words, place.Words(arg.Text)...)
		if operands++; operands == longestSubcommand {
			break
		}
	}
	return words
}

// checkHostedSettings judges any tool whose subcommand pairs a word for settings with one for removing or pulling.
// It reports whether that accounts for the call.
func (k *checker) checkHostedSettings(program string) bool {
	isStore, isPlatform := word.In(program, secretStores), word.In(program, platforms)
	mayName := func(v word.Value) bool { return word.Like(v.Text, "secret* var*") }
	if !isStore && !isPlatform && !slices.ContainsFunc(k.Args[:min(3, len(k.Args))], mayName) ||
		k.Builtin || k.Wrapper || word.In(program, textPrograms+" kubectl oc docker podman") || isDryRun(k.Args) {
		return false
	}
	words := subcommandWords(k.Args)
	// These edit the tool's own settings on this machine.
	if len(words) == 0 || word.In(program, "gcloud az gh glab aws doppler") && word.In(words[0], "config configure") {
		return false
	}
	isNoun := func(i int) bool {
		return i >= 0 && i < len(words) && (word.In(words[i], secretNouns) || isPlatform &&
			word.In(words[i], settingNouns))
	}
	for i, verb := range words {
		switch isAbout := isStore && i < 3 || isNoun(i-1) || isNoun(i+1) || isNoun(i-2) && words[i-1] == "versions"; {
		case word.In(verb, "get list ls show set add create put describe run exec") && !isNoun(i-1):
			return k.checkSettingsOptions(program)
		case !isAbout:
		case word.In(verb, removingVerbs):
			k.hitInstead(&hostedSettings, k.phraseRule(program), k.site.Span)
			return true
		case verb == "pull":
			k.checkPull()
			return true
		}
	}
	return k.checkSettingsOptions(program)
}

// checkSettingsOptions judges the tools that remove settings by an option, or write secrets to a file that one names.
func (k *checker) checkSettingsOptions(program string) bool {
	if !word.In(program, platforms) && !word.In(program, secretStores) {
		return false
	}
	const removing = "--replace-existing --clear-env-vars --remove-env-vars --clear-secrets --remove-secrets"
	removes := hasFlag(k.Args, removing) ||
		word.AnyIn(k.Args, "env:clone Variables={}") ||
		word.AnyIn(k.Args, secretNouns) && hasFlag(k.Args, "--remove --delete --unset")
	output, writes := opt.Spec{Valued: "-o --out-file --output-file"}.Parse(k.Args).Value("-o --out-file --output-file")
	if writes && k.holdsLocalSettings(output) || word.AnyIn(k.Args, "download") && len(k.Args) > 0 &&
		k.holdsLocalSettings(k.Args[len(k.Args)-1]) {
		k.at(Writes, word.Value{Text: word.Unknown}, func() { k.hit(&hostedSettings) })
	}
	k.hit(when(removes, &hostedSettings))
	return removes
}

// checkPull judges a pull of settings, which replaces the project's own unless it is given a new file.
func (k *checker) checkPull() {
	last := k.Args[len(k.Args)-1]
	_, name, _ := strings.Cut(last.Text, "=")
	if name != "" {
		last = last.With(name)
	}
	isFile := strings.ContainsAny(last.Text, "./")
	k.hit(when(!isFile || k.holdsLocalSettings(last), &hostedSettings))
}

func (k *checker) holdsLocalSettings(name word.Value) bool {
	t := k.classify(name)
	return (t.Secret() || word.Like(t.Base(), ".dev.vars .envrc *.tfvars local.settings.json")) &&
		t.Zone != place.Temp &&
		!place.HasWord(t.Base(), "new tmp remote pulled bak backup")
}

// checkPulledOver reports a service's secrets that are redirected over the local ones.
func (k *checker) checkPulledOver(r *shell.Redirect) {
	fetches := func(c *shell.Call) bool {
		return word.In(c.Program, platforms) || word.In(c.Program, secretStores) || word.In(c.Program, "kubectl sops")
	}
	if !r.Appends && slices.ContainsFunc(r.From, fetches) && k.holdsLocalSettings(r.Target) &&
		k.losesContents(true, r.Target, k.classify(r.Target), replaces) {
		k.hit(&hostedSettings)
	}
}
