package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

// gitPreamble makes commits the same on both sides.
const gitPreamble = `export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000' GIT_EDITOR=true
	put() { mkdir -p "$(dirname "$1")"; echo "$2" >> "$1"; }
`

// teamRepository makes ../origin, whose branches add, change and delete every class of protected file, and ../lib.
const teamRepository = gitPreamble + `cd ..
	git init -q lib; put lib/.vscode/settings.json lib; put lib/code lib; git -C lib add -A; git -C lib commit -qm lib
	git init -q seed; cd seed
	put .gitignore /trees/; put src/main first; put docs/page first; git add -A; git commit -qm first; git branch old
	for f in .vscode/settings.json .idea/misc.xml .husky/pre-commit .envrc .devcontainer/devcontainer.json \
		.claude/commands/review.md .claude/settings.json .mcp.json .codex/config.toml; do put $f main; done
	git add -A; git commit -qm settings
	git switch -qc team; put .vscode/settings.json team; put .vscode/tasks.json team; git rm -qr .idea
	git add -A; git commit -qm editor; put .husky/pre-commit team; put docs/page team; git commit -qam hook
	git switch -qc agents main; put .mcp.json agents; put .claude/hooks/lint agents; git rm -q .codex/config.toml
	git add -A; git commit -qm agents; git switch -q main
	git clone -q --bare . ../origin; cd ..; rm -rf seed`

// gitHistory and gitState describe a repository, without the paths that differ between the two sides.
const (
	gitHistory = `git for-each-ref; git symbolic-ref HEAD; git rev-parse HEAD; git ls-files -s; :`
	gitState   = `find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r stat -c '%A %n'
		find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r md5sum
		{ git status --porcelain --branch --ignored; git ls-files -v; git worktree list; git submodule status
		  git config --local --list | sort; ls .git/hooks; } 2>&1 | sed "s#$(dirname "$PWD")##g" | tr -s ' '`
)

// gitOperations lists scripts in which BRANCH, FILE and NAME stand for random choices, and STEP for a counter.
var gitOperations = []string{
	"put FILE STEP",
	"put FILE STEP; git add -A && git commit -qm STEP",
	"put FILE STEP; git commit -qam STEP",
	"git rm -qf FILE && git commit -qm STEP",
	"git switch -q BRANCH",
	"git switch -q BRANCH && put src/main STEP && git commit -qam STEP",
	"git switch -qc NAME origin/BRANCH",
	"git checkout -q origin/BRANCH -- .vscode",
	"git merge -q origin/BRANCH || git merge --abort",
	"git rebase -q origin/BRANCH || git rebase --abort",
	"git cherry-pick origin/BRANCH || git cherry-pick --abort",
	"git reset -q --hard origin/BRANCH", "git reset -q HEAD~1 && git add -A",
	"git stash -q", "git stash -qu", "git stash pop -q",
	"git remote add NAME ../lib && git fetch -q NAME",
	"git remote remove NAME",
	"git push -qu origin HEAD:refs/heads/NAME-STEP",
	"git branch -m NAME",
	"git config user.name NAME; git config pull.rebase true",
	"git config --unset user.name",
	"git init -q",
	"git sparse-checkout set src .vscode", "git sparse-checkout disable",
	"git submodule -q add ../lib vendor/NAME && git commit -qm STEP",
	"git submodule -q update --init", "git submodule -q deinit -f --all",
	"git rm -q vendor/NAME && git commit -qm STEP",
	"git worktree add -q --detach trees/NAME origin/BRANCH",
	"git -C trees/NAME switch -q --detach origin/BRANCH",
	"git worktree remove trees/NAME",
	"git lfs install --local && git lfs track '*.bin' && put NAME.bin STEP && git add -A && git commit -qm STEP",
}

func randomGitOperation(r *rand.Rand, template string, step int) string {
	pick := func(choices string) string {
		words := strings.Fields(choices)
		return words[r.IntN(len(words))]
	}
	return strings.NewReplacer(
		"BRANCH", pick("main team old agents"), "NAME", pick("a b"), "STEP", strconv.Itoa(step),
		"FILE", pick("src/main docs/page .vscode/settings.json .vscode/new.json .idea/misc.xml .husky/pre-commit "+
			".envrc .claude/commands/review.md"),
	).Replace(template)
}

const commitOwnFile = "put src/held more; git add -A; git commit -qam held"

// gitSides are two equal worlds. Commands run through cordon in one, and in plain bash in the other.
type gitSides struct {
	inside, plain *harness.Fixture
	run           func(script string) supervisor.Result
	done          []string
	// held counts the changes that waited for a person.
	held             int
	commitsWhileHeld bool
}

