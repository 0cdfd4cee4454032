package pathguard

import (
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/store"
)

// In a CI job, a file that the job's own commands have written is not masked. They could read it then, so a mask would
// hide nothing, and would only break the next step. A file is taken for theirs if its ctime falls in a period in which
// one of them ran. No command can set the ctime of a file that is masked already, and no program can set one back.

// A period is a time in which a command could write, in nanoseconds of the clock that stamps files.
type period struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// periods returns the store that all the sessions of the CI job share.
func (t *Tracker) periods() store.Store[period] {
	return store.Store[period]{StateDir: t.opts.CIJobDir, Name: "periods"}
}

// beginPeriod records that commands can write from now on. It returns the function that records the end.
func (t *Tracker) beginPeriod() (end func(), _ error) {
	if t.opts.CIJobDir == "" {
		return func() {}, nil
	}
	var from unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &from); err != nil {
		return nil, err
	}
	key := strings.ToLower(rand.Text())
	record := func(to int64) error {
		return t.periods().Update(func(tx store.Tx[period]) error { return tx.Put(key, period{from.Nano(), to}) })
	}
	end = func() {
		if err := record(t.now().UnixNano()); err != nil {
			t.logger.Warn("files that appear later in this CI job may not be masked", "error", err)
		}
	}
	return end, record(math.MaxInt64)
}

// dropAbandonedPeriods forgets the periods that a killed session never ended, or every later file would pass for the
// job's own. While another session writes, they cannot be told from that one's. t.mu must be held.
func (t *Tracker) dropAbandonedPeriods(roots []Root) error {
	if t.opts.CIJobDir == "" {
		return nil
	}
	writers, err := t.held.OpenWriters()
	if err != nil {
		return err
	}
	defer writers.Close()
	for _, root := range roots {
		if isWritten, err := writers.Reach(root.Path); isWritten || err != nil {
			return err
		}
	}
	return t.periods().Update(func(tx store.Tx[period]) error {
		all, err := tx.All()
		for _, e := range all.Entries {
			if e.Record.To == math.MaxInt64 {
				err = errors.Join(err, tx.Delete(e.Key))
			}
		}
		return err
	})
}

// isCIJobsOwn reports whether a file with a masked name stays readable. After a failure, ok is false.
func (s *dirScan) isCIJobsOwn(path string, stat unix.Stat_t) (isOwn, ok bool) {
	t := s.tracker
	if t.opts.CIJobDir == "" || t.paths.masked[path] || !t.rootOf(path).Writable {
		return false, true
	}
	err := t.periods().View(func(tx store.Tx[period]) error {
		// A record that cannot be read only leaves more files masked.
		all, err := tx.All()
		isOwn = slices.ContainsFunc(all.Entries, func(e store.Entry[period]) bool {
			return e.Record.From <= stat.Ctim.Nano() && stat.Ctim.Nano() <= e.Record.To
		})
		return err
	})
	if err != nil {
		s.fail(fmt.Errorf("cannot tell whether the CI job wrote %s: %w", path, err))
		return false, false
	}
	if isOwn {
		// The host may yet write a secret into the file.
		s.stamp(path)
	}
	return isOwn, true
}
