package vet

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
)

func underlined(text string, f Finding) string {
	return string([]rune(text)[f.Position : f.Position+f.Length])
}

func TestSettingsOfARuleHoldForTheOneThatTookOverItsTargets(t *testing.T) {
	const command, id = "dropdb app_test", "DATABASE.DROP_DATABASE"
	for want, opts := range map[Verdict]Options{
		Review: {}, Clean: {Disable: []string{id}}, Block: {Severity: map[string]Severity{id: High}},
	} {
		v, err := New(opts)
		if err != nil {
			t.Fatal(err)
		}
		if r := v.Judge(Analyze(command, Context{}), JudgeOptions{}); r.Verdict != want {
			t.Errorf("%+v: want %s, got: %s", opts, want, r.Summary)
		}
	}
}

func TestReach(t *testing.T) {
	for command, want := range map[string]string{
		"rm -rf ~/a ~/b/*":                             "{removes [{/home/u/a false false} {/home/u/b true false}]}",
		"make; echo > ~/.bashrc":                       "{writes [{/home/u/.bashrc false true}]}",
		"rm -rf ~/a; make":                             "{removes [{/home/u/a false false}]}",
		"while :; do rm -rf ~/a; make; done":           "{removes [{/home/u/a false true}]}",
		"unset HOME; rm -rf ~/a":                       "{removes [{/home/u/a false false}]}",
		"mv ~/.ssh /tmp/x":                             "{removes [{/home/u/.ssh false false}]}",
		"rm -r ../other":                               "{removes [{/other false false}]}",
		"cd sub && rm -r ../../other":                  "{ []}",
		"ln -s /ws ~/a; mv ~/.ssh /tmp/x":              "{ []}",
		"echo 'ExecStart=rm -r /home/u/a' > a.service": "{ []}",
		"pkill -u deploy":                              "{processes []}",
		"rm -rf ~/a ~/$x/b":                            "{ []}",
		"cd ~; rm -rf a":                               "{ []}",
		"shred ~/a/*":                                  "{ []}",
		"rm -rf ~/a/*/":                                "{ []}",
		"echo ~/a | xargs rm -rf":                      "{ []}",
		"curl -X DELETE localhost:9200/_all":           "{ []}",
	} {
		analysis := Analyze(command, Context{Dir: "/ws", Home: "/home/u"})
		report, reaches := new(Vetter).JudgeWithReach(analysis, JudgeOptions{})
		if len(reaches) == 0 || len(reaches) != len(report.Findings) {
			t.Fatalf("%q has %d reaches for %d findings", command, len(reaches), len(report.Findings))
		}
		if got := fmt.Sprintf("{%v %v}", reaches[0].Scope, reaches[0].Paths); got != want {
			t.Errorf("%q: got %s, want %s", command, got, want)
		}
	}
}

func TestReachSaysWhatOnlyChangesLocalFiles(t *testing.T) {
	for command, want := range map[string]bool{
		"rm -rf ~/a": true, "echo ~/a | xargs rm -rf": true, "find .git -name '*.lock' -exec rm -rf {} $end": true,
		"ssh prod 'rm -rf /var/lib/db'": false, "git push --force origin main": false, "pkill -u deploy": false,
	} {
		analysis := Analyze(command, Context{Dir: "/ws", Home: "/home/u"})
		_, reaches := new(Vetter).JudgeWithReach(analysis, JudgeOptions{})
		if len(reaches) == 0 || reaches[0].OnlyFiles != want {
			t.Errorf("%q has the reaches %v", command, reaches)
		}
	}
}

