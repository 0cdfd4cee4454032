// Package opencount counts how often files are opened, with inotify.
package opencount

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A Counter watches any number of regular files. It needs one inotify instance, of which a user usually
// has 128, so a program should have only one. The zero value is ready for use, and safe for concurrent use.
type Counter struct {
	mu sync.Mutex
	// counts is nil, and fd is not open, until the first file is added.
	counts map[File]uint64
	fd     int
}

// A File identifies a watched file. The watch ends when the file is deleted.
type File int32

// Add starts to count the opens of a file, through any mount.
func (c *Counter) Add(path string) (File, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		if err != nil {
			return 0, os.NewSyscallError("inotify_init1", err)
		}
		c.fd, c.counts = fd, map[File]uint64{}
	}
	watch, err := unix.InotifyAddWatch(c.fd, path, unix.IN_OPEN|unix.IN_DONT_FOLLOW)
	return File(watch), os.NewSyscallError("inotify_add_watch", err)
}

// Count returns a number that has grown since the last call if the file has been opened since then.
// It is not exact, because the kernel merges equal events, and drops events when its queue is full.
func (c *Counter) Count(file File) (uint64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var buffer [256 * unix.SizeofInotifyEvent]byte
	// Commands can keep the queue from ever being empty, so no more is read than it holds by default.
	const maxReads = 64
	for i := 0; i < maxReads && c.counts != nil; i++ {
		n, err := unix.Read(c.fd, buffer[:])
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		if err != nil {
			return 0, os.NewSyscallError("read", err)
		}
		// An event about a file that is itself watched has no name, and so has a fixed size.
		for event := buffer[:n]; len(event) >= unix.SizeofInotifyEvent; event = event[unix.SizeofInotifyEvent:] {
			opened, mask := File(binary.NativeEndian.Uint32(event)), binary.NativeEndian.Uint32(event[4:])
			if mask&unix.IN_OPEN != 0 {
				c.counts[opened]++
			} else {
				delete(c.counts, opened)
			}
		}
	}
	return c.counts[file], nil
}

// Close ends every watch.
func (c *Counter) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts != nil {
		unix.Close(c.fd)
		c.counts = nil
	}
}
