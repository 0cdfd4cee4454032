package pathguard

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/hostfs"
)

// richTree has something for each way in which a path comes to be restricted, or is spared.
const richTree = `git init -q --template=; put .git/hooks/a h/x lint .env.tracked .aws/{a,b} svc/{.env,.envrc} real dots/gh/x
	put py/.env/pyvenv.cfg vault/a/k.pem tool; chmod u+s tool; ln -s real .env; ln -s dots .config
	git add .env.tracked .aws/a; git update-index --split-index; ln -s ../../lint .git/hooks/pre-push
	git config -f inc core.hooksPath h; git config include.path ../inc
	mkdir .git/modules; git init -q --template= --separate-git-dir .git/modules/sub sub`

const richRestrictions = "m:.aws/b l:.config l:.env p:.git/config p:.git/hooks p:.git/modules/sub/config " +
	"m:dots/gh p:h p:inc p:lint m:real p:sub/.git m:svc/.env p:svc/.envrc s:tool m:vault/a/k.pem"

// An injector makes the nth filesystem operation fail, and with lasting also each one after it.
type injector struct {
	n       int
	lasting bool
	errno   unix.Errno

	calls int
	// hit describes the first operation that failed.
	hit string
}

func (in *injector) fault(op, path string) error {
	in.calls++
	if in.calls < in.n || in.calls > in.n && !in.lasting {
		return nil
	}
	if in.hit == "" {
		in.hit = fmt.Sprintf("operation %d, %s %s (lasting: %v)", in.n, op, path, in.lasting)
	}
	return in.errno
}

// forEachFault calls try with a fault at each operation in turn, until try makes too few to meet it.
func forEachFault(t *testing.T, try func(*injector)) {
	errnos := []unix.Errno{unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.EIO, unix.ESTALE}
	for _, lasting := range []bool{false, true} {
		for n := 1; !t.Failed(); n++ {
			in := &injector{n: n, lasting: lasting, errno: errnos[n%len(errnos)]}
			try(in)
			if in.hit != "" {
				continue
			}
			t.Logf("%d operations were made to fail", n-1)
			if n == 1 {
				t.Error("no fault was injected")
			}
			break
		}
	}
}

// begin does what a session does before its first job.
func (w *world) begin() (string, error) {
	if err := w.Add(w.root()); err != nil {
		return "", err
	}
	restrictions, moves, err := w.Refresh(w.work + "/svc")
	w.equal("moved", w.describeMoves(moves), "")
	return w.describe(restrictions), err
}

func TestAnErrorOrEveryRestriction(t *testing.T) {
	w := newWorld(t, richTree)
	forEachFault(t, func(in *injector) {
		// Half of the sessions start with a history, and half must write one.
		if in.lasting {
			check(t, os.RemoveAll(w.dir+"/state"))
		}
		w.newTracker()
		w.settle()
		w.useHost(hostfs.FS{Fault: in.fault})
		got, err := w.begin()
		if err == nil {
			w.equal(in.hit, got, richRestrictions)
		} else if !errors.Is(err, in.errno) || !strings.Contains(err.Error(), " /") || got != "" {
			t.Errorf("%s: %q, with the error %v", in.hit, got, err)
		}

		w.useHost(hostfs.FS{})
		got, err = w.begin()
		check(t, err)
		w.equal("after "+in.hit, got, richRestrictions)
	})
}

func TestAnErrorOrEveryRestrictionWithFewDescriptors(t *testing.T) {
	w := newWorld(t, richTree)
	var limit unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	countOpen := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(entries)
	}
	open, failures := countOpen(), 0
	// A limit of n allows the descriptors below n, so the last rounds have all that they need.
	for n := range uint64(open + 16) {
		check(t, os.RemoveAll(w.dir+"/state"))
		w.newTracker()
		check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: n, Max: limit.Max}))
		got, err := w.begin()
		check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
		if err != nil {
			failures++
			got, err = w.begin()
		}
		check(t, err)
		w.equal(fmt.Sprint("with a limit of ", n), got, richRestrictions)
	}
	if failures == 0 || failures == open+16 || countOpen() > open {
		t.Errorf("%d rounds failed; %d descriptors were open before, and %d after", failures, open, countOpen())
	}
}

