package pathguard

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestWhatAJobMakesIsQuarantined(t *testing.T) {
	long := strings.Repeat("n", 250) + ".rc"
	for name, row := range map[string]struct{ before, job, want string }{
		"ordinary files":  {"", "put a .env free/.envrc", ""},
		"protected names": {"", "put .envrc .vscode/x .config/fish/x", ".config/fish .envrc .vscode"},
		"preexisting":     {"put .envrc", "put .envrc", ""},
		"the name taken":  {"put .envrc" + Suffix, "put .envrc", ".envrc"},
		"a long name":     {"", "put " + long, long},
		"a new clone":     {"", "git init -q; git remote add o https://example.com/a", ""},
		"a new hook":      {"", "git init -q; put .git/hooks/pre-commit", ".git/hooks"},
		"a new setting":   {"", "git init -q; git config core.fsmonitor x", ".git/config(salvaged)"},
		"a hard link":     {"", "git init -q; ln .git/config other", ".git/config(salvaged)"},
		"a pointer":       {"git init -q", "echo ../x > .git/commondir", ".git/commondir"},
		"a dot git file":  {"", "echo gitdir: /tmp > .git", ".git"},
		"a dot git link":  {"", "ln -s /tmp .git", ".git"},
		"a worktree":      {"git init -q; git commit -qm a --allow-empty", "git worktree add -q t", ""},
		"a named target":  {"git init -q; git config core.hooksPath h", "put h/pre-commit", "h"},
	} {
		w := start(t, row.before)
		w.equal(name, w.job(row.job), row.want)
		for moved := range strings.FieldsSeq(row.want) {
			if !strings.HasSuffix(moved, "(salvaged)") {
				w.sh("test ! -e " + moved + "; test ! -L " + moved)
			}
		}
	}
}

func TestWhatAppearsBetweenJobsIsTheHosts(t *testing.T) {
	w := start(t, "")
	w.job(":")
	w.sh("put .envrc")
	w.equal("restrictions", w.restricted("."), "p:.envrc")
	w.equal("moved", w.job("put a"), "")
}

func TestANewRepositoryStaysWritableWhileHarmless(t *testing.T) {
	w := start(t, "")
	w.job("git init -q; git config user.name me")
	w.equal("restrictions", w.restricted("."), "")
	w.equal("moved", w.job("git config alias.x '!x'"), ".git/config(salvaged)")
	w.equal("settings", w.sh("git config user.name; git config alias.x || :"), "me")
	w.sh("git config alias.y '!y'")
	w.equal("after the host's own change", w.restricted("."), "p:.git/config")
}

func TestQuarantineReachesIntoAClosedDirectory(t *testing.T) {
	dropRoot(t)
	w := start(t, "")
	w.equal("moved", w.job("put .config/fish/x; chmod 0 .config"), ".config/fish")
	w.equal("the mode", w.sh("stat -c %a .config"), "0")
}

func TestARefusedMoveIsReportedOnceAndRetried(t *testing.T) {
	w := start(t, "")
	w.settle()
	repair := w.failOn("rename", ".envrc", unix.EPERM)
	w.watched[0].stale = true
	w.equal("moved", w.job("put .envrc"), ".envrc(refused)")
	w.equal("meanwhile", w.restricted("."), "p:.envrc")

	repair()
	restrictions, moves, err := w.Refresh(w.work)
	check(t, err)
	w.equal("moved at last", w.describeMoves(moves)+w.describe(restrictions), ".envrc")
}

func TestAFailedSweepIsNotForgottenWhenTheJobEnds(t *testing.T) {
	for _, op := range []string{"lstat", "rename"} {
		w := start(t, "mkdir .config")
		repair := w.failOn(op, "/fish", unix.EMFILE)
		done := w.writing()
		w.sh("put .config/fish/x .envrc")
		moves, err := w.Sweep()
		done()
		if err == nil || !strings.Contains(err.Error(), w.work+"/.config/fish") {
			t.Errorf("%s: %v", op, err)
		}
		w.equal("moved despite the failure", w.describeMoves(moves), ".envrc")
		if _, _, err := w.Refresh(w.work); err == nil {
			t.Errorf("%s: a job could start", op)
		}

		repair()
		// This working directory is new, and its first scan would trust what is in it.
		restrictions, moves, err := w.Refresh(w.work + "/.config")
		check(t, err)
		w.equal("moved at last", w.describeMoves(moves)+w.describe(restrictions), ".config/fish")
		w.sh("put .envrc")
		w.equal("the host's own, afterwards", w.restricted("."), "p:.envrc")
	}
}

func TestANewDirectoryDoesNotVouchForWhatAFailedScanMissed(t *testing.T) {
	w := newWorld(t, "mkdir .config")
	w.rules = NewRules(nil, nil, []string{".c*/fish"}, nil)
	w.newSession()
	done := w.writing()
	defer done()
	w.sh("put .config/fish/x")
	// Only the scan of the top fails, and so never reaches .config.
	repair := w.failOn("list", "/work", unix.EIO)
	if _, _, err := w.Refresh(w.work + "/.config"); err == nil {
		t.Fatal("no error")
	}
	repair()
	moves, err := w.Sweep()
	check(t, err)
	w.equal("moved", w.describeMoves(moves), ".config/fish")
}

func TestAPathTooLongToCheckDoesNotSaveAnother(t *testing.T) {
	w := start(t, "")
	done := w.writing()
	defer done()
	w.sh(`d=$(printf '%0200d/' {1..12}); mkdir -p $d; (cd $d; mkdir -p $d; ln -s $d next)
		ln -s ${d}next .env; put .envrc; echo "gitdir: ${d}next" > .git`)
	moves, err := w.Sweep()
	if err == nil {
		t.Error("the target of .env was taken for absent")
	}
	w.equal("moved", w.describeMoves(moves), ".envrc .git")
}
