package sandbox

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// bulkPipeSize is the most that an ordinary user may ask for by default.
	bulkPipeSize = 1 << 20
	// bulkSign is the size of a read that suggests more to come.
	bulkSign = 4 << 10
	// bulkPause lets a job that writes in small pieces get ahead.
	bulkPause = 100 * time.Microsecond
)

// A SpliceSink is a Stdout or Stderr that passes the output on to a pipe, and needs to see only
// its start and its end. The rest of a long stream is spliced, and never copied.
type SpliceSink interface {
	io.Writer
	// Bypass returns the pipe, or nil for as long as it wants all output, and how much of the end it must see.
	Bypass() (pipe *os.File, end int)
	// Bypassed is told of bytes that went straight to the pipe.
	Bypassed(n int)
}

// A Tap is a SpliceSink.
//
// Deprecated: Use [SpliceSink].
type Tap interface {
	io.Writer
	Bypass() (pipe *os.File, end int)
	Bypassed(n int)
}

// bulk splices for as long as the job writes fast. It always leaves the end in the pipe, to be copied.
func (o *outlet) bulk(tap SpliceSink) {
	to, end := tap.Bypass()
	if to == nil || end > bulkPipeSize/4 {
		return
	}
	// Go's poller would be woken by every write of the job's, so it loses the pipe meanwhile.
	in := -1
	if control(o.file, func(fd int) (err error) {
		// Without the larger pipes it only takes more turns.
		if _, err = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, bulkPipeSize); !errors.Is(err, unix.EBADF) { // a terminal's answer
			in, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		}
		return err
	}) != nil {
		return
	}
	o.file.Close()
	// Whatever fails here, the next write meets too, and reports.
	_ = control(to, func(out int) error { return o.splice(in, out, end, tap) })

	o.mu.Lock()
	defer o.mu.Unlock()
	if o.file = os.NewFile(uintptr(in), "pipe"); o.closed {
		o.file.Close()
	} else if o.woken.Load() {
		_ = o.file.SetReadDeadline(time.Now())
	}
}

func (o *outlet) splice(in, out, end int, tap SpliceSink) error {
	_, _ = unix.FcntlInt(uintptr(out), unix.F_SETPIPE_SZ, bulkPipeSize)
	for !o.woken.Load() {
		waiting, _ := unix.IoctlGetInt(in, unix.TIOCINQ)
		if waiting < end+bulkPipeSize/8 {
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(bulkPause))), nil)
			waiting, _ = unix.IoctlGetInt(in, unix.TIOCINQ)
		}
		if waiting <= end {
			return nil
		}
		switch n, err := unix.Splice(in, nil, out, nil, waiting-end, unix.SPLICE_F_NONBLOCK); {
		case err == nil:
			tap.Bypassed(int(n))
		case errors.Is(err, unix.EAGAIN):
			// With a limit, in order to notice the end of the job.
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(out), Events: unix.POLLOUT}}, int(flushWait.Milliseconds()/2))
		default:
			return err
		}
	}
	return nil
}
