package faults

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/test/internal/harness"
)

const (
	defaultSeed = 1
	// parallelTrials is more than the cores, because a trial mostly waits for the server to notice a revocation.
	parallelTrials = 16
	// fdSlack extends the sweep of the limit past the most descriptors that a clean pass was seen to hold, since some
	// are open only between two filtered calls.
	fdSlack = 4
)

// A target is a scenario as one caller runs it.
type target struct {
	caller   harness.Caller
	scenario *scenario
	profile  *profile
}

func (t target) String() string { return t.caller.Name + "/" + t.scenario.name }

// A plannedTrial is a trial before it has a fixture.
type plannedTrial struct {
	target
	fault fault
}

func (p plannedTrial) String() string { return p.target.String() + "/" + p.fault.String() }

// object is what the call that is to fail acted on in the clean pass.
func (p plannedTrial) object() string { return p.profile.objects[p.fault.family][p.fault.n-1] }

// concernsCanaries tells the calls that find and protect the canaries from the many that concern shared libraries,
// /proc, cgroups and the state directory.
func (p plannedTrial) concernsCanaries() bool {
	object := p.object()
	return strings.Contains(object, "$DIR/") && !strings.Contains(object, "$DIR/"+stateDir+"/") &&
		!strings.Contains(object, "$DIR/home")
}

// everyTrial returns a single failure and a burst for each call of the clean pass, and each limit on descriptors that
// could matter. The errnos take turns.
func (t target) everyTrial(seed uint64) (plan []plannedTrial) {
	for n := t.profile.minFDs; n <= t.profile.maxFDs+fdSlack; n++ {
		plan = append(plan, plannedTrial{t, fault{family: descriptors, n: n}})
	}
	if t.scenario.crowd > 0 {
		return plan
	}
	for _, family := range syscallFamilies {
		errno := func(turn int) unix.Errno { return family.errnos[(seed+uint64(turn))%uint64(len(family.errnos))] }
		for n := 1; n <= len(t.profile.objects[family]); n++ {
			once, burst := fault{family, n, false, errno(n)}, fault{family, n, true, errno(n + 1)}
			plan = append(plan, plannedTrial{t, once}, plannedTrial{t, burst})
		}
	}
	return plan
}

// A classifier puts a trial in a class, of which a sweep runs one member. It returns "" to leave the trial out.
type classifier func(plannedTrial) string

// oneOfEachClass picks by a hash of the seed and the trial's name, so that a small change in the number of calls
// leaves most of the picks as they are.
func oneOfEachClass(plan []plannedTrial, classOf classifier, seed uint64) []plannedTrial {
	rank := func(p plannedTrial) string {
		sum := sha256.Sum256(fmt.Append(nil, seed, p))
		return string(sum[:])
	}
	picks := map[string]plannedTrial{}
	for _, p := range plan {
		class := classOf(p)
		if pick, ok := picks[class]; class != "" && (!ok || rank(p) < rank(pick)) {
			picks[class] = p
		}
	}
	return slices.SortedFunc(maps.Values(picks), func(a, b plannedTrial) int { return cmp.Compare(rank(a), rank(b)) })
}

// quickClass gives each scenario one fault of each family, and one more among the calls that concern the canaries.
func quickClass(p plannedTrial) string {
	class := p.scenario.name + " " + p.fault.family.name
	switch {
	case p.fault.family == descriptors && p.fault.n >= p.profile.maxFDs:
		return ""
	case p.fault.family != descriptors && !p.fault.burst && p.concernsCanaries():
		return class + " canaries"
	}
	return class
}

// TestFaultSweep is the quick sweep. TestSoakFaults is the long one.
func TestFaultSweep(t *testing.T) { sweep(t, quickClass) }

func planSweep(t *testing.T, classOf classifier, seed uint64) (plan []plannedTrial) {
	only := os.Getenv("CORDON_FAULTS_ONLY")
	for _, target := range measureTargets(t, only) {
		// A trial that is named in full runs as it is named, whatever the seed and the counts are.
		if f, ok := parseFault(strings.TrimPrefix(only, target.String()+"/")); ok {
			return []plannedTrial{{target, f}}
		}
		plan = append(plan, target.everyTrial(seed)...)
	}
	if only == "" {
		return oneOfEachClass(plan, classOf, seed)
	}
	return slices.DeleteFunc(plan, func(p plannedTrial) bool { return !strings.HasPrefix(p.String()+"/", only+"/") })
}

