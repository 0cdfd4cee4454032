package stage

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// withLimit calls try while only the descriptors below limit can be opened.
func withLimit(t *testing.T, limit int, try func()) {
	t.Helper()
	var old unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(limit), Max: old.Max}))
	defer func() { check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &old)) }()
	try()
}

func TestAnErrorOrTheWholeAnswerWithFewDescriptors(t *testing.T) {
	// The limit holds for the whole process, and so would fail the tests that run in parallel.
	if os.Getenv(rerunVariable) == "" {
		rerun(t, &syscall.SysProcAttr{}, "-test.run", "^"+t.Name()+"$")
		return
	}
	b := newBench(t, smallTree)
	b.run("mkdir -p a/b/c; ln -s x a/b/c/symlink; touch a/b/c/file; rm g")
	b.reopen()
	rules := Rules{Protected: func(path string, staged Staged) bool { return staged.IsSymlink(path) }}
	const want = "added a/b/c/file, deleted g, without a/b/c/symlink"

	const highest = 64
	failures := 0
	for limit := range highest {
		var report Report
		var list []Summary
		var swept []Info
		var changesErr, listErr error
		withLimit(t, limit, func() {
			report, changesErr = b.set.Changes(rules)
			list, listErr = b.store.List(func(info Info) (Rules, bool) { return rules, info.OwnerID == "id" })
			swept, _ = b.store.Sweep() // With or without an error, it must remove nothing.
		})
		if changesErr == nil {
			b.equal(b.describe(report), want)
		} else {
			failures++
		}
		isListed := len(list) == 1 && (list[0].Err != nil || list[0].Counts == Counts{Added: 1, Deleted: 1})
		if listErr == nil && !isListed || len(swept) > 0 {
			t.Errorf("with a limit of %d: listed %+v, swept %+v", limit, list, swept)
		}
	}
	if failures == 0 || failures == highest {
		t.Errorf("%d of %d rounds failed", failures, highest)
	}
}

func TestARuleThatCannotDecideStopsTheApply(t *testing.T) {
	b := newBench(t, "")
	b.run("echo x > f")
	_, err := b.tryApply(Rules{Protected: func(_ string, staged Staged) bool {
		staged.Fail(unix.EIO)
		return true
	}})
	if !errors.Is(err, unix.EIO) {
		t.Errorf("got %v", err)
	}
	b.apply()
	b.equal(b.host("cat f"), "x\n")
}
