package audit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/filelock"
)

const (
	// FileName is the live file's name in the state folder.
	FileName = "audit.jsonl"
	// maxLine is above the largest record: a 1 MiB command with every byte escaped.
	maxLine = 16 << 20

	startAfresh = "move " + FileName + " and any audit-*.jsonl aside to start a new log"
)

// A Log appends records. Any number of goroutines and processes may do so at once.
type Log struct {
	dir     string
	flusher flusher
	// afterStep lets a test stop a rotation where a crash could.
	afterStep func()

	mu       sync.Mutex
	rotation Rotation
	// folder and file are open together, or both nil.
	folder *folder
	file   *os.File
	key    []byte
	// end is the end of the log as we left it. It saves reading the last record back.
	end tail
}

// New returns the log in the folder dir. The first Append creates the folder, the log and its key.
func New(dir string) *Log { return &Log{dir: dir, afterStep: func() {}} }

// Append adds a record. It is then safe from a crash of this process; Sync makes it safe from the machine's.
func (l *Log) Append(r Record) error { return l.AppendContext(context.Background(), r) }

// AppendContext is like Append, but stops waiting for the log's lock when ctx ends.
// It always tries once, even if ctx has already ended.
func (l *Log) AppendContext(ctx context.Context, r Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	size, err := l.lock(ctx)
	if err != nil {
		return err
	}
	// A rotation changes l.file, so it is read late. Closing releases the lock too.
	defer func() { _ = flock(l.file, unix.LOCK_UN) }()

	if size != l.end.size || size == 0 {
		if err := l.catchUp(size); err != nil {
			return err
		}
	}
	text, end, err := l.end.extend(r, l.key)
	if err == nil && l.rotation.isDue(l.end, end.size) {
		if err := l.rotate(); err != nil {
			return fmt.Errorf("rotating the log: %w", err)
		}
		text, end, err = l.end.extend(r, l.key)
	}
	if err != nil {
		return err
	}
	if _, err := l.file.Write(text); err != nil {
		// On a full disk, part of it may be there.
		return errors.Join(err, l.file.Truncate(l.end.size))
	}
	l.end = end
	l.flusher.written.Add(1)
	return nil
}

// lock takes the lock on the file that has the log's name now, and returns its size. It needs l.mu.
func (l *Log) lock(ctx context.Context) (int64, error) {
	for {
		if l.file == nil {
			if err := l.open(); err != nil {
				return 0, err
			}
		}
		if err := filelock.Lock(ctx, l.file, unix.LOCK_EX); err != nil {
			return 0, err
		}
		size, isLive, err := l.folder.sizeIfLive(l.file)
		if isLive {
			return size, nil
		}
		// It was rotated, moved or deleted, and records written to it might never be seen.
		if err := errors.Join(err, flock(l.file, unix.LOCK_UN), l.close()); err != nil {
			return 0, err
		}
	}
}

func flock(f *os.File, how int) error {
	for {
		if err := unix.Flock(int(f.Fd()), how); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("flock", err)
		}
	}
}

func (l *Log) open() error {
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return err
	}
	folder, err := openFolder(l.dir)
	if err != nil {
		return err
	}
	file, err := folder.openOrCreate(FileName)
	if err != nil {
		return errors.Join(err, folder.close())
	}
	l.folder, l.file, l.key, l.end = folder, file, nil, tail{}
	return nil
}

// catchUp learns what others have done to the live file. It needs the file's lock.
func (l *Log) catchUp(size int64) error {
	end, err := readTail(l.file, size)
	if err != nil {
		return err
	}
	// A rotation never leaves the live file without a record, wherever it crashes.
	if end.seq == 0 {
		rotated, err := l.folder.rotated()
		if err != nil {
			return err
		}
		if len(rotated) > 0 {
			return fmt.Errorf("%s was deleted or emptied, so the chain cannot be continued: restore it, or %s", l.file.Name(), startAfresh)
		}
	}
	if l.key == nil {
		l.key, err = readKey(l.folder)
		switch {
		case errors.Is(err, fs.ErrNotExist) && size > 0:
			return fmt.Errorf("%w; the log cannot be continued without its key: restore the key, or %s", err, startAfresh)
		case errors.Is(err, fs.ErrNotExist):
			l.key, err = makeKey(l.folder)
		}
	}
	// The file is new, and whoever made it may have died before its name was on disk.
	if err == nil && (size == 0 || end.event == Rotate) {
		err = l.folder.sync()
	}
	if err == nil {
		l.end = end
	}
	return err
}

// Sync returns when all that was appended is on disk. After one failure it always fails.
func (l *Log) Sync() error { return l.SyncContext(context.Background()) }

// SyncContext is like Sync, but fails if ctx has ended.
func (l *Log) SyncContext(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	l.mu.Lock()
	file, written := l.file, l.flusher.written.Load()
	l.mu.Unlock()
	// Outside the lock, so that appends go on and concurrent callers share one flush.
	return l.flusher.flush(file, written)
}

// Close syncs and closes the log.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil {
		return nil
	}
	return l.close()
}

func (l *Log) close() error {
	err := errors.Join(l.flusher.retire(l.file), l.folder.close())
	l.folder, l.file = nil, nil
	return err
}
