// Package execlog writes the records of the programs that a job executes, within bounds, and counts them for its
// result.
package execlog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/audit"
	"github.com/cordon/cordon/sandbox/supervisor/internal/recorder"
	"github.com/cordon/cordon/sandbox/supervisor/internal/result"
	"github.com/cordon/cordon/vet"
)

const (
	// A job's first exec of each of maxPrograms programs gets a record. Of its other execs, maxRepeats get one:
	// repeatBurst at once, and then repeatsPerSecond.
	maxPrograms, maxRepeats       = 1000, 10_000
	repeatBurst, repeatsPerSecond = 2000, 500
	// maxCommand and maxPath are the sizes, in bytes, to which the texts of a record are cut.
	maxCommand, maxPath = 4 << 10, 1 << 10
	// maxQueuedBytes bounds the execs that wait for a slow log.
	maxQueuedBytes = 4 << 20
	// batchDelay is how long an exec waits for others. Records cost much less in a row than one at a time.
	batchDelay = 100 * time.Millisecond
	// flushTimeout is how long the end of a job waits for its records.
	flushTimeout = 2 * time.Second
	// chainBytes is about what the log adds to a record.
	chainBytes = 160

	moreArguments = " [cordon: more arguments left out]"
)

// Options say whose execs they are.
type Options struct {
	// Start is the start record of the job's command.
	Start    audit.Record
	Recorder *recorder.Recorder
	Shares   *Shares
	Logger   *slog.Logger
	Now      func() time.Time
}

// A Job takes the execs of one job. It is safe for concurrent use.
type Job struct {
	opts         Options
	flushTimeout time.Duration

	// mu is never held across I/O.
	mu sync.Mutex
	// programs is in the order of first use. byPath has each one's index, by the hash of its whole path.
	programs []result.Program
	byPath   map[[sha256.Size]byte]int
	limiter  *rate.Limiter

	count, uncertain, repeats, written int64

	queue       []queued
	queuedBytes int
	// writer is set from the time that the queue gets an exec until writeQueue has emptied it.
	writer    *time.Timer
	hasWarned bool
}

// A queued is an exec that waits for its record, or else the place at which Summary waits.
type queued struct {
	exec    sandbox.Exec
	isFirst bool
	// reached gets the number of records that have been written by then.
	reached chan int64
}

func (q queued) size() int {
	const stringHeader = 16
	size := len(q.exec.Path) + len(q.exec.Dir)
	for _, arg := range q.exec.Args {
		size += stringHeader + len(arg)
	}
	return size
}

// New returns a Job that has seen no exec.
func New(opts Options) *Job {
	return &Job{
		opts: opts, flushTimeout: flushTimeout,
		byPath: map[[sha256.Size]byte]int{}, limiter: rate.NewLimiter(repeatsPerSecond, repeatBurst),
	}
}

// Add is sandbox.Command.OnExec. The exec does not wait for its record.
func (j *Job) Add(exec sandbox.Exec) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.count++
	if exec.Doubt != "" {
		j.uncertain++
	}
	next := queued{exec: exec, isFirst: j.countProgram(exec.Path)}
	if j.queuedBytes+next.size() > maxQueuedBytes {
		return
	}
	if !next.isFirst {
		hasRoom := j.repeats < maxRepeats && j.limiter.AllowN(j.opts.Now(), 1)
		if !hasRoom {
			return
		}
		j.repeats++
	}
	j.enqueue(next)
}

// countProgram reports whether it has added the program to the list. j.mu must be held.
func (j *Job) countProgram(path string) (isFirst bool) {
	key := sha256.Sum256([]byte(path))
	if i, isKnown := j.byPath[key]; isKnown {
		j.programs[i].Count++
		return false
	}
	if path == "" || len(j.programs) == maxPrograms {
		return false
	}
	j.byPath[key] = len(j.programs)
	j.programs = append(j.programs, result.Program{Path: j.opts.Recorder.Text(path, maxPath), Count: 1})
	return true
}

// enqueue needs j.mu.
func (j *Job) enqueue(next queued) {
	j.queue, j.queuedBytes = append(j.queue, next), j.queuedBytes+next.size()
	if j.writer == nil {
		j.writer = time.AfterFunc(batchDelay, j.writeQueue)
	}
}

func (j *Job) writeQueue() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for len(j.queue) > 0 {
		next := j.queue[0]
		j.queue[0] = queued{}
		j.queue, j.queuedBytes = j.queue[1:], j.queuedBytes-next.size()
		if next.reached != nil {
			next.reached <- j.written
			continue
		}
		j.mu.Unlock()
		isWritten, err := j.write(next)
		if err != nil && !j.hasWarned {
			j.hasWarned = true
			j.opts.Logger.Error("records of a job's execs are lost", "id", j.opts.Start.ID, "error", err)
		}
		j.mu.Lock()
		if isWritten {
			j.written++
		}
	}
	j.writer = nil
}

func (j *Job) write(next queued) (isWritten bool, _ error) {
	record := j.record(next.exec)
	// The share counts the bytes as stored, where one control character takes six.
	line, err := json.Marshal(record)
	if err != nil {
		return false, err
	}
	hasRoom := j.opts.Shares.take(record.User, len(line)+chainBytes, next.isFirst, j.opts.Now())
	if !hasRoom {
		return false, nil
	}
	err = j.opts.Recorder.Append(context.Background(), record)
	return err == nil, err
}

func (j *Job) record(exec sandbox.Exec) audit.Record {
	start, rec := j.opts.Start, j.opts.Recorder
	record := audit.Record{
		Event: audit.Exec, Status: "executed", ID: start.ID, JobID: start.ID, User: start.User, Session: start.Session,
		Tool: start.Tool, Path: rec.Text(exec.Path, maxPath), Directory: rec.Text(exec.Dir, maxPath), Error: exec.Doubt,
	}
	if exec.Doubt != "" {
		record.Status = "uncertain"
	}
	// Quoting can split a secret, so each argument is redacted before. An option's value is known only afterwards.
	args := make([]string, len(exec.Args))
	for i, arg := range exec.Args {
		args[i] = rec.Redact(arg)
	}
	record.Command = rec.Text(vet.Quote(args), maxCommand)
	if exec.IsCut {
		record.Command += moreArguments
	}
	return record
}

// Summary waits for the records of the execs so far, and counts them. Those that the log has not taken within
// flushTimeout are dropped. The programs come with the most frequent first.
func (j *Job) Summary() (audit.Execs, []result.Program) {
	reached := make(chan int64, 1)
	j.mu.Lock()
	execs, programs := audit.Execs{Count: j.count, Uncertain: j.uncertain}, slices.Clone(j.programs)
	if j.writer != nil {
		j.enqueue(queued{reached: reached})
		wasWaiting := j.writer.Stop()
		if wasWaiting {
			go j.writeQueue()
		}
	} else {
		reached <- j.written
	}
	j.mu.Unlock()

	select {
	case written := <-reached:
		execs.Unrecorded = execs.Count - written
	case <-time.After(j.flushTimeout):
		execs.Unrecorded = max(0, execs.Count-j.dropQueue())
	}
	slices.SortStableFunc(programs, func(a, b result.Program) int { return cmp.Compare(b.Count, a.Count) })
	return execs, programs
}

// dropQueue returns the number of records that have been written.
func (j *Job) dropQueue() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.queue, j.queuedBytes = nil, 0
	return j.written
}