func TestASweepThatFailsIsCompletedByTheNextCall(t *testing.T) {
	dropRoot(t)
	// The job leaves a harmless repository, which must stay, beside what must go.
	w := newWorld(t, `put ../job/{.envrc,.config/fish/x,.git/hooks/pre-commit,.git/modules/m/{HEAD,objects/x,hooks/a.sample}}
		git config -f ../job/.git/config user.name me; git config -f ../job/.git/config core.pager evil
		git config -f ../job/.git/modules/m/config core.worktree ../../../m; put ../job/.git/modules/m/logs/{HEAD,config}`)
	forEachFault(t, func(in *injector) {
		check(t, os.RemoveAll(w.work))
		check(t, os.Mkdir(w.work, 0o755))
		w.newSession()
		done := w.writing()
		check(t, os.CopyFS(w.work, os.DirFS(w.dir+"/job")))
		check(t, os.Chmod(w.work+"/.config", 0))

		w.useHost(hostfs.FS{Fault: in.fault})
		moves, sweepErr := w.Sweep()
		done()
		w.useHost(hostfs.FS{})
		restrictions, later, err := w.Refresh(w.work)
		check(t, err)
		check(t, os.Chmod(w.work+"/.config", 0o755))

		if sweepErr == nil && len(later) > 0 {
			t.Errorf("%s: Sweep succeeded, and left %s", in.hit, w.describeMoves(later))
		}
		moved := strings.ReplaceAll(w.describeMoves(append(moves, later...)), "(salvaged)", "")
		w.equal("moved after "+in.hit, moved, ".config/fish .envrc .git/config .git/hooks")
		w.equal("restricted after "+in.hit, w.describe(restrictions), "")
		config, err := os.ReadFile(w.work + "/.git/config")
		check(t, err)
		w.equal("salvaged after "+in.hit, string(config), "[user]\n\tname = \"me\"\n")
	})
}

func TestAFailedAddAddsNothing(t *testing.T) {
	w := newWorld(t, "put a/.env b/c/.env")
	w.newTracker()
	w.failOn("open", "/b/c", unix.EMFILE)
	err := w.Add(Root{w.work + "/a", true, true}, Root{w.work + "/b", true, true})
	if !errors.Is(err, unix.EMFILE) || !strings.Contains(err.Error(), w.work+"/b/c") {
		t.Errorf("got %v", err)
	}
	if n := len(w.roots) + len(w.watched) + len(w.treeStamps) + len(w.history.records); n > 0 {
		t.Errorf("%d things were kept", n)
	}
}

func TestABrokenWorkingDirectoryFailsOnlyItsOwnCommand(t *testing.T) {
	w := start(t, "put .env node_modules/a/x")
	w.failOn("open", "/node_modules/a", unix.ENOTCONN)
	if _, _, err := w.Refresh(w.work + "/node_modules/a"); !errors.Is(err, unix.ENOTCONN) {
		t.Errorf("got %v", err)
	}
	w.equal("elsewhere", w.restricted("."), "m:.env")
}

func TestADirectoryThatDeniesFstatIsPassedOver(t *testing.T) {
	w := newWorld(t, "put a/.env fuse/x")
	w.newTracker()
	w.failOn("fstat", "/fuse", unix.EACCES)
	check(t, w.Add(w.root()))
	w.equal("restrictions", w.restricted("."), "m:a/.env")
}

func TestTheRemedyForAnUnreadableConfigurationWorks(t *testing.T) {
	w := newWorld(t, "put .config/git/config")
	path := w.work + "/.config/git/config"
	begin := func(unprotected ...string) error {
		w.rules = NewRules(nil, nil, []string{".config/git"}, unprotected)
		w.newTracker()
		w.failOn("read", path, unix.EACCES)
		_, err := w.begin()
		return err
	}
	if err := begin(); err == nil || !strings.HasSuffix(err.Error(), "--unprotect "+path) {
		t.Errorf("got %v", err)
	}
	check(t, begin(path))
}
