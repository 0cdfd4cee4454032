package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cordon/cordon/sandbox/audit"
)

const (
	maxRecords = 1_000_000
	// recordsPerSample scales the log down with -n.
	recordsPerSample = 2000
	maxVerifications = 3
)

func verifyLog(l *lab, r *report) (err error) {
	state, records := l.path("long-log"), min(maxRecords, l.samples*recordsPerSample)
	defer func() { err = errors.Join(err, os.RemoveAll(state)) }()
	if err := l.writeLog(state, records); err != nil {
		return err
	}
	name := fmt.Sprintf("`cordon audit verify` of %d,000 records", records/1000)
	if records == maxRecords {
		name = "`cordon audit verify` of a million records"
	}
	verify := &contender{name: name, ours: true, once: func() (time.Duration, error) {
		var out strings.Builder
		cmd := l.command(l.workspace, l.binary, "audit", "verify")
		cmd.Env, cmd.Stdout = append(slices.Clone(l.env), "CORDON_STATE_DIR="+state), &out
		took, err := l.launch(cmd)
		if err == nil && !strings.Contains(out.String(), fmt.Sprint(records)) {
			err = fmt.Errorf("the log has %d records, but cordon said %q", records, out.String())
		}
		return took, err
	}}
	return alternate(r, l.longRounds(maxVerifications), verify)
}

// writeLog writes the records of short commands.
func (l *lab) writeLog(state string, records int) (err error) {
	log := audit.New(state)
	for i := 0; i < records && err == nil && l.ctx.Err() == nil; i++ {
		record := audit.Record{
			Event: audit.Start, ID: fmt.Sprintf("%016x", i/2), User: "bench", Command: "go test ./...",
			Directory: "/srv/app", Status: "started", Verdict: "allow",
		}
		if i%2 == 1 {
			record.Event, record.Status, record.ExitCode, record.DurationMS = audit.Finish, "success", new(0), 12
		}
		err = log.Append(record)
	}
	return errors.Join(err, l.ctx.Err(), log.Close())
}