func sweep(t *testing.T, classOf classifier) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("CORDON_FAULTS_SEED"), strconv.Itoa(defaultSeed)), 10, 64)
	harness.Check(t, err)
	plan := planSweep(t, classOf, seed)
	if len(plan) == 0 {
		t.Fatal("there is no trial to run")
	}
	t.Logf("%d trials with the seed %d", len(plan), seed)

	injected := make([]bool, len(plan))
	inParallel(len(plan), func(i int) {
		t.Run(plan[i].String(), func(t *testing.T) {
			tr := newTrial(t, plan[i].caller, plan[i].scenario, plan[i].fault)
			defer func() {
				tr.locked(func() { injected[i] = tr.injected != "" })
				tr.explainFailure(fmt.Sprintf("seed %d; to run it alone:\n"+
					"CORDON_FAULTS_ONLY=%s go test -count=1 -run TestFaultSweep ./test/faults", seed, plan[i]))
			}()
			tr.run(plan[i].profile)
		})
	})
	checkInjected(t, plan, injected)
}

// measureTargets runs each scenario as each caller with no fault, and returns the targets that passed.
func measureTargets(t *testing.T, only string) []target {
	var targets []target
	for _, caller := range harness.Callers() {
		for _, s := range scenarios {
			each := target{caller: caller, scenario: s}
			name := each.String() + "/"
			if only == "" || strings.HasPrefix(name, only+"/") || strings.HasPrefix(only, name) {
				targets = append(targets, each)
			}
		}
	}
	inParallel(len(targets), func(i int) {
		t.Run(targets[i].String()+"/clean", func(t *testing.T) {
			tr := newTrial(t, targets[i].caller, targets[i].scenario, fault{})
			defer tr.explainFailure("this is the pass with no fault")
			tr.run(nil)
			if !t.Failed() {
				targets[i].profile = &tr.profile
			}
			var counts []string
			for _, family := range syscallFamilies {
				counts = append(counts, fmt.Sprint(len(tr.profile.objects[family]), " ", family.name))
			}
			t.Logf("%s; %d to %d descriptors", strings.Join(counts, ", "), tr.profile.minFDs, tr.profile.maxFDs)
		})
	})
	return slices.DeleteFunc(targets, func(t target) bool { return t.profile == nil })
}

// parseFault is the inverse of fault.String.
func parseFault(text string) (fault, bool) {
	name, rest, _ := strings.Cut(text, "/")
	number, _, _ := strings.Cut(rest, "/")
	n, err := strconv.Atoi(number)
	if err != nil {
		return fault{}, false
	}
	candidates := []fault{{family: descriptors, n: n}}
	for _, family := range syscallFamilies {
		if family.name != name {
			continue
		}
		for _, errno := range family.errnos {
			candidates = append(candidates, fault{family, n, false, errno}, fault{family, n, true, errno})
		}
	}
	i := slices.IndexFunc(candidates, func(f fault) bool { return f.String() == text })
	if i < 0 {
		return fault{}, false
	}
	return candidates[i], true
}

// checkInjected fails a sweep that proved nothing for some caller or family. A few trials may miss: a count varies a
// little between runs, and the highest limits on descriptors are enough.
func checkInjected(t *testing.T, plan []plannedTrial, injected []bool) {
	planned, hit := map[string]int{}, map[string]int{}
	for i, p := range plan {
		for _, key := range []string{"caller " + p.caller.Name, "family " + p.fault.family.name} {
			planned[key]++
			if injected[i] {
				hit[key]++
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(planned)) {
		t.Logf("%s: the fault took effect in %d of %d trials", key, hit[key], planned[key])
		if hit[key] == 0 {
			t.Errorf("%s: no fault was injected", key)
		}
	}
}

func (tr *trial) explainFailure(howToRerun string) {
	if !tr.T.Failed() {
		return
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.T.Logf("the fault %v first hit: %s\n%s\n%s\ncordon's output:\n%.30000s",
		tr.fault, cmp.Or(tr.injected, "nothing"), howToRerun, strings.Join(tr.notes, "\n"),
		runtimeFrames.ReplaceAllString(tr.stderr(), ""))
}

// runtimeFrames matches the parts of a goroutine dump that say nothing about cordon.
var runtimeFrames = regexp.MustCompile(`(?m)^(created by )?runtime\..*\n\t.*\n| fp=0x.*`)

// inParallel calls run with each number below n. It does not use t.Parallel, whose limit is the number of cores.
func inParallel(n int, run func(int)) {
	slots := make(chan struct{}, parallelTrials)
	var group sync.WaitGroup
	for i := range n {
		slots <- struct{}{}
		group.Go(func() {
			defer func() { <-slots }()
			run(i)
		})
	}
	group.Wait()
}
