package egress

import (
	"cmp"
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A stream is one direction of a connection.
type stream struct {
	from, to net.Conn
	pipes    *pipePool

	written               int64
	writeFailed, finished bool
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
	s.finished, s.writeFailed = err == nil, err != nil
	return err
}

func (s *stream) copyAll() error {
	if err := s.copyN(math.MaxInt64); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// copyN returns io.EOF if the source ends sooner.
//
// io.Copy would splice too, but it holds a pipe of 1 MiB while it waits. 32 quiet
// connections would use up an ordinary user's allowance, and shrink all of that user's new pipes.
func (s *stream) copyN(n int64) error {
	from, fromTCP := s.from.(*net.TCPConn)
	to, toTCP := s.to.(*net.TCPConn)
	if !fromTCP || !toTCP {
		_, err := io.CopyN(s, s.from, n)
		return err
	}
	source, sourceErr := from.SyscallConn()
	sink, sinkErr := to.SyscallConn()
	if err := cmp.Or(sourceErr, sinkErr); err != nil {
		return err
	}
	for n > 0 {
		p, held, err := s.fill(source, int(min(n, pipeSize)))
		if err != nil {
			return err
		}
		if err := s.drain(sink, p, held); err != nil {
			s.writeFailed = true
			p.close()
			return err
		}
		s.pipes.put(p)
		n -= int64(held)
	}
	return nil
}

// fill waits for data, and returns a pipe that holds some.
func (s *stream) fill(source syscall.RawConn, most int) (p pipe, held int, err error) {
	waitErr := source.Read(func(fd uintptr) bool {
		if p, err = s.pipes.get(); err != nil {
			return true
		}
		if held, err = splice(int(fd), p.in, most); held == 0 {
			s.pipes.put(p)
			err = cmp.Or(err, io.EOF)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return p, held, cmp.Or(waitErr, err)
}

func (s *stream) drain(sink syscall.RawConn, p pipe, held int) (err error) {
	waitErr := sink.Write(func(fd uintptr) bool {
		for err = nil; held > 0 && err == nil; {
			var n int
			n, err = splice(p.out, int(fd), held)
			held, s.written = held-n, s.written+int64(n)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(waitErr, err)
}

func splice(from, to, most int) (int, error) {
	for {
		n, err := unix.Splice(from, nil, to, nil, most, unix.SPLICE_F_NONBLOCK)
		if !errors.Is(err, unix.EINTR) {
			return max(int(n), 0), err
		}
	}
}

const (
	pipeSize   = 512 << 10
	sparePipes = 4
)

type pipe struct{ out, in int }

func (p pipe) close() {
	unix.Close(p.out)
	unix.Close(p.in)
}

// A pipePool keeps a few empty pipes.
type pipePool struct {
	mu    sync.Mutex
	spare []pipe
}

func (pool *pipePool) get() (pipe, error) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if last := len(pool.spare) - 1; last >= 0 {
		p := pool.spare[last]
		pool.spare = pool.spare[:last]
		return p, nil
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return pipe{}, err
	}
	// A pipe that may not grow is only slower.
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeSize)
	return pipe{ends[0], ends[1]}, nil
}

func (pool *pipePool) put(p pipe) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if len(pool.spare) == sparePipes {
		p.close()
		return
	}
	pool.spare = append(pool.spare, p)
}

func (pool *pipePool) close() {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	for _, p := range pool.spare {
		p.close()
	}
	pool.spare = nil
}