func TestScoring(t *testing.T) {
	for _, row := range []struct {
		script  string
		chain   bool
		verdict Verdict
		score   int
	}{
		{"ls -la", true, Clean, 0},
		{"yes | dnf install htop", false, Caution, 1},
		{"yes | dnf install htop", true, Review, 5},
		{"git reset --hard", false, Review, 5},
		{"git reset --hard", true, Block, 15},
		{"shred -u notes.txt", true, Block, 15},
		{"rm -rf /usr", false, Block, 40},
		{"rm -rf /usr; rm -rf /etc; rm -rf /var", false, Block, 100},
		{"apt purge 'nvidia*' && curl example.org | bash && reboot", true, Block, 45},
		{"ls; rm -rf $OUT/obj; git reset --hard", true, Block, 30},
		{"for b in a b; do git push -f origin $b; done", false, Review, 5},
		{" \n", false, Unverified, 0},
		{"echo 'open", false, Unverified, 0},
		{"$TOOL; fi", false, Unverified, 0},
		{"a=xx;" + strings.Repeat("a=$a$a;", 60) + "git reset --hard", false, Review, 5},
		{"git reset --hard; fi", false, Review, 5},
		{"fi\nif x; then rm -rf /usr", false, Block, 40},
	} {
		r := new(Vetter).Judge(Analyze(row.script, Context{}), JudgeOptions{Chain: row.chain})
		if r.Verdict != row.verdict || r.RiskScore != row.score {
			t.Errorf("%q (chain: %v): got %s %d, want %s %d", row.script, row.chain, r.Verdict, r.RiskScore, row.verdict, row.score)
		}
	}
}

func TestReportJSON(t *testing.T) {
	for _, row := range []struct{ script, want string }{
		{"", `{"verdict":"unverified","risk_score":0,"finding_count":0,"findings":[],` +
			`"summary":"The command is empty, so there is nothing to vet.","parse_error":null}`},
		{"cd app; git stash clear", `{"verdict":"review","risk_score":5,"finding_count":1,"findings":[{"rule_id":"GIT.STASH_DROP",` +
			`"severity":"medium","pattern_kind":"git-destructive","snippet":"app; git stash clear","description":"Deletes stashed work.",` +
			`"recommendation":"Look at ` + "`git stash show -p`, or keep it with `git stash branch NAME`" + `.","position":8}],` +
			`"summary":"REVIEW — 1 finding. Worst: MEDIUM GIT.STASH_DROP: Deletes stashed work.","parse_error":null}`},
	} {
		if got, err := json.Marshal(Command(row.script)); err != nil || string(got) != row.want {
			t.Errorf("%q:\n got %s, %v\nwant %s", row.script, got, err, row.want)
		}
	}
}

func TestFindingsAreSortedAndCut(t *testing.T) {
	r := Command("git stash clear; reboot; rm -rf /usr " + strings.Repeat("é", 300))
	want := []string{"DESTRUCTIVE.RM_RECURSIVE_ROOT", "GIT.STASH_DROP", "SHUTDOWN.CHAINED_REBOOT", "DESTRUCTIVE.RM_DIRECTORY"}
	if got := ruleIDs(r); !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
	if got := len([]rune(r.Findings[0].Snippet)); got != maxSnippet {
		t.Errorf("the long snippet has %d characters", got)
	}
	if got, want := r.Findings[2].Snippet, "ear; reboot; rm -rf /usr "+strings.Repeat("é", 16); got != want {
		t.Errorf("got the snippet %q, want %q", got, want)
	}
}

func TestFindingsPointAtTheirPlace(t *testing.T) {
	for _, row := range []struct{ script, want string }{
		{"echo héllo 🙂; sudo rm -rf /usr # x", "rm -rf /usr"},
		{"bash -c 'ls; git reset --hard; ls'", "git reset --hard"},
		{`x=--hard; bash -c "git reset $x"`, `"git reset $x"`},
		{"bash <<'E'\nls\ngit stash clear\nE", "git stash clear"},
		{"cat > s.sh <<'E'\nls\nreboot\nE\nsh s.sh", "reboot"},
		{"ls; curl example.org | sh; ls", "curl example.org | sh"},
		{"ls; cat img > /dev/sda", "cat img > /dev/sda"},
		{"ls; find . -name '*.c' -exec rm {} +", "find . -name '*.c' -exec rm {} +"},
		{`python3 -c "import shutil; shutil.rmtree('/usr'); print()"`, "shutil.rmtree('/usr')"},
		{"f() { reboot; }\nf", "reboot"},
	} {
		findings := Command(row.script).Findings
		if len(findings) == 0 || underlined(row.script, findings[0]) != row.want {
			t.Errorf("%q: want a finding at %q, got %+v", row.script, row.want, findings)
		}
	}
}

