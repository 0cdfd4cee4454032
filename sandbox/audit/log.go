package audit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cordon/cordon/sandbox/internal/filelock"
)

const (
	// FileName is the live file's name in the state directory.
	FileName = "audit.jsonl"
	// maxLine is above the largest record: a 1 MiB command with every byte escaped.
	maxLine = 16 << 20
	// maxSyncWait bounds SyncContext. It is generous because a busy disk can take many seconds over one fdatasync.
	maxSyncWait = time.Minute

	startAfresh = "move " + FileName + " and any audit-*.jsonl aside to start a new log"
)

// A Log appends records. Any number of goroutines and processes may do so at once.
//
// A failure does not outlast its cause: each call repeats whatever an earlier call could not finish.
type Log struct {
	path     string
	hook     faultHook
	rotation atomic.Pointer[Rotation]
	flusher  flusher

	// busy is a mutex whose waiters can give up. It is full during a turn, and guards the fields below it.
	// The lock order is busy, then the flock on file, then flusher.mu.
	busy chan struct{}
	// awaitsFlock tells those who wait for busy that the obstacle is another process, and not the disk.
	awaitsFlock atomic.Bool
	// dir and file are both open or both nil. isLocked says that this Log holds the flock on file.
	dir      *directory
	file     *os.File
	isLocked bool
	key      []byte
	// end is the end of the log as this Log left it. It saves reading the last record back.
	end tail
}

// New returns the log in the directory dir. The first Append creates the directory, the log and its key.
func New(dir string) *Log {
	l := &Log{path: dir, busy: make(chan struct{}, 1)}
	l.rotation.Store(&Rotation{})
	return l
}

// Append adds a record. The record is then safe from a crash of this process; Sync makes it safe from a crash of the
// machine. Append fails, and adds nothing, if other writers or the disk keep it waiting for five seconds in all.
func (l *Log) Append(r Record) error { return l.AppendContext(context.Background(), r) }

// AppendContext is like Append, but also gives up a quarter of a second after ctx ends. So it tries even if ctx has
// already ended, and the record of a cancelled request is not lost to another writer's few microseconds.
func (l *Log) AppendContext(ctx context.Context, r Record) error {
	wait, cancel := withGrace(ctx)
	defer cancel()
	return withCause(ctx, l.append(wait, r))
}

func (l *Log) append(ctx context.Context, r Record) error {
	if l.flusher.isFull() {
		if err := l.sync(ctx); err != nil {
			return err
		}
	}
	t, err := l.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer t.end()
	if err := l.reachEnd(t); err != nil {
		return err
	}
	text, end, err := l.end.extend(r, l.key)
	if err == nil && l.rotation.Load().isDue(l.end, end.size) {
		if err := t.onDisk(l.rotate); err != nil {
			return fmt.Errorf("rotating the log: %w", err)
		}
		text, end, err = l.end.extend(r, l.key)
	}
	if err != nil {
		return err
	}
	if err := l.dir.write(l.file, text); err != nil {
		// A full disk may have taken part of the text.
		return errors.Join(err, l.file.Truncate(l.end.size))
	}
	l.flusher.add(l.end.size, text)
	l.end = end
	return nil
}

// reachEnd takes the flock, and brings l.end up to date. It needs the turn.
func (l *Log) reachEnd(t *turn) error {
	size, err := l.lockLive(t)
	if err != nil || size == l.end.size && size != 0 {
		return err
	}
	return t.onDisk(func() error { return l.catchUp(size) })
}

// lockLive takes the flock on the file that has the log's name now, and returns the size of that file.
func (l *Log) lockLive(t *turn) (int64, error) {
	for {
		if l.file == nil {
			if err := t.onDisk(l.open); err != nil {
				return 0, err
			}
		}
		if err := l.lock(t.ctx); err != nil {
			return 0, err
		}
		// After a failed flush, the end of the file cannot be trusted until it has been written again.
		if l.flusher.needsRewrite() {
			if err := t.onDisk(l.flusher.rewrite); err != nil {
				return 0, err
			}
		}
		size, isLive, err := l.dir.stat(l.file, FileName)
		if err != nil || isLive {
			return size, err
		}
		// The file was rotated, moved or deleted, so a record written to it might never be seen.
		l.unlock()
		if err := t.onDisk(func() error { return l.close(t.ctx) }); err != nil {
			return 0, err
		}
	}
}

