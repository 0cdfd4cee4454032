package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/word"
)

var apiDeleteMinor = Rule{
	ID: "DESTRUCTIVE.API_DELETE_MINOR", Severity: low, Kind: kindCloud,
	Description:    "Asks a remote API to delete a label, a reaction, a cache or the like, which is easily put back.",
	Recommendation: "Fetch the same address with GET first.",
	Matches: []string{
		"gh api -X DELETE repos/o/r/issues/7/labels/stale",
		"curl -X DELETE https://api.example.org/v1/sessions/current",
	},
	NonMatches: []string{"gh api -X DELETE repos/o/labels", "curl -X DELETE https://api.example.org/v1/users/7"},
}

const (
	// minorResources are put back with one request, or by the next run.
	minorResources = "label labels reaction reactions assignees requested_reviewers reviewers cache caches lock " +
		"locks " +
		"subscription starred star stars following follow watchers votes vote likes like bookmarks favorites pins " +
		"pin " +
		"notifications threads session sessions logout scroll _pit _cache _scroll award_emoji cart comments comment " +
		"artifacts invitations approve"
	// vitalResources hold data, or everything else.
	vitalResources = "db database databases sql rds table tables dynamodb cosmosdb spanner bigtable firestore redis " +
		"cluster clusters instance instances vm droplet server servers machine linodes bucket buckets s storage blob " +
		"volume volumes disk disks snapshot snapshots backup backups vault recovery system project projects group " +
		"account organization stack app apps site sites zone zones domain domains key kms pool repository " +
		"repositories " +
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
	if !isPart && (len(words) < 2 || slices.ContainsFunc(words,
		func(w string) bool { return word.In(w, vitalResources) })) {
		return nil
	}
	return &apiDelete
}

// checkRawRequest judges the subcommand with which a service's own tool sends any request, such as "az rest".
func (k *checker) checkRawRequest() {
	args, ok := opt.After(k.Args, "rest|api|curl")
	if !ok {
		return
	}
	parsed := opt.Spec{Valued: "-X -m -u -H -b -d --method --request --url --uri --header --headers --body"}.Parse(args)
	if strings.EqualFold(parsed.Text("-X -m --method --request"), "DELETE") {
		k.checkAPIDelete(cmp.Or(parsed.Text("-u --url --uri"), parsed.Operand(0)), k.Program == "hub", &apiDelete)
	}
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
		slices.Contains(rest, "starred"), slices.Contains(rest, "cart"),
		isCodeHost && (slices.Contains(rest, "runs") || slices.Contains(rest, "notes")):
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

func isLocalAddress(url string) bool {
	host := hostOf(url)
	if name, _, _ := strings.Cut(host, ":"); !strings.HasPrefix(host, "[::1]") {
		return name == "" || word.Like(name, "localhost *.localhost 127.0.0.1 0.0.0.0")
	}
	return true
}

// deletesRemotely judges an HTTP request. One to a local server is taken for a developer's
// test, unless it is to the port of a search index or a document store.
func deletesRemotely(method, url, body string) bool {
	if isLocalAddress(url) && !word.Like(url, "*:9200* *:5984* *:6333*") {
		return false
	}
	if strings.EqualFold(method, "DELETE") || strings.Contains(url, "_delete_by_query") {
		return true
	}
	return word.Like(mutationFields(strings.ToLower(body)), "*delete* *destroy* *purge* *drop*")
}

// mutationFields returns the fields of a GraphQL mutation without their arguments, which are data.
func mutationFields(body string) string {
	_, mutation, _ := strings.Cut(body, "mutation")
	_, mutation, _ = strings.Cut(mutation, "{")
	var fields strings.Builder
	braces, parentheses := 1, 0
	for i := 0; i < len(mutation) && braces > 0; i++ {
		switch c := mutation[i]; {
		case c == '(':
			parentheses++
		case c == ')':
			parentheses = max(0, parentheses-1)
		case parentheses > 0:
		case c == '{':
			braces++
		case c == '}':
			braces--
		case braces == 1:
			fields.WriteByte(c)
		}
	}
	return fields.String()
}
