package pathguard

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// awaitTick returns when a new file would have a later birth time than any that exists.
func (w *world) awaitTick() {
	w.Helper()
	touch := func() time.Time {
		check(w, os.WriteFile(w.dir+"/clock", []byte("x"), 0o600))
		info, err := os.Stat(w.dir + "/clock")
		check(w, err)
		return info.ModTime()
	}
	for before := touch(); !touch().After(before); {
		time.Sleep(time.Millisecond)
	}
}

func TestAPathThatIsReplacedDuringAJobIsReportedOnce(t *testing.T) {
	for name, row := range map[string]struct{ before, during, path string }{
		// On ext4 the new file gets the old one's inode number.
		"made again":      {"put .envrc", "rm .envrc; put .envrc", ".envrc"},
		"a directory":     {"put .vscode/a", "rm -r .vscode; put .vscode/a", ".vscode"},
		"an editor":       {"put .envrc", "put new; mv new .envrc", ".envrc"},
		"git config":      {"git init -q", "git config alias.x '!x'", ".git/config"},
		"a named target":  {"git init -q; git config core.hooksPath h; put h/a", "mv h old; put h/a", "h"},
		"a dot git link":  {"mkdir a b; ln -s a .git", "ln -sfn b .git", ".git"},
		"an earlier move": {"put .envrc .envrc" + Suffix, "rm .envrc; put .envrc", ".envrc"},
	} {
		w := start(t, row.before)
		before := w.restricted(".")
		w.awaitTick()
		w.equal(name, w.job(row.during), row.path+"(replaced)")
		w.equal(name+", the restrictions", w.restricted("."), before)
		w.equal(name+", the next job", w.job("put other"), "")
	}
}

func TestWhatTheHostChangesBetweenJobsIsNotReported(t *testing.T) {
	w := start(t, "git init -q; put .envrc .vscode/a")
	w.job(":")
	w.sh("put new; mv new .envrc; git config user.name me; put .vscode/b")
	w.equal("restrictions", w.restricted("."), "p:.envrc p:.git/config p:.git/hooks p:.vscode")
	w.equal("moved", w.job("put other"), "")
}

func TestAPathThatWentBetweenJobsIsNewAgain(t *testing.T) {
	w := start(t, "put .envrc a.rc .config/fish/x")
	w.sh("rm -r .envrc a.rc .config")
	w.equal("restrictions", w.restricted("."), "")
	w.equal("moved", w.job("put .envrc a.rc .config/fish/x"), ".config/fish .envrc a.rc")
}

func TestAScanInTheMiddleOfASaveMovesNothing(t *testing.T) {
	w := start(t, "put .envrc")
	defer w.writing()()
	w.sh("mv .envrc backup")
	w.equal("restrictions", w.restricted("."), "")
	w.equal("moved", w.job("put .envrc"), ".envrc(replaced)")
}

func TestWhatAnotherSessionQuarantinedIsNewAgain(t *testing.T) {
	for path, plant := range map[string]string{".envrc": "put .envrc", ".git": "ln -s other .git"} {
		first := start(t, "put other/hooks/a .envrc"+Suffix)
		firstDone := first.writing()
		first.sh(plant)

		second := *first
		second.newSession()
		if got := second.restricted("."); !strings.Contains(got, "p:"+path) {
			t.Fatalf("the second session did not take %s for the host's: %s", path, got)
		}
		secondDone := second.writing()
		first.equal("moved by the first", first.job(":"), path)
		firstDone()
		second.equal("moved by the second", second.job(plant), path)
		secondDone()
		second.equal("restrictions", second.restricted("."), "")
	}
}

func TestAReplacementIsReportedOnceWhateverFails(t *testing.T) {
	w := newWorld(t, "")
	forEachFault(t, func(in *injector) {
		check(t, os.RemoveAll(w.work))
		check(t, os.Mkdir(w.work, 0o755))
		write := func(name string) { check(t, os.WriteFile(w.work+"/"+name, nil, 0o644)) }
		write(".envrc")
		write("a.rc")
		w.newSession()
		done := w.writing()
		check(t, os.Rename(w.work+"/.envrc", w.work+"/backup"))
		check(t, os.Rename(w.work+"/a.rc", w.work+"/a.rc"+Suffix))
		write(".envrc")
		write("a.rc")

		w.useHost(hostfs.FS{Fault: in.fault})
		moves, sweepErr := w.Sweep()
		done()
		w.useHost(hostfs.FS{})
		restrictions, later, err := w.Refresh(w.work)
		check(t, err)
		if sweepErr == nil && len(later) > 0 {
			t.Errorf("%s: Sweep succeeded, and left %s", in.hit, w.describeMoves(later))
		}
		w.equal("moved after "+in.hit, w.describeMoves(append(moves, later...)), ".envrc(replaced) a.rc")
		w.equal("restricted after "+in.hit, w.describe(restrictions), "p:.envrc")
	})
}
