package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Rotation says when the live file is set aside, and how many such files stay.
type Rotation struct {
	// MaxBytes is the size that a file stays within, unless a single record takes it past. Zero means no limit.
	MaxBytes int64
	// Keep is the number of rotated files to keep. Zero means all.
	Keep int
}

// SetRotation applies to later appends.
func (l *Log) SetRotation(r Rotation) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rotation = r
}

// isDue reports whether the file that ends in end is to be rotated rather than grown to size.
// A torn line is first accounted for in its own file, so that a rotated one always ends in a record.
func (r Rotation) isDue(end tail, size int64) bool {
	return r.MaxBytes > 0 && size > r.MaxBytes && end.seq > 0 && end.event != Rotate && !end.open && len(end.torn) == 0
}

// rotatedName names a file after its first record, padded so that the shell sorts the files in order.
func rotatedName(first uint64) string { return fmt.Sprintf("audit-%012d.jsonl", first) }

// rotated lists the rotated files by their first records, oldest first.
func (d *folder) rotated() ([]uint64, error) {
	names, err := d.names()
	var firsts []uint64
	for _, name := range names {
		digits := strings.TrimSuffix(strings.TrimPrefix(name, "audit-"), ".jsonl")
		if first, err := strconv.ParseUint(digits, 10, 64); err == nil && name == rotatedName(first) {
			firsts = append(firsts, first)
		}
	}
	slices.Sort(firsts)
	return firsts, err
}

// rotate needs the live file's lock, and holds that of l.file when it returns.
//
// The full file gains its second name before the next file, which already has its
// first record, takes the live name. So that name is never missing or empty, and
// a crash leaves at worst a file with two names, or one that is yet to be pruned.
func (l *Log) rotate() error {
	const draft = FileName + ".new"
	first, line, err := firstRecord(l.file, l.end.size)
	if err != nil {
		return err
	}
	rotated, err := l.folder.rotated()
	if err != nil {
		return err
	}
	older, _ := slices.BinarySearch(rotated, first.Seq)
	rotated = append(rotated[:older], first.Seq)

	// KeptFrom moves only when we prune. Taken from the files that are there, it would vouch for a removal.
	opening := Record{Event: Rotate, Status: "rotated"}
	if first.Event == Rotate && authentic(line, first, l.key) {
		opening.KeptFrom = first.KeptFrom
	}
	var expired []uint64
	if excess := len(rotated) - l.rotation.Keep; l.rotation.Keep > 0 && excess > 0 {
		expired, opening.Status, opening.KeptFrom = rotated[:excess], "pruned", max(opening.KeptFrom, rotated[excess])
	}
	text, end, err := tail{seq: l.end.seq, mac: l.end.mac}.extend(opening, l.key)
	if err != nil {
		return err
	}

	steps := []func() error{
		// The next file vouches for other processes' records too, which they may not have flushed.
		func() error { return errors.Join(l.flusher.flush(l.file, l.flusher.written.Load()), datasync(l.file)) },
		func() error { return l.folder.draft(draft, text) },
		func() error { return l.setAside(rotatedName(first.Seq)) },
		func() error { return l.switchTo(draft, end) },
	}
	for _, first := range expired {
		steps = append(steps, func() error { return l.folder.remove(rotatedName(first)) })
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
		l.afterStep()
	}
	return nil
}

func (l *Log) setAside(name string) error {
	err := l.folder.link(FileName, name)
	if errors.Is(err, fs.ErrExist) && !l.folder.isNamed(l.file, name) {
		return fmt.Errorf("%s is in the way; run `cordon audit verify`, and move it aside", l.folder.path(name))
	} else if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return l.folder.sync()
}

// switchTo makes draft the live file. It is locked first, so that nobody sees it before the pruning is done.
func (l *Log) switchTo(draft string, end tail) error {
	opened, err := l.folder.open(draft, appending)
	if err != nil {
		return err
	}
	defer opened.Close()
	if err := flock(opened, unix.LOCK_EX); err != nil {
		return err
	}
	// A duplicate shares the lock, and has the right name for error messages.
	fd, err := unix.FcntlInt(opened.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return l.folder.wrap("dup", draft, err)
	}
	next := os.NewFile(uintptr(fd), l.file.Name())
	if err := l.folder.rename(draft, FileName); err != nil {
		return errors.Join(err, next.Close())
	}
	full := l.file
	l.file, l.end = next, tail{}
	if err := errors.Join(flock(full, unix.LOCK_UN), l.flusher.retire(full), l.folder.sync()); err != nil {
		return err
	}
	l.end = end
	return nil
}
