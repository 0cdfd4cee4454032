package audit

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A flusher knows which of a Log's records are on disk. A file is closed only by
// retire, so a record is either in the open file or was flushed with an earlier one.
type flusher struct {
	// written counts the records appended.
	written atomic.Uint64

	mu      sync.Mutex
	flushed uint64
	// failure stays, because the kernel reports lost pages once and then calls them clean.
	failure error
}

// flush puts the first count records on disk. The last of them was written to file, or before it was opened.
func (f *flusher) flush(file *os.File, count uint64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failure == nil && f.flushed < count {
		written := f.written.Load()
		if f.failure = datasync(file); f.failure == nil {
			f.flushed = written
		}
	}
	return f.failure
}

// retire flushes and closes file. Nothing may be appended meanwhile.
func (f *flusher) retire(file *os.File) error {
	return errors.Join(f.flush(file, f.written.Load()), file.Close())
}

func datasync(file *os.File) error {
	return os.NewSyscallError("fdatasync", unix.Fdatasync(int(file.Fd())))
}