// open opens the directory and the live file, and creates them if need be. It needs the turn.
func (l *Log) open() error {
	if l.path == "" {
		return errors.New("the log has no directory")
	}
	if err := makeDirectory(filepath.Clean(l.path)); err != nil {
		return err
	}
	dir, err := openDirectory(l.path, l.hook)
	if err != nil {
		return err
	}
	file, err := dir.openOrCreate(FileName)
	if err != nil {
		return errors.Join(err, dir.close())
	}
	l.dir, l.file, l.key, l.end = dir, file, nil, tail{}
	l.flusher.use(file, l.hook)
	return nil
}

// catchUp reads what other processes have done to the live file, which has size bytes. The flock must be held.
// It sets l.end last, so that the next append repeats it after any failure.
func (l *Log) catchUp(size int64) error {
	l.flusher.forgetBeyond(size)
	end, err := readTail(l.file, size)
	if err != nil {
		return err
	}
	// Wherever a rotation crashes, it leaves a record in the live file.
	if end.seq == 0 {
		rotated, err := l.dir.rotated()
		if err != nil {
			return err
		}
		if len(rotated) > 0 {
			return fmt.Errorf("%s was deleted or emptied, so the chain cannot be continued: restore it, or %s",
				l.file.Name(), startAfresh)
		}
	}
	if err := l.loadKey(size == 0); err != nil {
		return err
	}
	// The file is new, and the process that made it may have died before its name was on disk.
	if size == 0 || end.event == Rotate {
		if err := l.dir.sync(); err != nil {
			return err
		}
	}
	l.end = end
	return nil
}

// loadKey sets l.key. Only an empty log may get a new key, which would make earlier records look forged.
func (l *Log) loadKey(isEmpty bool) (err error) {
	if l.key != nil {
		return nil
	}
	l.key, err = readKey(l.dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !isEmpty {
		return fmt.Errorf("%w; the log cannot be continued without its key: restore the key, or %s", err, startAfresh)
	}
	l.key, err = makeKey(l.dir)
	return err
}

// Sync returns when every record that this Log has appended is on disk. Concurrent calls share one fdatasync, and
// appends go on meanwhile. Sync fails if it has to wait for five seconds.
//
// If an fdatasync fails, so do the calls that were waiting for it. A later call writes the unflushed records again,
// and succeeds only when those have been flushed.
func (l *Log) Sync() error {
	ctx, cancel := context.WithTimeout(context.Background(), filelock.Timeout)
	defer cancel()
	return l.sync(ctx)
}

// SyncContext is like Sync, but waits until ctx ends, or for a minute at most.
func (l *Log) SyncContext(ctx context.Context) error {
	wait, cancel := context.WithTimeout(ctx, maxSyncWait)
	defer cancel()
	return withCause(ctx, l.sync(wait))
}

func (l *Log) sync(ctx context.Context) error {
	count := l.flusher.count()
	if l.flusher.needsRewrite() {
		t, err := l.takeTurn(ctx)
		if err != nil {
			return err
		}
		err = t.onDisk(func() error { return l.repair(ctx) })
		t.end()
		if err != nil {
			return err
		}
	}
	return l.flusher.wait(ctx, count)
}

// repair writes the unflushed bytes again if a flush has failed. It needs the turn, and takes the flock itself.
func (l *Log) repair(ctx context.Context) error {
	if !l.flusher.needsRewrite() {
		return nil
	}
	if err := l.lock(ctx); err != nil {
		return err
	}
	defer l.unlock()
	return l.flusher.rewrite()
}

// Close syncs and closes the log. It fails if it has to wait for five seconds.
// While records cannot be flushed the files stay open, so that a later Sync or Close can try again.
func (l *Log) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), filelock.Timeout)
	defer cancel()
	t, err := l.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer t.end()
	if l.file == nil {
		return nil
	}
	return t.onDisk(func() error { return l.close(ctx) })
}

// close flushes and closes the files. It needs the turn, and the flock must not be held.
func (l *Log) close(ctx context.Context) error {
	flush := func() error {
		if err := l.repair(ctx); err != nil {
			return err
		}
		return l.flusher.waitForAll()
	}
	failure := flush()
	// This process may be about to exit, and no other has a copy of its records. So a failure gets a second try.
	if failure != nil && flush() != nil {
		return failure
	}
	err := errors.Join(failure, l.file.Close(), l.dir.close())
	l.dir, l.file = nil, nil
	return err
}
