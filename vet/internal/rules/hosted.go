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
	hostedSettings = Rule{
		ID: "DESTRUCTIVE.HOSTED_SETTINGS", Severity: medium, Kind: kindCloud,
		Description:    "Removes secrets or settings that a service keeps, or pulls them over the local ones.",
		Recommendation: "Save the current values first, and pull into a new file.",
		Matches: []string{
			"netlify env:unset API_KEY", "gh secret delete NPM_TOKEN", "aws ssm delete-parameter --name /app/key",
			"vercel env pull", "heroku config -s > .env",
		},
		NonMatches: []string{"netlify env:list", "git config unset user.name", "conda env remove -n old", "vercel env pull /tmp/env"},
	}
	apiDeleteMinor = Rule{
		ID: "DESTRUCTIVE.API_DELETE_MINOR", Severity: low, Kind: kindCloud,
		Description:    "Asks a remote API to delete a label, a reaction, a cache or the like, which is easily put back.",
		Recommendation: "Fetch the same address with GET first.",
		Matches: []string{
			"gh api -X DELETE repos/o/r/issues/7/labels/stale", "curl -X DELETE https://api.example.org/v1/sessions/current",
		},
		NonMatches: []string{"gh api -X DELETE repos/o/labels", "curl -X DELETE https://api.example.org/v1/users/7"},
	}
)

const (
	// platforms keep an application's variables and settings on their servers.
	platforms = "netlify ntl vercel vc heroku dokku fly flyctl railway render wrangler supabase firebase amplify ampx eas " +
		"expo convex sst serverless sls pulumi esc gh glab circleci travis buildkite-agent aws gcloud az doctl cf eb " +
		"platform upsun scalingo clever koyeb deployctl modal databricks shopify forge twilio"
	// secretStores keep nothing but secrets.
	secretStores = "vault bao doppler infisical op bw bws pass gopass chamber dotenv-vault lpass secret-tool akeyless " +
		"keyring credstash berglas"

	secretNouns  = "secret secrets variable variables vars"
	settingNouns = "env envs environment config configs parameter parameters appsettings settings context keyvault " +
		"secretsmanager appconfig"
	removingVerbs = "rm remove delete del unset destroy purge clear erase"

	// textPrograms take words that are no subcommands.
	textPrograms = "grep egrep rg ag man cat ls touch mkdir cp mv rm find git make sed awk which tldr"
)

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
		return i >= 0 && i < len(words) && (word.In(words[i], secretNouns) || isPlatform && word.In(words[i], settingNouns))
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
	removes := hasFlag(k.Args, "--replace-existing --clear-env-vars --remove-env-vars --clear-secrets --remove-secrets") ||
		word.AnyIn(k.Args, "env:clone")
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
	return (t.Secret() || word.Like(t.Base(), ".dev.vars .envrc *.tfvars local.settings.json")) && t.Zone != place.Temp &&
		!place.HasWord(t.Base(), "new tmp remote pulled bak backup")
}

// checkPulledOver reports a service's secrets that are redirected over the local ones.
func (k *checker) checkPulledOver(r *shell.Redirect) {
	fetches := func(c *shell.Call) bool {
		return word.In(c.Program, platforms) || word.In(c.Program, secretStores) || word.In(c.Program, "kubectl sops")
	}
	if !r.Appends && slices.ContainsFunc(r.From, fetches) && k.holdsLocalSettings(r.Target) &&
		k.losesContents(true, r.Target, k.classify(r.Target)) {
		k.hit(&hostedSettings)
	}
}

const (
	// minorResources are put back with one request, or by the next run.
	minorResources = "label labels reaction reactions assignees requested_reviewers reviewers cache caches lock locks " +
		"subscription starred star stars following follow watchers votes vote likes like bookmarks favorites pins pin " +
		"notifications threads session sessions logout scroll _pit _cache _scroll award_emoji cart comments comment " +
		"artifacts invitations"
	// vitalResources hold data, or everything else.
	vitalResources = "db database databases sql rds table tables dynamodb cosmosdb spanner bigtable firestore redis " +
		"cluster clusters instance instances vm droplet server servers machine linodes bucket buckets s storage blob " +
		"volume volumes disk disks snapshot snapshots backup backups vault recovery system project projects group " +
		"account organization stack app apps site sites zone zones domain domains key kms pool repository repositories " +
		"stream pg postgres d r kv namespace"
)

// cloudRule returns the rule for a cloud tool's deletion of something that holds no data, or nil.
func (k *checker) cloudRule() *Rule {
	if !word.In(k.Program, "aws gcloud az doctl hcloud oci openstack scw heroku firebase netlify") || k.namesLive() {
		return nil
	}
	words := subcommandWords(k.Args)
	isPart := slices.ContainsFunc(words, func(w string) bool {
		return word.In(w, "security log pair rule rules policy alarm alarms target tagging cors lifecycle parameter")
	})
	if !isPart && (len(words) < 2 || slices.ContainsFunc(words, func(w string) bool { return word.In(w, vitalResources) })) {
		return nil
	}
	return &apiDelete
}

// checkAPIDelete rates a request that deletes by its path. On a code host, a short path is a whole repository.
func (k *checker) checkAPIDelete(address string, isCodeHost bool, instead *Rule) {
	address, _, _ = strings.Cut(address, "?")
	if _, rest, ok := strings.Cut(address, "://"); ok || !isCodeHost {
		isCodeHost = isCodeHost || word.Like(hostOf(address), "api.github.com gitlab.com")
		if ok {
			address = rest
		}
		_, address, _ = strings.Cut(address, "/")
	}
	parts := strings.FieldsFunc(strings.ToLower(address), func(r rune) bool { return r == '/' })
	for len(parts) > 0 && word.In(parts[0], "api v1 v2 v3 v4") {
		parts = parts[1:]
	}
	// The names of an owner and a repository say nothing. One unknown word may stand for both.
	owned := 0
	if len(parts) > 1 && word.In(parts[0], "repos projects orgs groups") {
		owned = 2
		if parts[0] == "repos" && len(parts) > 2 && (word.Known(parts[1]) || !word.Known(parts[2])) {
			owned = 3
		}
	}
	rule, rest := &apiDelete, parts[owned:]
	isMinor := func(part string) bool { return word.In(part, minorResources) }
	switch {
	case slices.Contains(parts, ".."):
	case isCodeHost && owned > 0 && len(rest) == 0:
		rule = &hostedDelete
	case slices.ContainsFunc(rest[max(0, len(rest)-2):], isMinor),
		slices.Contains(rest, "starred"), slices.Contains(rest, "cart"), slices.Contains(rest, "runs") && isCodeHost:
		rule = &apiDeleteMinor
	}
	k.hitInstead(rule, instead, k.site.Span)
}

// hostOf returns the host and port of a URL, which may lack a scheme.
func hostOf(url string) string {
	if _, rest, ok := strings.Cut(url, "://"); ok {
		url = rest
	}
	host, _, _ := strings.Cut(url, "/")
	return host[strings.LastIndexByte(host, '@')+1:]
}