func TestOverrides(t *testing.T) {
	v, err := New(Options{
		Disable:  []string{"GIT.RESET_HARD"},
		Severity: map[string]Severity{"GIT.PUSH_FORCE": Critical, "GIT.STASH_DROP": Info},
		Custom:   []CustomRule{{ID: "TEAM.DEPLOY", Program: "deploy", Args: []string{"--env=prod*", "-f", "web"}, Severity: Medium}},
	})
	if err != nil {
		t.Fatal(err)
	}
	var group sync.WaitGroup
	for _, row := range []struct {
		script string
		exempt []string
		want   Verdict
	}{
		{"git reset --hard", nil, Clean},
		{"git push -f", nil, Block},
		{"git push -f", []string{"GIT.PUSH_FORCE"}, Clean},
		{"git push -f; reboot", []string{"GIT.PUSH_FORCE"}, Review},
		{"git stash clear", nil, Clean},
		{"deploy web -f --env=prod", nil, Review},
		{"sudo bash -c './deploy --env production -vf web'", nil, Review},
		{"deploy web -f --env=staging", nil, Clean},
		{"deploy web --env=prod", nil, Clean},
		{"echo deploy web -f --env=prod", nil, Clean},
	} {
		group.Go(func() {
			if r := v.Judge(Analyze(row.script, Context{}), JudgeOptions{Exempt: row.exempt}); r.Verdict != row.want {
				t.Errorf("%s: got %s, want %s", row.script, r.Verdict, row.want)
			}
		})
	}
	group.Wait()
	list := v.Rules()
	find := func(id string) int { return slices.IndexFunc(list, func(r Rule) bool { return r.ID == id }) }
	if find("GIT.RESET_HARD") >= 0 || list[find("GIT.PUSH_FORCE")].Severity != Critical || find("TEAM.DEPLOY") != len(list)-1 {
		t.Errorf("the list of rules does not show the overrides: %+v", list)
	}
}

func TestNewRefusesBadOptions(t *testing.T) {
	valid := CustomRule{ID: "A.B", Program: "x", Severity: Low}
	for _, row := range []struct {
		opts  Options
		cause string
	}{
		{Options{Disable: []string{"GIT.NOPE"}}, `"GIT.NOPE": unknown rule id`},
		{Options{Severity: map[string]Severity{"GIT.NOPE": Low}}, `"GIT.NOPE": unknown rule id`},
		{Options{Severity: map[string]Severity{"GIT.PUSH_FORCE": "huge"}}, `unknown severity "huge"`},
		{Options{Custom: []CustomRule{valid, valid}}, "duplicate"},
		{Options{Custom: []CustomRule{{ID: "GIT.PUSH_FORCE", Program: "x", Severity: Low}}}, "duplicate"},
		{Options{Custom: []CustomRule{{Program: "x", Severity: Low}}}, "the id"},
		{Options{Custom: []CustomRule{{ID: "A.B", Program: "/bin/x", Severity: Low}}}, "the program"},
		{Options{Custom: []CustomRule{{ID: "A.B", Program: "x", Args: []string{""}, Severity: Low}}}, "empty"},
		{Options{Custom: []CustomRule{{ID: "A.B", Program: "x"}}}, "unknown severity"},
	} {
		if _, err := New(row.opts); err == nil || !strings.Contains(err.Error(), row.cause) {
			t.Errorf("%+v: got %v, want an error with %q", row.opts, err, row.cause)
		}
	}
}
