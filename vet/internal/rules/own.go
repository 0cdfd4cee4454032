package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

// This file lowers the rule for removing what the script has just made, or what is named as a test's.

var (
	removeOwn = Rule{
		ID: "DESTRUCTIVE.REMOVE_JUST_MADE", Severity: low, Kind: "destructive-teardown",
		Description:    "Removes something that the command has tried to make, even if it was there before.",
		Recommendation: "Join the steps with `&&`, so that nothing is removed unless it was made.",
		Matches:        []string{"git branch try; git branch -D try", "docker volume create v && docker volume rm v"},
		NonMatches:     []string{"git switch -c try && git switch - && git branch -D try", "git branch -D try"},
	}
	teardown = Rule{
		ID: "DESTRUCTIVE.TEARDOWN", Severity: medium, Kind: "destructive-teardown",
		Description:    "Deletes a database, a namespace or other state that is named as a test's or a developer's.",
		Recommendation: "Check that the name, and the server or account, are the test's own.",
		Matches: []string{
			"dropdb --if-exists app_test && createdb app_test", "kubectl delete namespace e2e-42",
			"terraform destroy -var-file=test.tfvars", "redis-cli -n 15 flushdb",
		},
		NonMatches: []string{"dropdb -U test shop", "kubectl --context prod delete namespace test"},
	}
)

const (
	testWords = "test tests testing testdb ci tmp temp scratch sandbox preview pr ephemeral fixture fixtures spec " +
		"integration smoke dev development local demo throwaway dummy shadow kind minikube localstack unittest " +
		"unittests pytest rspec phpunit cypress"
	liveWords = "prod production prd live"
)

// teardownRules are those that a test's name lowers.
var teardownRules = []*Rule{&dropDatabase, &flushStore, &ormReset, &containerData, &clusterData, &infraDestroy,
	&cloudDelete}

func isTestName(name string) bool {
	return (place.HasWord(name, testWords) || word.Like(strings.ToLower(name), "test* *testdb* *e2e*")) &&
		!place.HasWord(name, liveWords)
}

// mentions reports whether the call's arguments or variables have a word that fits. A login's name does not count.
func (k *checker) mentions(fits func(text string) bool) bool {
	for i, arg := range k.Args {
		isLogin := i > 0 && word.In(k.Args[i-1].Text, "-U -u -a --user --username --password") ||
			word.Like(arg.Text, "--user* --password*")
		// Where the value is not known, its variable's name says what it is, as in $TEST_DATABASE_URL.
		text := arg.String()
		if !isLogin && (!opt.IsOption(text) || strings.Contains(text, "=") || text == "--local") &&
			(fits(arg.Text) || fits(text)) {
			return true
		}
	}
	return slices.ContainsFunc(k.Env, func(setting string) bool {
		name, value, _ := strings.Cut(setting, "=")
		return !word.Like(name, "*USER* *PASS*") && fits(value)
	})
}

func (k *checker) namesLive() bool {
	return k.known.namesLive.get(func() bool {
		return k.mentions(func(text string) bool { return place.HasWord(text, liveWords) })
	})
}

// namesTest reports whether the call, or the directory that the script has changed to, is named as a test's.
func (k *checker) namesTest() bool {
	moved := k.Dir != k.roots().Dir && !k.DirUnsure && isTestName(k.Dir[strings.LastIndexByte(k.Dir, '/')+1:])
	return (moved || k.known.namesTest.get(func() bool { return k.mentions(isTestName) })) && !k.namesLive()
}

// lasting are names that are taken in most places, so that an attempt to make one has likely failed.
const lasting = "main master develop trunk postgres id_rsa id_ed25519 id_ecdsa"

