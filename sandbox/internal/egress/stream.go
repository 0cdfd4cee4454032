package egress

import (
	"cmp"
	"errors"
	"io"
	"math"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// A stream is one direction of a connection.
type stream struct {
	from, to net.Conn
	pipes    *pipePool

	written int64
	// writeFailed says that the last error came from the receiving side.
	writeFailed bool
	// isComplete says that all the data and its end have been written.
	isComplete bool
}

func (s *stream) Read(p []byte) (int, error) { return s.from.Read(p) }

func (s *stream) Write(p []byte) (int, error) {
	n, err := s.to.Write(p)
	s.written, s.writeFailed = s.written+int64(n), err != nil
	return n, err
}

func (s *stream) closeWrite() error {
	half, ok := s.to.(interface{ CloseWrite() error })
	if !ok {
		return errors.ErrUnsupported
	}
	err := half.CloseWrite()
	s.isComplete, s.writeFailed = err == nil, err != nil
	return err
}

// CopyAll copies until the source ends.
func (s *stream) CopyAll() error {
	if err := s.CopyN(math.MaxInt64); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// CopyN copies n bytes, or returns io.EOF if the source ends sooner.
//
// It splices through a pipe that it holds only while there is data. io.Copy would splice too, but holds a pipe of
// 1 MiB while it waits. With that, 32 quiet connections would use up an unprivileged user's allowance
// (pipe-user-pages-soft), and the kernel would shrink all of that user's new pipes.
func (s *stream) CopyN(n int64) error {
	from, fromTCP := s.from.(*net.TCPConn)
	to, toTCP := s.to.(*net.TCPConn)
	if !fromTCP || !toTCP {
		return s.copyThroughMemory(n)
	}
	source, sourceErr := from.SyscallConn()
	sink, sinkErr := to.SyscallConn()
	if err := cmp.Or(sourceErr, sinkErr); err != nil {
		return err
	}
	for n > 0 {
		p, held, err := s.fill(source, int(min(n, pipeSize)))
		if errors.Is(err, errNoPipe) {
			// A shortage of descriptors need not cut a connection that already has its sockets.
			return s.copyThroughMemory(n)
		}
		if err != nil {
			return err
		}
		if err := s.drain(sink, p, held); err != nil {
			s.writeFailed = true
			p.close() // The pipe still holds data, so no other connection may get it.
			return err
		}
		s.pipes.put(p)
		n -= int64(held)
	}
	return nil
}

func (s *stream) copyThroughMemory(n int64) error {
	_, err := io.CopyN(s, s.from, n)
	return err
}

// fill waits for data, and returns a pipe that holds up to limit bytes of it.
func (s *stream) fill(source syscall.RawConn, limit int) (p pipe, held int, err error) {
	waitErr := source.Read(func(fd uintptr) bool {
		p, err = s.pipes.get()
		if err != nil {
			return true
		}
		held, err = splice(int(fd), p.writeEnd, limit)
		if held == 0 {
			s.pipes.put(p)
			err = cmp.Or(err, io.EOF)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return p, held, cmp.Or(waitErr, err)
}

// drain moves the held bytes of p to sink.
func (s *stream) drain(sink syscall.RawConn, p pipe, held int) (err error) {
	waitErr := sink.Write(func(fd uintptr) bool {
		err = nil
		for held > 0 && err == nil {
			var n int
			n, err = splice(p.readEnd, int(fd), held)
			held, s.written = held-n, s.written+int64(n)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(waitErr, err)
}

func splice(from, to, limit int) (int, error) {
	for {
		n, err := unix.Splice(from, nil, to, nil, limit, unix.SPLICE_F_NONBLOCK)
		if !errors.Is(err, unix.EINTR) {
			return max(int(n), 0), err
		}
	}
}
