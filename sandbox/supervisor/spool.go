package supervisor

import (
	"errors"
	"os"
	"sync"
)

// spoolMemory is how much output is kept without a file, which most commands never exceed.
const spoolMemory = 64 << 10

// A spool keeps a job's output for reading by offset. Past its capacity it keeps
// the first half, and in the second half, as a ring, the latest output.
type spool struct {
	dir      string
	capacity int64

	mu    sync.Mutex
	small []byte
	// file has no name, so that nothing is left of it however cordon ends.
	file  *os.File
	total int64
	// err says why the output from kept on is lost. The job is not made to fail for that.
	err  error
	kept int64
	// grown, if anybody is waiting, is closed by the next write.
	grown chan struct{}
}

func (s *spool) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		if s.err = s.store(p); s.err == nil {
			s.kept += int64(len(p))
		}
	}
	s.total += int64(len(p))
	if s.grown != nil {
		close(s.grown)
		s.grown = nil
	}
	return len(p), nil
}

func (s *spool) store(p []byte) error {
	if s.file != nil {
		return s.transfer(s.file.WriteAt, p, s.kept)
	}
	if int64(len(s.small)+len(p)) <= min(spoolMemory, s.capacity) {
		s.small = append(s.small, p...)
		return nil
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(s.dir, "spool-")
	if err != nil {
		return err
	}
	if err := errors.Join(os.Remove(f.Name()), s.transfer(f.WriteAt, append(s.small, p...), 0)); err != nil {
		return errors.Join(err, f.Close())
	}
	s.file, s.small = f, nil
	return nil
}

// transfer reads or writes the bytes at an offset of the output, in as many pieces as the ring makes.
func (s *spool) transfer(do func([]byte, int64) (int, error), p []byte, offset int64) error {
	head := s.capacity / 2
	for len(p) > 0 {
		at := offset
		if offset >= head {
			at = head + (offset-head)%(s.capacity-head)
		}
		n, err := do(p[:min(int64(len(p)), s.capacity-at)], at)
		if err != nil {
			return err
		}
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

// read returns up to size bytes, and where they start: at offset, unless what was there is no longer kept.
func (s *spool) read(offset, size int64) (data []byte, from int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offset >= s.kept {
		return nil, s.total, s.err
	}
	end := s.kept
	if head := s.capacity / 2; s.kept > s.capacity && offset < head {
		end = head
	} else if s.kept > s.capacity {
		offset = max(offset, s.kept-(s.capacity-head))
	}
	data = make([]byte, min(size, end-offset))
	if s.file == nil {
		copy(data, s.small[offset:])
		return data, offset, nil
	}
	return data, offset, s.transfer(s.file.ReadAt, data, offset)
}

// size returns how much has been written, and a channel that is closed when that grows.
func (s *spool) size() (int64, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.grown == nil {
		s.grown = make(chan struct{})
	}
	return s.total, s.grown
}

func (s *spool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file.Close()
	s.file, s.small, s.kept, s.err = nil, nil, 0, errors.New("the job has been forgotten")
}
