package stdio

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"time"
)

// rewindTimeout bounds the wait for a read of a regular file, which can hang on a network filesystem.
const rewindTimeout = time.Second

// An input copies the caller's reader to the job's standard input.
type input struct {
	// from is nil for a terminal that nobody types into.
	from       io.Reader
	to         *os.File
	isTerminal bool
	logger     *slog.Logger

	// These are set if from is a regular file. Copying reads ahead of the job, so close moves the file's
	// offset back to just past what the job has read. "while read line; do cordon run ...; done < list" needs that.
	file        *os.File
	startOffset int64
	// proxy is set instead if from stands for a regular file in another process.
	proxy fileProxy
	// childEnd is a copy of the job's end of the pipe, for asking how much is unread.
	childEnd *os.File

	// copied gets the number of bytes written when copying ends. It is nil before start.
	copied chan int64
}

// A fileProxy is a reader of a regular file that another process has open. It is told how many bytes the job has
// read, and has that process move the offset.
type fileProxy interface{ Consumed(n int64) }

// prepareRewind records the offset of in.from if that is a regular file.
func (in *input) prepareRewind(childEnd *os.File) (err error) {
	if proxy, ok := in.from.(fileProxy); ok {
		in.proxy = proxy
		in.childEnd, err = Duplicate(childEnd)
		return err
	}
	file, ok := in.from.(*os.File)
	if !ok {
		return nil
	}
	// If fstat or lseek fails, the file is copied as a stream, and any failure of the reads is logged.
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	in.startOffset, err = file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	in.file = file
	in.childEnd, err = Duplicate(childEnd)
	return err
}

func (in *input) start() {
	if in.from == nil {
		typeEOF(in.to, false)
		return
	}
	in.copied = make(chan int64, 1)
	go func() {
		w := &trackingWriter{to: in.to}
		n, err := io.Copy(w, in.from)
		// A write fails when the job has closed its input or has ended, which is the job's own business.
		if err != nil && !w.failed && !errors.Is(err, io.ErrClosedPipe) && !errors.Is(err, os.ErrClosed) {
			in.logger.Warn("a job's input ended early", "error", err)
		}
		if in.isTerminal {
			typeEOF(in.to, w.midLine)
		}
		in.to.Close()
		in.copied <- n
	}()
}

// close ends the input, and gives back what the job has not read. A second call does nothing.
func (in *input) close() {
	in.to.Close()
	if in.childEnd != nil && in.copied != nil {
		if err := in.rewind(); err != nil {
			in.logger.Warn("the input that a job did not read could not be given back", "error", err)
		}
	}
	in.childEnd.Close()
	in.childEnd = nil
}

// rewind needs in.to to be closed, which ends the copying.
func (in *input) rewind() error {
	var written int64
	select {
	case written = <-in.copied:
	case <-time.After(rewindTimeout):
		return os.ErrDeadlineExceeded
	}
	unread, err := BytesWaiting(in.childEnd)
	if err != nil {
		return err
	}
	// The job can reopen the pipe and write to it, so more may be unread than was written.
	consumed := max(written-int64(unread), 0)
	if in.proxy != nil {
		in.proxy.Consumed(consumed)
		return nil
	}
	_, err = in.file.Seek(in.startOffset+consumed, io.SeekStart)
	return err
}

// A trackingWriter remembers how its last Write ended.
type trackingWriter struct {
	to              io.Writer
	midLine, failed bool
}

func (w *trackingWriter) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.midLine = p[len(p)-1] != '\n' && p[len(p)-1] != '\r'
	}
	n, err := w.to.Write(p)
	w.failed = err != nil
	return n, err
}
