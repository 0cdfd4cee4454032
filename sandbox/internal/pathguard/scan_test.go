package pathguard

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestWhatIsRestricted(t *testing.T) {
	const repo = "p:.git/config p:.git/hooks"
	for name, row := range map[string]struct{ script, want string }{
		"nothing":         {"put a/b .env.example free/.envrc", ""},
		"names":           {"put .env .env.local .envrc .aws/x", "m:.aws m:.env m:.env.local p:.envrc"},
		"two components":  {"put a/.config/{gh,fish,other}/x", "p:a/.config/fish m:a/.config/gh"},
		"depth":           {"put 1/2/3/4/.env 1/2/3/4/5/.env", "m:1/2/3/4/.env"},
		"any depth":       {"put k.pem vault/{k.pem,k.txt,a/b/k.pem}", "m:vault/a/b/k.pem m:vault/k.pem"},
		"generated":       {"put node_modules/.env", ""},
		"venv":            {"put .env/pyvenv.cfg", ""},
		"setuid":          {"put a b c free/d; chmod u+s a free/d; chmod g+xs b; chgrp -f 1000 c || :; chmod g+s c", "s:a s:b"},
		"masked symlink":  {"put real; ln -s real hop; ln -s hop .env", "l:.env l:hop m:real"},
		"symlinked dir":   {"put dots/gh/x; ln -s dots .config", "l:.config m:dots/gh"},
		"protected link":  {"put real; ln -s real .envrc", "p:.envrc p:real"},
		"link to the top": {"ln -s . .envrc; ln -s . .env", "p:.envrc"},
		"symlink loop":    {"ln -s .env .env", ""},
		"impossible name": {"ln -s " + strings.Repeat("n", 300) + " .env", ""},
		"repository":      {"git init -q", repo},
		"bare repository": {"git init -q --bare", "p:config p:hooks"},
		"tracked":         {"git init -q; put .env .aws/{a,b}; git add .env .aws/a", "m:.aws/b " + repo},
		"corrupt index":   {"git init -q; put .env; git add .env; truncate -s 30 .git/index", "m:.env " + repo},
		"hooksPath":       {"git init -q; put h/x; git config core.hooksPath h", repo + " p:h"},
		"symlinked hook":  {"git init -q; put lint; ln -s ../../lint .git/hooks/pre-push", repo + " p:lint"},
		"include":         {"git init -q; put h/x; git config -f inc core.hooksPath h; git config include.path ../inc", repo + " p:h p:inc"},
		"odd config": {`git init -q; put h/x; printf '# \f\n[a.b.c]\n[core]\nhooksPath = h\n' >> .git/config`,
			repo + " p:h"},
		"gitconfig": {"put h/x; git config -f .gitconfig core.hooksPath h", "p:.gitconfig p:h"},
		"submodule": {"git init -q; git init -q --bare .git/modules/a/b",
			repo + " p:.git/modules/a/b/config p:.git/modules/a/b/hooks"},
		"dot git file":    {"git init -q --separate-git-dir g", "p:.git p:g/config p:g/hooks"},
		"dot git symlink": {"git init -q; mv .git g; ln -s g .git", "p:.git p:g/config p:g/hooks"},
	} {
		w := start(t, row.script)
		w.equal(name, w.restricted("."), row.want)
	}
}

func TestAReadOnlyMountHasOnlyMasks(t *testing.T) {
	w := newWorld(t, "git init -q; put .env .envrc; chmod u+s .envrc")
	w.newTracker()
	check(t, w.Add(Root{Path: w.work, Scan: true}))
	w.equal("restrictions", w.restricted("."), "m:.env")
}

func TestTheWorkingDirectoryIsWatched(t *testing.T) {
	w := start(t, "put node_modules/.env node_modules/a/.envrc; ln -s node_modules/a short")
	w.equal("at the top", w.restricted("."), "")
	w.equal("through a symlink", w.restricted("short"), "m:node_modules/.env p:node_modules/a/.envrc")
}

func TestOldWorkingDirectoriesAreForgotten(t *testing.T) {
	w := start(t, "mkdir {1..100}")
	for i := range 100 {
		w.restricted(fmt.Sprint(i + 1))
	}
	if len(w.watched) > maxVisited+2 {
		t.Errorf("%d directories are watched", len(w.watched))
	}
}

func TestLiteralNamesAreFoundInACrowd(t *testing.T) {
	w := start(t, "mkdir a; touch a/{1..4200}; put a/.env")
	w.equal("restrictions", w.restricted("."), "m:a/.env")
}

