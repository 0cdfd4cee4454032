package hint

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/internal/pathguard"
)

func kinds(hints []Hint) []Kind {
	var kinds []Kind
	for _, h := range hints {
		kinds = append(kinds, h.Kind)
	}
	return kinds
}

func TestLimits(t *testing.T) {
	t.Parallel()
	p := newFixture(t).facts.Policy
	reached := func(limits ...sandbox.Limit) sandbox.Exit { return sandbox.Exit{LimitsHit: limits} }
	for name, row := range map[string]struct {
		facts    Facts
		limitHit string
		want     []Kind
	}{
		"success":           {Facts{Timeout: time.Second}, "", nil},
		"ordinary failure":  {Facts{Exit: sandbox.Exit{Code: 137, Signal: syscall.SIGKILL}}, "", nil},
		"memory":            {Facts{Exit: reached(sandbox.LimitMemory)}, "memory", []Kind{MemoryLimit}},
		"pids":              {Facts{Exit: reached(sandbox.LimitPids)}, "pids", []Kind{PidsLimit}},
		"tmp":               {Facts{Exit: reached(sandbox.LimitTmp)}, "tmp", []Kind{TmpLimit}},
		"output":            {Facts{Truncated: true}, "output", []Kind{OutputLimit}},
		"timeout":           {Facts{TimedOut: true, Timeout: time.Second}, "timeout", []Kind{Timeout}},
		"caller's deadline": {Facts{TimedOut: true}, "timeout", nil},
		"throttled":         {Facts{Exit: reached(sandbox.LimitCPU)}, "cpu", nil},
		"throttled until the timeout": {
			Facts{Exit: reached(sandbox.LimitCPU), TimedOut: true, Timeout: time.Second},
			"timeout", []Kind{Timeout, CPULimit},
		},
		"several": {
			Facts{Exit: reached(sandbox.LimitPids, sandbox.LimitMemory), Truncated: true},
			"memory", []Kind{MemoryLimit, PidsLimit, OutputLimit},
		},
	} {
		row.facts.Policy = p
		limitHit, hints := Explain(row.facts)
		if limitHit != row.limitHit || !slices.Equal(kinds(hints), row.want) {
			t.Errorf("%s: limit %q, hints %+v", name, limitHit, hints)
		}
		for _, h := range hints {
			if !textMentionsFields(h) {
				t.Errorf("%s: %+v", name, h)
			}
		}
	}
}

func TestOrderOfHints(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.restrict(pathguard.Masked, ".env")
	facts := f.run("chown 1234 .; touch ../data/new; cat .env")
	facts.Truncated, facts.Exit.Orphans, facts.Exit.Signal = true, true, syscall.SIGSYS
	facts.Network = Network(refusedLookup("a.test"), "", "", true)
	want := []Kind{OutputLimit, HostNotAllowed, Masked, ReadOnlyMount, SingleUser, OrphansKilled, ForeignABI}
	if _, hints := Explain(facts); !slices.Equal(kinds(hints), want) || len(Texts(hints)) != len(want) {
		t.Errorf("%+v", hints)
	}
}

func TestTmpThatWasFullForAWhile(t *testing.T) {
	t.Parallel()
	need(t, "python3")
	f := newFixture(t)
	// The fixture lies in /tmp, so outside passes for a part of the sandbox's own /tmp.
	f.setup = "mount -t tmpfs -o size=64k none ../outside; mkdir -p small; mount -t tmpfs -o size=64k none small"
	f.configure("limits: {tmp_size: 1M}")
	f.write("ws/big", strings.Repeat("a", 128<<10), 0o644)
	f.facts.Filesystem = fakeHost{statfs: unix.Statfs_t{Bsize: 4096, Bavail: 1 << 20}}
	const namesNoFile = "cat big > $DIR/outside/big"
	want := Hint{Kind: TmpLimit, Setting: "limits.tmp_size"}
	f.wantFromScripts([]row{
		{"cp big $DIR/outside/big", want},
		{namesNoFile, want},
		{`python3 -c 'import tempfile; tempfile.TemporaryFile(dir="$DIR/outside").write(bytes(1 << 20))'`, want},

		{"cp big $DIR/ws/small/big", noHint},
		{"cat big > small/big", noHint},
		{"cat $DIR/ws/big > /dev/full", noHint},
	})

	// With the disk nearly full as well, a message that names no file may be about either.
	f.facts.Filesystem = fakeHost{statfs: unix.Statfs_t{Bsize: 4096, Bavail: 1}}
	f.wantFromScripts([]row{{namesNoFile, noHint}})
}

func TestStandardOutputIsReadOnlyWhereErrorsAreLikely(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	facts := f.describe("./test")
	facts.Stdout = f.expand("open $DIR/data/new: read-only file system\n")
	f.want(facts)

	failed, merged, piped := facts, facts, facts
	failed.Exit.Code, merged.MergeOutput, piped.Script = 1, true, "./test |& cat"
	for _, facts := range []Facts{failed, merged, piped} {
		f.want(facts, inReadOnlyData("new"))
	}
}

func quietFacts(t testing.TB, stderr string) Facts {
	f := newFixture(t)
	f.restrict(pathguard.Masked, ".env")
	facts := f.describe("cd sub && make -j4 all")
	facts.Stdout, facts.Stderr = "done\n", stderr
	return facts
}

const progressLine = "   Compiling widget-macros v1.0.210 (/home/ann/src/widget/macros)\n"

// Explain runs after every command. Allocations stand in for its work, since parsing the script alone makes dozens.
func TestOutputWithoutErrorsCostsLittle(t *testing.T) {
	facts := quietFacts(t, strings.Repeat(progressLine, 500))
	if n := testing.AllocsPerRun(10, func() { Explain(facts) }); n > 3 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkExplain(b *testing.B) {
	for _, row := range []struct{ name, stderr string }{
		{"silent", ""},
		{"32KiB without errors", strings.Repeat(progressLine, 32<<10/len(progressLine))},
		{"one error", "cat: absent: No such file or directory\n"},
		{"32KiB of errors", strings.Repeat("a: /b/c d/e: Permission denied, no such file, EROFS, EPERM\n", 550)},
	} {
		b.Run(row.name, func(b *testing.B) {
			facts := quietFacts(b, row.stderr)
			b.ReportAllocs()
			for b.Loop() {
				Explain(facts)
			}
		})
	}
}
