package share

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/failure"
	"github.com/cordon/cordon/sandbox/supervisor/internal/testenv"
)

func newLedger(t *testing.T, config string, callers int) (*Ledger, []*auth.Principal) {
	p := testenv.New(t, config).Policy
	var principals []*auth.Principal
	for i := range callers {
		principals = append(principals, &auth.Principal{ID: fmt.Sprint(i), Name: fmt.Sprint("t", i), Policy: p})
	}
	return NewLedger(func() *policy.Policy { return p }), principals
}

func TestWhatEachGreedyCallerGetsInTurn(t *testing.T) {
	for _, row := range []struct {
		config     string
		isOperator bool
		want       []int
	}{
		{"", false, []int{56, 4, 2, 1, 1, 0}},
		{"", true, []int{64, 0}},
		{"limits: {per_token: {jobs: 0}}", false, []int{64, 0}},
		{"limits: {per_token: {jobs: 24}}", false, []int{24, 24, 16, 0}},
		{"limits: {per_token: {jobs: 24}}", true, []int{64}},
		{"limits: {max_jobs: 0, per_token: {jobs: 3}}", false, []int{3, 3}},
		{"limits: {max_jobs: 1}", false, []int{1, 0}},
	} {
		l, principals := newLedger(t, row.config, len(row.want))
		got := make([]int, len(row.want))
		for i, p := range principals {
			p.IsOperator = row.isOperator
			for got[i] < 100 && l.Take(p, Jobs, 1) == nil {
				got[i]++
			}
		}
		if !slices.Equal(got, row.want) {
			t.Errorf("%+v: got %v", row, got)
		}
	}
}

// Whatever one token does, another can run a command, and the ledger ends empty.
func TestOneCallerNeverTakesAll(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		l, principals := newLedger(t, fmt.Sprintf("limits: {max_sessions: %d, max_jobs: %d, max_connections: %d}",
			8+random.IntN(60), 8+random.IntN(60), 8+random.IntN(300)), 2)
		l.host.Store(&hostFacts{memory: 1 << 30, freeDisk: 400, descriptors: 1024 + random.Int64N(2000)})
		var releases []func()
		take := func(p *auth.Principal, r Resource) error {
			release, err := l.TakeOne(p, r)
			if err == nil {
				releases = append(releases, release)
			}
			return err
		}
		for range 5000 {
			err := take(principals[0], Resource(random.IntN(int(Descriptors))))
			if err != nil && !failure.Is(err, failure.Capacity) {
				t.Fatal(err)
			}
			if random.IntN(10) == 0 && len(releases) > 0 {
				releases[random.IntN(len(releases))]()
			}
		}
		for _, r := range []Resource{Connections, MCPSessions, Sessions, Jobs, Spool} {
			testenv.Check(t, take(principals[1], r))
		}
		for _, release := range releases {
			release()
		}
		if l.Used() != (Amounts{}) || len(l.Accounts()) > 0 {
			t.Fatalf("%v is left", l.Used())
		}
	}
}

func TestDefaultMemoryIsLimitedOnlyOnASharedServer(t *testing.T) {
	const g = 1 << 30
	for config, want := range map[string][2]int64{
		"limits: {memory: 1G}":                             {9 * g, 9 * g / 8 * 7},
		"limits: {memory: 14G}":                            {16 * g, 14 * g},
		"limits: {total_memory: 0}":                        {0, 0},
		"limits: {memory: 1G, per_token: {memory: 0}}":     {9 * g, 0},
		"limits: {total_memory: 8G, per_token: {cpus: 0}}": {8 * g, 7 * g},
	} {
		l, principals := newLedger(t, config, 1)
		if group := l.Group(principals[0]); group.Name != "" {
			t.Errorf("%s: a supervisor with one caller has the group %+v", config, group)
		}
		l.host.Store(&hostFacts{memory: 10 * g})
		if got := [2]int64{l.TotalMemory(), l.Group(principals[0]).Limits.Memory}; got != want {
			t.Errorf("%s: got %v, want %v", config, got, want)
		}
	}
}
