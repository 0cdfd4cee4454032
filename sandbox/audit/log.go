package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// FileName is the log's name in the state folder.
	FileName = "audit.jsonl"
	// maxLine is above the largest record: a 1 MiB command with every byte escaped.
	maxLine = 16 << 20
)

// A Log appends records. Any number of goroutines and processes may do so at once.
type Log struct {
	dir string

	mu   sync.Mutex
	file *os.File
	key  []byte
	// end is the end of the log as we left it. It saves reading the last record back.
	end tail
}

// A tail is what the next record has to follow on from.
type tail struct {
	size int64
	seq  uint64
	mac  string
	// torn holds what a crash left after the last record.
	torn []byte
	// open says that the file does not end in a newline.
	open bool
}

// New returns the log in the folder dir. The first Append creates the folder, the log and its key.
func New(dir string) *Log { return &Log{dir: dir} }

// Append adds a record. It is then safe from a crash of this process; Sync makes it safe from the machine's.
func (l *Log) Append(r Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	size, err := l.lock()
	if err != nil {
		return err
	}
	defer unix.Flock(int(l.file.Fd()), unix.LOCK_UN) //nolint:errcheck // closing releases it too

	if l.key == nil {
		if err := l.loadKey(size); err != nil {
			return err
		}
	}
	end := l.end
	if size != end.size {
		if end, err = readTail(l.file, size); err != nil {
			return err
		}
	}

	r.Version, r.Seq, r.Timestamp, r.Prev, r.Torn = Version, end.seq+1, time.Now().UTC(), end.mac, ""
	var text []byte
	if end.open {
		text = []byte("\n")
	}
	if len(end.torn) > 0 {
		sum := sha256.Sum256(append(end.torn, text...))
		r.Torn = hex.EncodeToString(sum[:])
	}
	line, mac, err := seal(r, l.key)
	if err != nil {
		return err
	}
	if len(line) > maxLine {
		return fmt.Errorf("a record of %d bytes is too large for the log", len(line))
	}
	text = append(append(text, line...), '\n')
	if _, err := l.file.Write(text); err != nil {
		// On a full disk, part of it may be there.
		return errors.Join(err, l.file.Truncate(size))
	}
	l.end = tail{size: size + int64(len(text)), seq: r.Seq, mac: mac}
	return nil
}

// lock takes the lock on the file that has the log's name now, and returns its size. It needs l.mu.
func (l *Log) lock() (int64, error) {
	path := filepath.Join(l.dir, FileName)
	for {
		if l.file == nil {
			if err := os.MkdirAll(l.dir, 0o700); err != nil {
				return 0, err
			}
			f, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
			if err != nil {
				return 0, err
			}
			l.file, l.key, l.end = f, nil, tail{}
		}
		if err := flock(l.file, unix.LOCK_EX); err != nil {
			return 0, err
		}
		held, err := l.file.Stat()
		if err == nil && !held.Mode().IsRegular() {
			err = fmt.Errorf("%s is not a regular file", path)
		}
		if named, statErr := os.Stat(path); err == nil && statErr == nil && os.SameFile(held, named) {
			return held.Size(), nil
		}
		// It was moved or deleted, and records written to it might never be seen.
		err = errors.Join(err, l.file.Close())
		if l.file = nil; err != nil {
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

func (l *Log) loadKey(logSize int64) error {
	key, err := readKey(l.dir)
	switch {
	case errors.Is(err, fs.ErrNotExist) && logSize > 0:
		return fmt.Errorf("%w; the log cannot be continued without its key: restore the key, or move %s aside", err, FileName)
	case errors.Is(err, fs.ErrNotExist):
		key, err = makeKey(l.dir)
	}
	if err == nil && logSize == 0 {
		err = syncDir(l.dir)
	}
	if err == nil {
		l.key = key
	}
	return err
}

// readTail finds the last whole record.
func readTail(f *os.File, size int64) (tail, error) {
	for window := int64(8 << 10); window <= 4*maxLine; window *= 4 {
		from := max(size-window, 0)
		data := make([]byte, size-from)
		if _, err := f.ReadAt(data, from); err != nil {
			return tail{}, err
		}
		end := tail{size: size, open: size > 0 && data[len(data)-1] != '\n'}
		for stop := len(data); stop > 0; {
			line := bytes.TrimSuffix(data[:stop], []byte("\n"))
			start := bytes.LastIndexByte(line, '\n') + 1
			if start == 0 && from > 0 {
				break // the line may begin before the window
			}
			if r, err := parse(line[start:]); err == nil {
				end.seq, end.mac, end.torn = r.Seq, r.MAC, data[stop:]
				return end, nil
			}
			stop = start
		}
		if from == 0 {
			end.torn = data
			return end, nil
		}
	}
	return tail{}, fmt.Errorf("%s does not end in a record; move it aside to start a new log", f.Name())
}

// Sync returns when all that was appended is on disk.
func (l *Log) Sync() error {
	l.mu.Lock()
	f := l.file
	l.mu.Unlock()
	if f == nil {
		return nil
	}
	// Outside the lock, so that concurrent callers share one flush.
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var syncErr error
	err = raw.Control(func(fd uintptr) { syncErr = os.NewSyscallError("fdatasync", unix.Fdatasync(int(fd))) })
	return errors.Join(err, syncErr)
}

// Close syncs and closes the log.
func (l *Log) Close() error {
	err := l.Sync()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		err = errors.Join(err, l.file.Close())
		l.file = nil
	}
	return err
}