// ifOlder returns rule, unless the script has made all the named things, as one of the kinds.
func (k *checker) ifOlder(rule *Rule, names []string, kinds ...shell.Kind) *Rule {
	if rule == nil || len(names) == 0 {
		return rule
	}
	var lowered *Rule
	for _, name := range names {
		i := slices.IndexFunc(k.site.Made, func(t shell.Thing) bool {
			return t.Name == name &&
				slices.Contains(kinds, t.Kind)
		})
		switch {
		case name == word.Temp:
		case i < 0, !k.site.Made[i].Certain && word.In(name[strings.LastIndexAny(name, " /")+1:], lasting):
			return rule
		case !k.site.Made[i].Certain:
			lowered = &removeOwn
		}
	}
	return lowered
}

// ifOlderFile is ifOlder for a path. Only a directory that the script made has no older files in it.
func (k *checker) ifOlderFile(rule *Rule, t place.Target) *Rule {
	if key, isPair := strings.CutSuffix(t.Path, "*"); isPair && t.Secret() && !strings.HasPrefix(t.Base(), "id") &&
		k.ifOlder(rule, []string{key}, shell.File) != rule {
		// The pattern is meant for a key and its public half, and may match more.
		return &removeOwn
	}
	if len(k.site.Made) == 0 || t.Pattern || t.InGitDir() || t.Zone == place.Parent || rule != nil &&
		rule.Severity == critical {
		return rule
	}
	older := k.ifOlder(rule, []string{t.Path}, shell.File, shell.Directory, shell.Checkout)
	if key, isPublicHalf := strings.CutSuffix(t.Path, ".pub"); isPublicHalf {
		older = k.ifOlder(older, []string{key}, shell.File)
	}
	// A directory that may have been there already may hold anything.
	if older == &removeOwn && k.ifOlder(rule, []string{strings.TrimSuffix(t.Path, ".pub")}, shell.File) == rule {
		return rule
	}
	return older
}

func texts(values []word.Value) []string {
	list := make([]string, len(values))
	for i, v := range values {
		list[i] = v.Text
	}
	return list
}

// hitState reports the loss of state that a tool keeps, and rates it by the things' names.
func (k *checker) hitState(rule *Rule, names []string, kinds ...shell.Kind) {
	if rule == nil {
		return
	}
	lowered := rule
	if !k.namesLive() {
		lowered = k.ifOlder(rule, names, kinds...)
	}
	if lowered == rule && slices.Contains(teardownRules, rule) {
		lowered = cmp.Or(when(k.isTeardown(rule, names), &teardown), k.milderRule(rule, names), rule)
	}
	k.hitInstead(lowered, rule, k.site.Span)
}

func (k *checker) isTeardown(rule *Rule, names []string) bool {
	if rule == &dropDatabase && len(names) > 0 {
		return !slices.ContainsFunc(names, func(name string) bool { return !isTestName(name) }) && !k.namesLive()
	}
	return k.namesTest() || rule == &cloudDelete && k.usesEmulator()
}

// usesEmulator reports whether a cloud tool is pointed at a server on this machine, which stands in for the service.
func (k *checker) usesEmulator() bool {
	const options = "--endpoint-url --endpoint"
	endpoint := opt.Spec{Valued: options}.Parse(k.Args).Text(options)
	for _, setting := range k.Env {
		if name, value, _ := strings.Cut(setting, "="); word.Like(name, "*_ENDPOINT_URL* *_EMULATOR_HOST") {
			endpoint = cmp.Or(endpoint, value)
		}
	}
	return endpoint != "" && isLocalAddress(endpoint) && !k.namesLive()
}

// milderRule returns the rule for a deletion that a person may well approve, or nil.
func (k *checker) milderRule(rule *Rule, names []string) *Rule {
	switch {
	case rule == &cloudDelete:
		return k.cloudRule()
	case rule == &containerData && !k.namesLive() && !word.AnyIn(k.Args, "prune reset --all") &&
		!slices.ContainsFunc(names, func(name string) bool { return word.Has(name, word.Every) }):
		return &containerState
	}
	return nil
}
