package stage

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// errTooLarge says that a file is larger than readFile was allowed to read.
var errTooLarge = errors.New("the file is too large to read")

// readFile returns the content of a regular file of up to limit bytes.
func (d *dir) readFile(name string, limit int64) ([]byte, error) {
	f, err := d.file(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > limit {
		return nil, errTooLarge
	}
	return io.ReadAll(io.LimitReader(f, limit))
}

// extents calls use for each part of the first size bytes that is not a hole, so that a sparse file costs only what
// it holds.
func extents(f *os.File, size int64, use func(start, length int64) error) error {
	for end := int64(0); end < size; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
			return nil
		}
		if err == nil {
			end, err = f.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			err = use(start, min(end, size)-start)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copyContent copies the first size bytes, and keeps the holes.
func copyContent(to, from *os.File, size int64) error {
	err := extents(from, size, func(start, length int64) error {
		_, errFrom := from.Seek(start, io.SeekStart)
		_, errTo := to.Seek(start, io.SeekStart)
		if err := errors.Join(errFrom, errTo); err != nil {
			return err
		}
		_, err := io.CopyN(to, from, length)
		return err
	})
	if err != nil {
		return err
	}
	return to.Truncate(size)
}

// sameContent compares two regular files that were both seen to have size bytes.
func sameContent(a, b *dir, name string, size int64) (bool, error) {
	first, err := a.file(name)
	if err != nil {
		return false, err
	}
	defer first.Close()
	second, err := b.file(name)
	if err != nil {
		return false, err
	}
	defer second.Close()

	differ := errors.New("the contents differ")
	chunk := min(size, 128<<10)
	x, y := make([]byte, chunk), make([]byte, chunk)
	compare := func(start, length int64) error {
		for end := start + length; start < end; start += chunk {
			n := min(chunk, end-start)
			_, errX := first.ReadAt(x[:n], start)
			_, errY := second.ReadAt(y[:n], start)
			if err := errors.Join(errX, errY); err != nil {
				return err
			}
			if !bytes.Equal(x[:n], y[:n]) {
				return differ
			}
		}
		return nil
	}
	// A range that is a hole in both files is equal, and every other range is an extent of one of them.
	err = extents(first, size, compare)
	if err == nil {
		err = extents(second, size, compare)
	}
	// io.EOF says that a file has shrunk since its size was taken.
	if errors.Is(err, differ) || errors.Is(err, io.EOF) {
		return false, nil
	}
	return err == nil, err
}
