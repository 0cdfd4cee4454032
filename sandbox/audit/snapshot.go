package audit

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// maxHeld bounds the rotated files that a snapshot keeps open, which saves them
// from being pruned under the reader. Pruning takes the oldest, so those are held.
const maxHeld = 256

// A snapshot is the log's files at a moment when no append or rotation was half done.
type snapshot struct {
	folder  *folder
	rotated []*part
	// live is nil if there is no such file.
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

// takeSnapshot fails with fs.ErrNotExist if the log has no file at all.
func takeSnapshot(dir string) (*snapshot, error) {
	folder, err := openFolder(dir)
	if err != nil {
		return nil, err
	}
	s := &snapshot{folder: folder}
	if err := s.fill(); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *snapshot) fill() error {
	liveErr := s.lockLive()
	if liveErr == nil {
		defer flock(s.live.file, unix.LOCK_UN) //nolint:errcheck // closing releases it too
	} else if !errors.Is(liveErr, fs.ErrNotExist) {
		return liveErr
	}
	firsts, err := s.folder.rotated()
	if err != nil {
		return err
	}
	if len(firsts) == 0 {
		return liveErr
	}
	// A crash during a rotation leaves the live file with a second name.
	if last := len(firsts) - 1; s.live != nil && s.folder.isNamed(s.live.file, rotatedName(firsts[last])) {
		firsts = firsts[:last]
	}
	for i, first := range firsts {
		s.rotated = append(s.rotated, &part{name: rotatedName(first), first: first})
		if i < maxHeld {
			if err := s.open(s.rotated[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *snapshot) lockLive() error {
	for {
		f, err := s.folder.open(FileName, os.O_RDONLY)
		if err != nil {
			return err
		}
		if err := flock(f, unix.LOCK_SH); err != nil {
			return errors.Join(err, f.Close())
		}
		size, isLive, err := s.folder.sizeIfLive(f)
		if isLive {
			s.live = &part{name: FileName, file: f, size: size}
			return nil
		}
		if err := errors.Join(err, f.Close()); err != nil {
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
	if p.file, err = s.folder.open(p.name, os.O_RDONLY); err != nil {
		return err
	}
	info, err := p.file.Stat()
	if err == nil {
		p.size = info.Size()
	}
	return err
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
		p.file.Close()
		p.file = nil
	}
}

func (s *snapshot) close() {
	for _, p := range s.parts() {
		p.close()
	}
	s.folder.dir.Close()
}
