package audit

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/filelock"
)

// maxHeld bounds the rotated files that a snapshot keeps open. An open file can still be read after it has been
// pruned. Pruning takes the oldest files, so those are the ones held.
const maxHeld = 256

// A snapshot is the log's files at a moment when no append or rotation was half done.
type snapshot struct {
	dir     *directory
	rotated []*part
	// live is nil if there is no live file.
	live *part
}

// A part is one file of the log.
type part struct {
	name string
	// first is the number in a rotated file's name.
	first uint64
	// file is nil, and size unknown, while the part is not open.
	file *os.File
	size int64
}

// A noLogError says that the log has no file at all. It matches fs.ErrNotExist, but so does the error for one missing
// file, which must not pass for an empty log.
type noLogError struct{ error }

func (e noLogError) Unwrap() error { return e.error }

// takeSnapshot waits for writers until ctx ends, or for filelock.Timeout at most.
func takeSnapshot(ctx context.Context, path string, hook faultHook) (*snapshot, error) {
	dir, err := openDirectory(path, hook)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, noLogError{err}
	}
	if err != nil {
		return nil, err
	}
	wait, cancel := context.WithTimeout(ctx, filelock.Timeout)
	defer cancel()
	s := &snapshot{dir: dir}
	err = s.fill(wait)
	if s.live != nil {
		err = errors.Join(err, filelock.Unlock(s.live.file))
	}
	if err != nil {
		s.close()
		return nil, withCause(ctx, err)
	}
	return s, nil
}

// fill finds the files. If it sets s.live, it leaves a shared flock on that file.
func (s *snapshot) fill(ctx context.Context) error {
	liveErr := s.lockLive(ctx)
	if liveErr != nil && !errors.Is(liveErr, fs.ErrNotExist) {
		return liveErr
	}
	firsts, err := s.dir.rotated()
	if err != nil {
		return err
	}
	if len(firsts) == 0 && liveErr != nil {
		return noLogError{liveErr}
	}
	// An interrupted rotation leaves the live file with a second name.
	if last := len(firsts) - 1; last >= 0 && s.live != nil {
		_, isLive, err := s.dir.stat(s.live.file, rotatedName(firsts[last]))
		if err != nil {
			return err
		}
		if isLive {
			firsts = firsts[:last]
		}
	}
	for _, first := range firsts {
		s.rotated = append(s.rotated, &part{name: rotatedName(first), first: first})
	}
	for _, p := range s.rotated[:min(len(s.rotated), maxHeld)] {
		if err := s.open(p); err != nil {
			return err
		}
	}
	return nil
}

// lockLive opens the live file and takes a shared flock on it. It starts again if the file was rotated meanwhile.
func (s *snapshot) lockLive(ctx context.Context) error {
	for {
		f, err := s.dir.open(FileName, os.O_RDONLY)
		if err != nil {
			return err
		}
		if err := filelock.Lock(ctx, f, unix.LOCK_SH); err != nil {
			return errors.Join(err, f.Close())
		}
		size, isLive, err := s.dir.stat(f, FileName)
		if isLive {
			s.live = &part{name: FileName, file: f, size: size}
			return nil
		}
		// If the directory itself was moved, no file in it will ever have the live name, and only ctx ends the loop.
		err = errors.Join(err, f.Close(), ctx.Err())
		if err != nil {
			return err
		}
	}
}

// parts lists the files in the order of the chain.
func (s *snapshot) parts() []*part {
	if s.live == nil {
		return s.rotated
	}
	return append(s.rotated[:len(s.rotated):len(s.rotated)], s.live)
}

func (s *snapshot) open(p *part) (err error) {
	p.file, err = s.dir.open(p.name, os.O_RDONLY)
	if err != nil {
		return err
	}
	info, err := p.file.Stat()
	if err != nil {
		return err
	}
	p.size = info.Size()
	return nil
}

// use calls read while p is open.
func (s *snapshot) use(p *part, read func() error) error {
	if p.file == nil {
		defer p.close()
		if err := s.open(p); err != nil {
			return err
		}
	}
	return read()
}

func (p *part) close() {
	if p.file != nil {
		_ = p.file.Close() // The file was only read.
		p.file = nil
	}
}

func (s *snapshot) close() {
	for _, p := range s.parts() {
		p.close()
	}
	_ = s.dir.close() // The directory was only read.
}