func TestLiteralNamesAreFoundInADirectoryThatCannotBeListed(t *testing.T) {
	dropRoot(t)
	w := start(t, "put x/{.env,.envrc,.config/gh/a}; mkdir closed; chmod 311 x; chmod 0 closed")
	w.equal("restrictions", w.restricted("."), "m:x/.config/gh m:x/.env p:x/.envrc")
}

func TestAMaskedDirectoryThatCannotBeListedIsMaskedWhole(t *testing.T) {
	dropRoot(t)
	const tree = "git init -q --template=; put .aws/{a,b}; git add .aws/a; "
	for _, mode := range []string{"311", "0"} {
		w := start(t, tree+"chmod "+mode+" .aws")
		w.equal("mode "+mode, w.restricted("."), "m:.aws p:.git/config")
	}
	w := start(t, tree)
	w.job("chmod 0 .aws")
	w.newSession()
	w.equal("closed by a job", w.restricted("."), "m:.aws/b p:.git/config")
}

func TestUnreadableGitFilesLiftNothing(t *testing.T) {
	dropRoot(t)
	w := start(t, "git init -q --template=; put .env; git add .env; chmod 0 .git/index")
	w.equal("with an unreadable index", w.restricted("."), "m:.env p:.git/config")

	for _, script := range []string{"chmod 0 .git/config", "truncate -s 2M .git/config"} {
		w := newWorld(t, "git init -q; put h/x; git config core.hooksPath h; "+script)
		w.newTracker()
		check(t, w.Add(w.root()))
		if _, _, err := w.Refresh(w.work); err == nil ||
			!strings.Contains(err.Error(), "--unprotect "+w.work+"/.git/config") {
			t.Errorf("%s: %v", script, err)
		}
	}
}

func TestRestrictionsOutlastAClosedDirectory(t *testing.T) {
	dropRoot(t)
	w := start(t, "git init -q; put h/x a/.env.local a/.envrc; git config core.hooksPath h")
	before := w.restricted(".")
	w.equal("moved", w.job("chmod 0 .git a"), "")
	w.equal("restrictions", w.restricted("."), before)
}

func TestAnUnchangedDirectoryIsNotScannedAgain(t *testing.T) {
	w := start(t, "git init -q; put .env vault/1/2/3/4/5/k")
	opens := 0
	w.host.Fault = func(op, _ string) error {
		if op == "open" {
			opens++
		}
		return nil
	}
	opensInSecondRefresh := func() int {
		w.restricted(".")
		opens = 0
		w.restricted(".")
		return opens
	}
	w.sh("put .envrc")
	changed := time.Unix(0, stampOfPath(w, w.work).ctime)
	w.now = func() time.Time { return changed }
	if opensInSecondRefresh() == 0 {
		t.Error("a stamp from the current tick was relied on")
	}
	w.settle()
	if n := opensInSecondRefresh(); n > 0 {
		t.Errorf("%d directories were opened", n)
	}
	if _, stamped := w.watched[0].stamps[w.work+"/vault/1"]; stamped {
		t.Error("a ** was followed down the tree")
	}
}

func stampOfPath(w *world, path string) stamp {
	stat, err := w.host.Lstat(path)
	check(w, err)
	return stampOf(stat)
}

func TestIsCurrent(t *testing.T) {
	w := newWorld(t, "mkdir a")
	w.newTracker()
	w.settle()
	check(t, w.Add(w.root()))
	if !w.IsCurrent() {
		t.Error("false with no change")
	}
	w.sh("mv a b; mkdir a")
	if w.IsCurrent() {
		t.Error("true after a change")
	}

	// This clock makes every stamp too recent, and so the same as that of a failed lstat.
	w = newWorld(t, "")
	w.newTracker()
	w.now = func() time.Time { return time.Unix(0, stampOfPath(w, w.work).ctime) }
	check(t, w.Add(w.root()))
	w.failOn("lstat", "/work", unix.ENOMEM)
	if w.IsCurrent() {
		t.Error("true after a failure")
	}
}

func TestIgnoreLines(t *testing.T) {
	w := newWorld(t, "put 'a b/.env'")
	path := w.work + "/a b/.env"
	if got := IgnoreLines(path, w.work); !slices.Equal(got, []string{"/.env", `/a\ b/.env`}) {
		t.Errorf("with no repository: %q", got)
	}
	w.sh("git init -q")
	if got := IgnoreLines(path, w.work); !slices.Equal(got, []string{`/a\ b/.env`}) {
		t.Errorf("in a repository: %q", got)
	}
}
