//go:build fidelity

package fidelity

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// counts says how many tests passed outside, and how many of those did not pass inside.
type counts struct{ outside, lost int }

func TestFidelity(t *testing.T) {
	harness.Need(t, os.Geteuid() == 0, "root")
	all, known := suites(), readKnown(t)
	for _, k := range known {
		if !slices.ContainsFunc(all, func(s suite) bool { return s.name() == k.suite }) {
			t.Errorf("%s names the suite %s, which is not run", knownFile, k.suite)
		}
	}

	var mu sync.Mutex
	totals := map[string]counts{}
	t.Cleanup(func() {
		for _, key := range slices.Sorted(maps.Keys(totals)) {
			t.Logf("%s: %d pass outside, and %d of them do not pass inside", key, totals[key].outside, totals[key].lost)
		}
	})
	for _, s := range all {
		for _, caller := range harness.Callers()[:2] {
			t.Run(s.name()+"/"+caller.Name, func(t *testing.T) {
				t.Parallel()
				listed := slices.DeleteFunc(slices.Clone(known), func(k knownLoss) bool {
					return k.suite != s.name() || !slices.Contains(k.callers, caller.Name)
				})
				n := compare(t, run(t, s, caller, outside), run(t, s, caller, inside), listed)

				language, _, _ := strings.Cut(s.name(), "/")
				key := language + " as " + caller.Name
				mu.Lock()
				defer mu.Unlock()
				totals[key] = counts{totals[key].outside + n.outside, totals[key].lost + n.lost}
			})
		}
	}
}

// compare fails the test unless exactly the listed tests pass only outside. A test that is skipped, or never runs,
// has not passed.
func compare(t *testing.T, outside, inside results, listed []knownLoss) (n counts) {
	used := make([]bool, len(listed))
	for _, name := range slices.Sorted(maps.Keys(outside)) {
		if !outside[name].passed {
			continue
		}
		n.outside++
		if inside[name].passed {
			continue
		}
		n.lost++
		i := slices.IndexFunc(listed, func(k knownLoss) bool { return k.covers(name) })
		if i < 0 {
			t.Errorf("%s passes only outside:\n%.1500s", name, cmp.Or(inside[name].output, "it did not run"))
			continue
		}
		used[i] = true
	}
	for i, k := range listed {
		if !used[i] {
			t.Errorf("%s is in %s, but is not a test that passes only outside", k.test, knownFile)
		}
	}
	if n.outside == 0 {
		t.Errorf("no test passes outside, so the comparison shows nothing: %.1500v", outside)
	}
	return n
}

// The suites are harmless only as long as this holds.
func TestOutsideReachesOnlyItsFixture(t *testing.T) {
	f, neighbour := harness.RootFixture(t), harness.RootFixture(t)
	argv := outside(t, f, `touch own && test ! -e `+neighbour.Dir+` && test ! -w /etc && test ! -w /usr &&
		test ! -w /proc/sys/kernel/hostname && test ! -e /sys && test ! -e /run &&
		readlink /proc/self/ns/{mnt,pid,net,ipc,uts}`)
	got := f.Finish(f.Unconfined(argv[0], argv[1:]...)).Want(t, 0).Stdout
	for namespace := range strings.Lines(f.OnHost("readlink /proc/self/ns/{mnt,pid,net,ipc,uts}")) {
		if strings.Contains(got, namespace) {
			t.Errorf("the suites would share %s", namespace)
		}
	}
}
