package audit

import (
	"bufio"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// commands returns those of the records that q finds.
func commands(t testing.TB, dir string, q Query) string {
	t.Helper()
	var found []string
	q.Record = func(r Record) error {
		found = append(found, strings.Fields(r.Command)...)
		return nil
	}
	q.Warn = func(problem string) { found = append(found, "("+problem+")") }
	check(t, q.Run(context.Background(), dir))
	return strings.Join(found, " ")
}

func TestQueryAgreesWithAList(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	log := New(dir)
	defer log.Close()
	log.SetRotation(Rotation{MaxBytes: 300 << 10})
	for i := range 40 {
		// Some lines are longer than the buffer that reads backward.
		padding := strings.Repeat(" ", random.IntN(2)*random.IntN(100<<10))
		check(t, log.Append(Record{User: pick("ann", "bob"), Status: pick("denied", "success"),
			Command: strconv.Itoa(i) + padding}))
	}
	var all []Record
	check(t, Query{Record: func(r Record) error { all = append(all, r); return nil }}.Run(context.Background(), dir))
	if summary := sound(t, dir); int(summary.Records) != len(all) || summary.Files < 3 {
		t.Fatalf("%d records of %+v", len(all), summary)
	}

	for range 30 {
		from, to := random.IntN(len(all)/2), len(all)/2+random.IntN(len(all)/2)
		q := Query{User: pick("", "ann"), Status: pick("", "denied"), Since: all[from].Timestamp,
			Until: all[to].Timestamp}
		matching := slices.DeleteFunc(slices.Clone(all[from:to]), func(r Record) bool {
			return q.User == "ann" && r.User != "ann" || q.Status == "denied" && r.Status != "denied"
		})
		if last := random.IntN(20) - 5; last >= 0 {
			q.Last, matching = &last, matching[max(len(matching)-last, 0):]
		}
		var want []string
		for _, r := range matching {
			want = append(want, strings.Fields(r.Command)...)
		}
		if got := commands(t, dir, q); got != strings.Join(want, " ") {
			t.Errorf("%+v: got %s, want %s", q, got, want)
		}
	}
}

func TestQuerySaysWhatItPassedOver(t *testing.T) {
	dir := t.TempDir()
	if got := commands(t, filepath.Join(dir, "none"), Query{}); got != "" {
		t.Error(got)
	}
	fill(t, dir, 0, 7)
	check(t, os.Remove(rotatedFiles(t, dir)[1]))
	replace(t, dir, append(read(t, dir), "{"...))
	const want = "1 2 3 (records 4 to 6 are missing) 6 7 (audit.jsonl has a line that is not a record)"
	if got := commands(t, dir, Query{}); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFollowThroughRotations(t *testing.T) {
	dir := t.TempDir()
	fill(t, dir, 0, 5)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var got []string
	err := Query{Last: new(1), Follow: true, Warn: func(problem string) { t.Error(problem) },
		Record: func(r Record) error {
			if r.Event != Rotate {
				got = append(got, r.Command)
			}
			switch {
			case r.Event == Rotate:
			case len(got) == 1:
				fill(t, dir, 0, 7) // several rotations between two looks
			case len(got) == 8:
				add(t, dir, "last")
			case r.Command == "last":
				cancel()
			}
			return nil
		}}.Run(ctx, dir)
	if !errors.Is(err, context.Canceled) || strings.Join(got, " ") != "5 1 2 3 4 5 6 7 last" {
		t.Errorf("%v, %v", got, err)
	}
}

// bulk makes a log of count records, faster than Append would.
func bulk(t testing.TB, dir string, count int) {
	t.Helper()
	log := New(dir)
	defer abandon(t, log)
	check(t, log.Append(Record{}))
	out, end := bufio.NewWriter(log.file), log.end
	for i := 1; i < count; i++ {
		text, next, err := end.extend(Record{Event: Finish, User: "ann", Status: "success", Command: "go test ./...",
			Output: []string{"ok"}}, log.key)
		check(t, err)
		_, err = out.Write(text)
		check(t, err)
		end = next
	}
	check(t, out.Flush())
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestQueryMemoryIsFlat(t *testing.T) {
	const count, slack = 20_000, 512 << 10
	dir := t.TempDir()
	bulk(t, dir, count)
	growth := func(q Query, keep func(Record)) int64 {
		before, peak, seen := liveHeap(), int64(0), 0
		q.Record = func(r Record) error {
			if keep(r); seen%(count/4) == 0 || r.Seq == count {
				peak = max(peak, liveHeap())
			}
			seen++
			return nil
		}
		if check(t, q.Run(context.Background(), dir)); seen != count {
			t.Fatalf("%d records", seen)
		}
		return peak - before
	}
	for _, q := range []Query{{}, {Last: new(count)}} {
		if grown := growth(q, func(Record) {}); grown > slack {
			t.Errorf("%+v: the heap grew by %d bytes", q, grown)
		}
	}
	var kept []Record
	if grown := growth(Query{}, func(r Record) { kept = append(kept, r) }); grown < 4*slack {
		t.Errorf("the control, which keeps the records, grew by only %d bytes", grown)
	}
}

func BenchmarkVerify(b *testing.B) {
	const count = 100_000
	dir := b.TempDir()
	bulk(b, dir, count)
	for b.Loop() {
		sound(b, dir)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/record")
}
