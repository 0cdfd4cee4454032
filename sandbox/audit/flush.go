package audit

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// maxUnflushed bounds the copies that a flusher keeps. Beyond it, an append first waits for a flush.
const maxUnflushed = 1 << 20

// A flusher puts a Log's records on disk, with one fdatasync at a time for all who wait.
//
// When writeback fails, Linux reports the error once and marks the pages clean. A later fdatasync succeeds without
// writing those pages, and the kernel may drop them. So the flusher keeps a copy of each record until it is on disk,
// and after a failure starts no fdatasync until rewrite has made the pages dirty again.
type flusher struct {
	// mu guards the fields below. It is never held across a system call.
	mu sync.Mutex
	// file changes only when every record is on disk, so all of unflushed lies in this one file.
	file *os.File
	hook faultHook
	// unflushed holds the records that are not known to be on disk, oldest first. They have unflushedBytes in all.
	unflushed      []extent
	unflushedBytes int
	// flushed counts the records that are on disk, and flushedSize is where in file the last of them ends.
	flushed     uint64
	flushedSize int64
	// running is the fdatasync under way, or nil.
	running *flush
	// failure is the error of the last fdatasync, until rewrite clears it.
	failure error
}

// An extent is text that was written at an offset.
type extent struct {
	offset int64
	text   []byte
}

func (e extent) end() int64 { return e.offset + int64(len(e.text)) }

// A flush is one call of fdatasync. Its err is set before done is closed.
type flush struct {
	done chan struct{}
	err  error
}

// use starts on another file. Every record must be on disk.
func (f *flusher) use(file *os.File, hook faultHook) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.file, f.hook, f.flushedSize = file, hook, 0
}

// add notes a record that was written to the file. With no text, it asks for a flush of the file up to offset.
func (f *flusher) add(offset int64, text []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unflushed = append(f.unflushed, extent{offset, text})
	f.unflushedBytes += len(text)
}

// forgetBeyond drops the copies of records that someone cut off by truncating the file to size.
// Their offsets are about to be used again.
func (f *flusher) forgetBeyond(size int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.flushedSize = min(f.flushedSize, size)
	for i, e := range f.unflushed {
		if e.end() > size {
			f.unflushed[i] = extent{offset: size}
			f.unflushedBytes -= len(e.text)
		}
	}
}

// count returns the number of records that were added.
func (f *flusher) count() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.flushed + uint64(len(f.unflushed))
}

func (f *flusher) isFull() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.unflushedBytes > maxUnflushed
}

func (f *flusher) needsRewrite() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.failure != nil
}

// wait returns when the first count records are on disk, when an fdatasync fails, or when ctx ends.
func (f *flusher) wait(ctx context.Context, count uint64) error {
	for {
		running, name, err := f.join(count)
		if running == nil {
			return err
		}
		select {
		case <-running.done:
		case <-ctx.Done():
			return fmt.Errorf("%s: %w", name, errSlowDisk)
		}
		if running.err != nil {
			return running.err
		}
	}
}

// waitForAll waits without a deadline, so it may be called only in a step of turn.onDisk.
func (f *flusher) waitForAll() error { return f.wait(context.Background(), f.count()) }

// join returns the flush to wait for and the name of its file, and starts a flush if none is running. The flush may
// be older than the last of the count records. There is none if the records are on disk, or if they need a rewrite.
func (f *flusher) join(count uint64) (running *flush, name string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flushed >= count {
		return nil, "", nil
	}
	if f.failure != nil {
		return nil, "", f.failure
	}
	if f.running == nil {
		f.running = &flush{done: make(chan struct{})}
		go f.run(f.running, f.file, f.hook, len(f.unflushed))
	}
	return f.running, f.file.Name(), nil
}

// run flushes file, and with it the oldest count records of f.unflushed.
func (f *flusher) run(running *flush, file *os.File, hook faultHook, count int) {
	defer close(running.done)
	running.err = hook.call("fdatasync", file.Name(), func() error { return unix.Fdatasync(int(file.Fd())) })

	f.mu.Lock()
	defer f.mu.Unlock()
	f.running, f.failure = nil, running.err
	if running.err != nil {
		return
	}
	for _, e := range f.unflushed[:count] {
		f.unflushedBytes -= len(e.text)
		f.flushedSize = e.end()
	}
	f.unflushed = slices.Delete(f.unflushed, 0, count)
	f.flushed += uint64(count)
}

// rewrite writes again all that the failed fdatasync may have lost, so that the next one proves something.
// The turn and the flock must be held, and needsRewrite must be true. Nothing else then writes or flushes.
func (f *flusher) rewrite() error {
	f.mu.Lock()
	file, hook, own := f.file, f.hook, f.unflushed
	// The records of other processes were lost with the same pages, and the chain needs those too. The ones before
	// this Log's own are covered as far back as its last flush, or else as far as one writer leaves records unflushed.
	from := f.flushedSize
	if from == 0 {
		from = max(own[0].offset-maxUnflushed, 0)
	}
	f.mu.Unlock()

	if err := rewriteFile(file, hook, own, from); err != nil {
		return fmt.Errorf("writing the log again after a failed flush: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failure = nil
	return nil
}
