package audit

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// rewriteFile puts own back where the kernel has dropped it, and makes every page from the offset from on dirty.
// It uses the open descriptor, so it works without a spare one, and on a file that was rotated or renamed.
func rewriteFile(file *os.File, hook faultHook, own []extent, from int64) (err error) {
	// Under O_APPEND, Linux makes pwrite ignore its offset and append.
	if err := setAppend(file, hook, false); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, setAppend(file, hook, true)) }()

	for _, e := range own {
		if err := restore(file, hook, e); err != nil {
			return err
		}
	}
	buffer := make([]byte, 256<<10)
	for {
		n, readErr := file.ReadAt(buffer, from)
		if err := writeAt(file, hook, extent{from, buffer[:n]}); err != nil {
			return err
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		if readErr != nil {
			return readErr
		}
		from += int64(n)
	}
}

// restore writes e to its place. Lost bytes read as zeros, or lie beyond the end of the file.
// Any other difference is somebody else's record, which restore never overwrites.
func restore(file *os.File, hook faultHook, e extent) error {
	found := make([]byte, len(e.text))
	if _, err := file.ReadAt(found, e.offset); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for i, b := range found {
		if b != 0 && b != e.text[i] {
			return fmt.Errorf("%s lost a record at byte %d, and other text has taken its place; "+
				"check the disk, run `cordon audit verify`, and restart cordon", file.Name(), e.offset)
		}
	}
	return writeAt(file, hook, e)
}

// writeAt calls pwrite itself, since os.File.WriteAt refuses a file that was opened with O_APPEND.
func writeAt(file *os.File, hook faultHook, e extent) error {
	return hook.call("pwrite", file.Name(), func() error {
		for len(e.text) > 0 {
			n, err := unix.Pwrite(int(file.Fd()), e.text, e.offset)
			if err != nil {
				return err
			}
			e = extent{e.offset + int64(n), e.text[n:]}
		}
		return nil
	})
}

func setAppend(file *os.File, hook faultHook, on bool) error {
	return hook.call("fcntl", file.Name(), func() error {
		flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
		if err != nil {
			return err
		}
		flags &^= unix.O_APPEND
		if on {
			flags |= unix.O_APPEND
		}
		_, err = unix.FcntlInt(file.Fd(), unix.F_SETFL, flags)
		return err
	})
}