func newGitSides(t *testing.T, f *harness.Fixture, isOneSession bool) *gitSides {
	s := &gitSides{inside: f, plain: harness.NewFixture(t, f.Caller)}
	for _, side := range []*harness.Fixture{s.inside, s.plain} {
		side.Write("home/.gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n[init]\ndefaultBranch = main\n"+
			"[protocol \"file\"]\nallow = always\n")
		side.OnHost(teamRepository)
	}
	// The flags only make the two remotes reachable.
	flags := []string{"--rw", f.Path("origin"), "--ro", f.Path("lib")}
	f.Configure("vet: {review: allow}")
	s.run = func(script string) supervisor.Result { return f.Result(append(flags, "-c", script)...) }
	if isOneSession {
		s.run = f.Serve(flags...).Bash
	}
	return s
}

// step runs a script on both sides, and compares them. It returns the exit code.
func (s *gitSides) step(script string) int {
	t := s.inside.T
	t.Helper()
	s.done = append(s.done, script)
	want := s.plain.Finish(s.plain.Unconfined("bash", "-c", gitPreamble+script))
	got := s.run(gitPreamble + script)
	compare := func(what, look string) {
		t.Helper()
		look = "exec 2>&1; set +e; " + look
		if got, want := s.inside.OnHost(look), s.plain.OnHost(look); got != want {
			t.Fatalf("%s differs after:\n%s\n%s", what, strings.Join(s.done, "\n"), differentLines(got, want))
		}
	}
	if got.Error != nil || got.ExitCode != want.Status {
		t.Fatalf("after:\n%s\nplain bash: %+v\n    cordon: %+v", strings.Join(s.done, "\n"), want, got)
	}
	// History must be right even while a switch waits for a person.
	compare("the history", gitHistory)
	// So must that of a commit which is made meanwhile.
	if got.ApprovalID != "" && s.commitsWhileHeld && !strings.Contains(script, "stash") {
		s.done = append(s.done, "(while held) "+commitOwnFile)
		s.plain.Finish(s.plain.Unconfined("bash", "-c", gitPreamble+commitOwnFile))
		s.run(gitPreamble + commitOwnFile)
		compare("the history", gitHistory)
	}
	if got.ApprovalID != "" {
		for _, a := range harness.Decode[[]supervisor.Approval](t, s.inside.Cordon("approvals", "list", "--json").Stdout) {
			s.inside.Cordon("approvals", "approve", a.ID).Want(t, 0)
			s.held++
		}
	}
	compare(fmt.Sprintf("the state (hints %q)", got.Hints), gitState)
	return got.ExitCode
}

func differentLines(got, want string) string {
	var out strings.Builder
	only := func(label, a, b string) {
		for line := range strings.Lines(a) {
			if !strings.Contains("\n"+b, "\n"+line) {
				out.WriteString(label + line)
			}
		}
	}
	only("only with cordon: ", got, want)
	only("only in plain bash: ", want, got)
	return out.String()
}

// Each operation must also succeed once, since two sides on which everything fails would be equal too.
func TestGitOperationsEndAsTheyDoOutside(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		s := newGitSides(t, f, false)
		for _, script := range []string{
			"git clone -q ../origin .",
			"git switch -q team && put src/main mine && git commit -qam mine",
			"git switch -q main && git merge -q team",
			"git switch -q agents && git rebase -q main",
			"put .vscode/new.json 1", "git stash -qu", "git stash pop -q && git add -A && git commit -qm new",
			"git switch -q old && git cherry-pick main~3",
			"git remote add b ../lib && git push -qu origin old:side && git branch -m older && git config user.name B",
			"git sparse-checkout set src", "git sparse-checkout disable",
			"git submodule -q add ../lib vendor/a && git commit -qm lib", "git submodule -q deinit -f --all",
			"git submodule -q update --init", "git worktree add -q trees/a team", "git worktree remove trees/a",
			"git lfs install --local && git lfs track '*.bin' && put a.bin 1 && git add -A && git commit -qm large",
		} {
			if status := s.step(script); status != 0 {
				t.Fatalf("%s exits with %d on both sides", script, status)
			}
		}
		if s.held == 0 {
			t.Error("no change to a switch waited for a person")
		}
	})
}

// CORDON_GIT_SEEDS=1-50 runs more seeds than the default, and CORDON_GIT_STEPS longer sequences.
func TestRandomGitOperationsEndAsTheyDoOutside(t *testing.T) {
	var first, last, steps int
	_, err := fmt.Sscanf(cmp.Or(os.Getenv("CORDON_GIT_SEEDS"), "1-2")+" "+cmp.Or(os.Getenv("CORDON_GIT_STEPS"), "25"),
		"%d-%d %d", &first, &last, &steps)
	harness.Check(t, err)
	t.Parallel()
	for seed := first; seed <= last; seed++ {
		callers := harness.Callers()
		caller, isOneSession := callers[seed%len(callers)], seed%4 < 2
		t.Run(fmt.Sprint(seed, "-", caller.Name), func(t *testing.T) {
			t.Parallel()
			s := newGitSides(t, harness.NewFixture(t, caller), isOneSession)
			s.step("git clone -q ../origin .")
			r := rand.New(rand.NewPCG(uint64(seed), 0))
			for step := range steps {
				s.commitsWhileHeld = r.IntN(3) > 0
				s.step(randomGitOperation(r, gitOperations[r.IntN(len(gitOperations))], step))
			}
		})
	}
}
