// Bench measures cordon beside a bare exec and each installed peer, and prints Markdown. Start it with test/bench/run.
//
// The exit status is 1 only if cordon failed, lacked a layer or lost an audit record.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A row is one workload to measure.
type row struct {
	name    string
	measure func(*lab, *report) error
}

var rows = []row{
	{"exec", warmExec},
	{"switches", contextSwitches},
	{"syscalls", systemCalls},
	{"busy", busyExec},
	{"bash", warmBash},
	{"read", readFile},
	{"client", sessionExec},
	{"oneshot", oneShot},
	{"unprivileged", unprivilegedOneShot},
	{"api", sandboxAPI},
	{"session", firstCall},
	{"build", goBuild},
	{"pipe", throughput},
	{"idle", idleMemory},
	{"tree", largeTree},
	{"verify", verifyLog},
}

type options struct {
	source, cordon, chart, only string
	samples                     int
}

func main() {
	var o options
	flag.StringVar(&o.only, "only", strings.Join(rowNames(), ","), "the `rows` to measure")
	flag.IntVar(&o.samples, "n", 500,
		"the maximum number of `samples` of each figure, and of idle sessions; 20 makes a quick run")
	flag.StringVar(&o.cordon, "cordon", "", "measure this `binary` instead of building one")
	flag.StringVar(&o.chart, "chart", "", "write an SVG chart of the rows exec and oneshot to this `file`")
	flag.StringVar(&o.source, "source", ".", "the repository's `directory`")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func rowNames() (names []string) {
	for _, r := range rows {
		names = append(names, r.name)
	}
	return names
}

func (o options) chosen() ([]row, error) {
	if o.samples < 1 || flag.NArg() > 0 {
		return nil, errors.New("-n must be at least 1, and there are no operands; see -help")
	}
	names := strings.Split(o.only, ",")
	if o.chart != "" && !slices.Contains(names, "exec") && !slices.Contains(names, "oneshot") {
		return nil, errors.New("-chart draws the rows exec and oneshot; add one to -only")
	}
	var chosen []row
	for _, name := range names {
		i := slices.Index(rowNames(), name)
		if i < 0 {
			return nil, fmt.Errorf("there is no row %q; choose from %s", name, strings.Join(rowNames(), ","))
		}
		chosen = append(chosen, rows[i])
	}
	return chosen, nil
}

func run(o options) (err error) {
	chosen, err := o.chosen()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	l, err := newLab(ctx, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.remove()) }()
	if err := l.installCordon(); err != nil {
		return err
	}

	var r report
	r.note("Hardware: %s.", l.hardware())
	if err := l.checkLayers(&r); err != nil {
		return err
	}
	for _, row := range chosen {
		start := time.Now()
		r.row = row.name
		if err := errors.Join(row.measure(l, &r), l.stopServers()); err != nil {
			return fmt.Errorf("%s: %w", row.name, err)
		}
		fmt.Fprintf(os.Stderr, "measured %s in %.0f s\n", row.name, time.Since(start).Seconds())
	}
	if err := l.checkLog(&r); err != nil {
		return err
	}
	fmt.Print(r.markdown())
	if o.chart == "" {
		return nil
	}
	return os.WriteFile(o.chart, []byte(chart(r.timings)), 0o644)
}
