package vet

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/vet/internal/rules"
)

var update = flag.Bool("update", false, "rewrite docs/rules.md from the catalogue")

func ruleIDs(r Report) []string {
	ids := make([]string, len(r.Findings))
	for i, f := range r.Findings {
		ids[i] = f.RuleID
	}
	return ids
}

func TestRuleExamples(t *testing.T) {
	for _, rule := range rules.Catalogue {
		t.Run(rule.ID, func(t *testing.T) {
			if len(rule.Matches) == 0 || len(rule.NonMatches) == 0 || rule.Description == "" || rule.Recommendation == "" {
				t.Fatal("a rule needs a description, a recommendation and examples of both kinds")
			}
			for _, command := range rule.Matches {
				if r := Command(command); !slices.Contains(ruleIDs(r), rule.ID) || r.ParseError != nil {
					t.Errorf("%q: want a match, got %v: %s", command, ruleIDs(r), r.Summary)
				}
			}
			for _, command := range rule.NonMatches {
				if r := Command(command); slices.Contains(ruleIDs(r), rule.ID) || r.ParseError != nil {
					t.Errorf("%q: want no match, got %v: %s", command, ruleIDs(r), r.Summary)
				}
			}
		})
	}
}

// Users of bash-vet-mcp match on these, so they can never change.
const inheritedRules = `DESTRUCTIVE.RM_RECURSIVE_ROOT critical destructive-rm
DESTRUCTIVE.RM_RECURSIVE_VAR medium destructive-rm
DESTRUCTIVE.RM_NO_PRESERVE critical destructive-rm
DESTRUCTIVE.DD_TO_DEVICE critical destructive-disk
DESTRUCTIVE.MKFS critical destructive-disk
DESTRUCTIVE.WIPEFS high destructive-disk
DESTRUCTIVE.SHRED high destructive-rm
DESTRUCTIVE.REDIRECT_TO_DEVICE high destructive-disk
DESTRUCTIVE.RM_CURRENT_DIR high destructive-rm
DESTRUCTIVE.FIND_EXEC_RM high destructive-rm
PACKAGE.APT_REMOVE_GLOB high package-glob-remove
PACKAGE.YUM_REMOVE_GLOB high package-glob-remove
PACKAGE.PACMAN_RNS_GLOB high package-glob-remove
PACKAGE.BREW_UNINSTALL_FORCE medium package-glob-remove
PRIVILEGED.CHMOD_777_ROOT high privileged-recursive
PRIVILEGED.CHOWN_ROOT_ROOT high privileged-recursive
PRIVILEGED.SUDO_GLOB_REMOVE high privileged-recursive
SHUTDOWN.CHAINED_REBOOT medium shutdown-chained
EXFIL.CURL_PIPE_BASH high exfil-curl-pipe
EXFIL.WGET_PIPE_BASH high exfil-curl-pipe
EXFIL.BASE64_PIPE_SHELL high exfil-curl-pipe
DATABASE.DROP_DATABASE high database-destructive
DATABASE.DROP_TABLE medium database-destructive
DATABASE.TRUNCATE medium database-destructive
GIT.PUSH_FORCE medium git-destructive
GIT.RESET_HARD medium git-destructive
GIT.CLEAN_FDX medium git-destructive
GIT.FILTER_BRANCH medium git-destructive
SUSPICIOUS.FORK_BOMB critical fork-bomb
SUSPICIOUS.YES_PIPE_INSTALL low auto-confirm`

var families = []string{"DESTRUCTIVE", "PACKAGE", "PRIVILEGED", "SHUTDOWN", "EXFIL", "DATABASE", "GIT", "SUSPICIOUS"}

func TestCatalogue(t *testing.T) {
	list := new(Vetter).Rules()
	for i, want := range strings.Split(inheritedRules, "\n") {
		if got := fmt.Sprint(list[i].ID, " ", list[i].Severity, " ", list[i].PatternKind); got != want {
			t.Errorf("rule %d is %q, want %q", i+1, got, want)
		}
	}
	seen := map[string]bool{}
	for _, rule := range list {
		family, _, _ := strings.Cut(rule.ID, ".")
		if seen[rule.ID] || !slices.Contains(families, family) || rule.Severity.validate() != nil {
			t.Errorf("%s is a duplicate, or has an unknown family or severity", rule.ID)
		}
		seen[rule.ID] = true
	}
}

func TestRulesPageIsCurrent(t *testing.T) {
	const page = "../docs/rules.md"
	want := rulesPage()
	if *update {
		if err := os.WriteFile(page, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(page)
	if err != nil || string(got) != want {
		t.Fatalf("docs/rules.md is stale (read error: %v); run: go test ./vet -update", err)
	}
}

func rulesPage() string {
	var b strings.Builder
	fmt.Fprintf(&b, `# Rules

<!-- Generated from vet/internal/rules by "go test ./vet -update". Do not edit. -->

The vetter has %d rules in eight families. The tests run every example on this page. A command listed as
not matching one rule may still match another. [Vetting](vetting.md) explains verdicts and overrides.
`, len(rules.Catalogue))
	for _, family := range families {
		members := slices.DeleteFunc(slices.Clone(rules.Catalogue), func(r *rules.Rule) bool {
			return !strings.HasPrefix(r.ID, family+".")
		})
		fmt.Fprintf(&b, "\n## %s\n", family)
		for _, r := range members {
			fmt.Fprintf(&b, "\n### %s\n\n**%s**, `%s`. %s %s\n\n```sh\n# Matches\n%s\n# Does not match\n%s\n```\n",
				r.ID, r.Severity, r.Kind, r.Description, r.Recommendation, strings.Join(r.Matches, "\n"), strings.Join(r.NonMatches, "\n"))
		}
	}
	return b.String()
}
