package stage

import (
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// BenchmarkTreeSize stages the same 20 edits in a tree of 100,000 other files and in
// one of none, by turns. It reports the medians in the large one, and their ratios to the small.
func BenchmarkTreeSize(b *testing.B) {
	const edits = 20
	empty, large := benchIn(b, tempDir(b)), benchIn(b, tempDir(b))
	for i := range 100_000 {
		directory := fmt.Sprintf("%s/%d", large.work, i/100)
		if i%100 == 0 {
			check(b, os.Mkdir(directory, 0o755))
		}
		check(b, os.WriteFile(fmt.Sprintf("%s/other%d", directory, i), nil, 0o644))
	}
	write := func(root string, round int) {
		for i := range edits {
			check(b, os.MkdirAll(fmt.Sprintf("%s/%d", root, i), 0o755))
			check(b, os.WriteFile(fmt.Sprintf("%s/%d/f", root, i), fmt.Appendf(nil, "round %d\n", round), 0o644))
		}
	}
	write(empty.work, -1)
	write(large.work, -1)
	unix.Sync()

	times := map[string]map[*bench][]time.Duration{"start": {}, "changes": {}, "again": {}, "size": {}, "diff": {},
		"apply": {}}
	for round := 0; b.Loop(); round++ {
		for _, tree := range []*bench{empty, large} {
			measure := func(name string, work func()) {
				start := time.Now()
				work()
				times[name][tree] = append(times[name][tree], time.Since(start))
			}
			measure("start", func() { tree.begin(); tree.view() })
			write(tree.view(), round)
			measure("changes", func() { tree.changes(Rules{}) })
			measure("again", func() { tree.changes(Rules{}) })
			measure("size", func() { _, _ = tree.set.Size() })
			measure("diff", func() { check(b, tree.set.Diff(io.Discard, Rules{})) })
			tree.unmount()
			measure("apply", func() { tree.apply() })
		}
	}
	median := func(d []time.Duration) float64 { slices.Sort(d); return d[len(d)/2].Seconds() }
	for name, of := range times {
		b.ReportMetric(1000*median(of[large]), name+"-ms")
		b.ReportMetric(median(of[large])/median(of[empty]), name+"-ratio")
	}
}
