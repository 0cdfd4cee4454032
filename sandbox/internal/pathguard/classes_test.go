package pathguard

import (
	"os"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/gitcopy"
	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// newWorldByClass is newWorld with settings, switches and private copies.
func newWorldByClass(t *testing.T, script string) *world {
	t.Helper()
	w := newWorld(t, script)
	w.rules = NewRules([]string{".env"}, nil, []string{"fixed"}, nil).
		ByClass([]string{".mcp.json", ".claude/settings.json", ".codex"}, []string{".vscode", ".claude"})
	return w
}

func TestOnlyWhatGitDoesNotTrackIsMounted(t *testing.T) {
	w := newWorldByClass(t, `git init -q --template=; put .git/hooks/a fixed .mcp.json .vscode/{a,b} .claude/{a,settings.json}
		put .codex/a big/.vscode/{a,d/{1..300}}; git add fixed .mcp.json .vscode/a .claude/a`)
	w.newSession()
	w.equal("at first", w.restricted("."),
		"p:.claude/settings.json p:.codex c:.git/config c:.git/hooks p:.vscode/b p:big/.vscode/a p:big/.vscode/d p:fixed")
	w.equal("moved", w.job("git add ."), "")
	w.equal("once all is tracked", w.restricted("."), "c:.git/config c:.git/hooks p:fixed")
	w.equal("changed", w.job("echo y | tee .codex/a .vscode/b"), ".codex/a(held) .vscode/b(changed)")
}

func TestAContentIsNotTrustedWhileAnotherSessionCanWrite(t *testing.T) {
	w := newWorldByClass(t, "git init -q --template=; put .mcp.json; git add .")
	w.newSession()
	first := w.Tracker
	done := w.writing()
	w.sh("echo planted > .mcp.json")
	w.newSession()
	w.equal("for the second session", w.restricted("."), "c:.git/config p:.mcp.json")
	moves, err := first.Sweep()
	check(t, err)
	done()
	w.equal("for the first", w.describeMoves(moves)+" "+w.sh("cat .mcp.json"), ".mcp.json(held) x")

	// The control: with no job running, the same content is the user's.
	w.sh("echo planted > .mcp.json")
	w.equal("the user's edit", w.restricted(".")+" "+w.job("true")+w.sh("cat .mcp.json"), "c:.git/config planted")
}

func TestACheckoutThatIsUnderWayIsLeftToFinish(t *testing.T) {
	w := newWorldByClass(t, "git init -q --template=")
	w.newSession()
	defer w.writing()()
	look := func() string {
		_, moves, err := w.Check()
		check(t, err)
		return w.describeMoves(moves)
	}
	w.sh("touch .git/index.lock; put .mcp.json")
	w.equal("while git has the lock", look(), "")
	w.sh("rm .git/index.lock; git add .")
	w.equal("afterwards", look()+" "+w.sh("git ls-files -v; ls -A"), ".mcp.json(held) s .mcp.json\n.git")
}

func TestWhateverFailsASwitchGoesBackAndNothingIsLost(t *testing.T) {
	w := newWorldByClass(t, `git init -q --template=; echo old > .mcp.json; git add .; cp -a . ../before
		echo new > .mcp.json; git add .; cp .git/index ../index`)
	forEachFault(t, func(in *injector) {
		for _, dir := range []string{w.work, w.dir + "/state"} {
			check(t, os.RemoveAll(dir))
		}
		check(t, os.CopyFS(w.work, os.DirFS(w.dir+"/before")))
		w.newSession()
		done := w.writing()
		index, err := os.ReadFile(w.dir + "/index")
		check(t, err)
		config := w.dir + "/state/copies/" + gitcopy.Name(w.work+"/.git/config", false)
		for path, text := range map[string]string{
			w.work + "/.mcp.json": "new\n", w.work + "/.git/index": string(index), config: "[a]\nb = c\n[user]\nname = me\n",
		} {
			check(t, os.WriteFile(path, []byte(text), 0o644))
		}

		w.useHost(hostfs.FS{Fault: in.fault})
		_, _ = w.Sweep() // Whether this call or the next one does the work, the outcome must be the same.
		done()
		w.useHost(hostfs.FS{})
		// A lock file that could not be removed is for the user to delete, as one of git's own is.
		for _, lock := range []string{"/.git/index.lock", "/.git/config.lock"} {
			check(t, os.RemoveAll(w.work+lock))
		}
		_, _, err = w.Refresh(w.work)
		check(t, err)

		changes, _, err := w.held.List()
		check(t, err)
		kept, _ := os.ReadFile(w.work + "/.mcp.json" + Suffix) // It is there only if the change could not be stored.
		if len(changes) > 0 {
			kept = changes[0].Files[0].New.Data
		}
		got := w.sh("cat .mcp.json; git diff --name-only; git config -f .git/config -l")
		w.equal(in.hit, strings.Join(strings.Fields(got+" "+string(kept)), " "), "old user.name=me new")
	})
}

func TestANewWorkingDirectoryDoesNotVouchForARunningJobsSwitch(t *testing.T) {
	for dir, script := range map[string]string{
		"d":       "echo new > .mcp.json; mkdir d; ln -s ../.mcp.json d/.mcp.json",
		"e":       "mkdir e .codex; echo new > .codex/a; ln -s ../.codex e/.codex",
		".claude": "mkdir .claude; echo new > .claude/settings.json",
	} {
		w := newWorldByClass(t, "git init -q --template=; put .mcp.json; git add .")
		w.newSession()
		done := w.writing()
		w.sh("touch .git/index.lock; " + script)
		_, _, err := w.Refresh(w.work + "/" + dir)
		check(t, err)
		w.sh("rm .git/index.lock")
		_, err = w.Sweep()
		check(t, err)
		done()
		w.equal(script, w.sh("cat .mcp.json .codex/a .claude/settings.json 2>&- || :"), "x")
	}
}
