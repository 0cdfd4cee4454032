package audit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/filelock"
)

// A Rotation says when the live file is set aside, and how many such files stay.
type Rotation struct {
	// MaxBytes is the size that a file stays within, unless a single record takes it past. Zero means no limit.
	MaxBytes int64
	// Keep is the number of rotated files to keep. Zero means all.
	Keep int
}

// SetRotation applies to later appends.
//
// Deprecated: SetRotation is exported for cordon's own use, and is not part of the stable API.
func (l *Log) SetRotation(r Rotation) { l.rotation.Store(&r) }

// isDue reports whether the file that ends in end is to be rotated rather than grown to size.
// A torn line first gets a record after it in its own file, so that a rotated file always ends in a record.
func (r Rotation) isDue(end tail, size int64) bool {
	isTorn := end.lacksNewline || len(end.torn) > 0
	return r.MaxBytes > 0 && size > r.MaxBytes && end.seq > 0 && end.event != Rotate && !isTorn
}

// rotatedName names a file after its first record, padded so that the shell sorts the files in order.
func rotatedName(first uint64) string { return fmt.Sprintf("audit-%012d.jsonl", first) }

// rotated lists the rotated files by the numbers of their first records, oldest first.
func (d *directory) rotated() ([]uint64, error) {
	names, err := d.names()
	if err != nil {
		return nil, err
	}
	var firsts []uint64
	for _, name := range names {
		digits := strings.TrimSuffix(strings.TrimPrefix(name, "audit-"), ".jsonl")
		if first, err := strconv.ParseUint(digits, 10, 64); err == nil && name == rotatedName(first) {
			firsts = append(firsts, first)
		}
	}
	slices.Sort(firsts)
	return firsts, nil
}

// rotate sets the full file aside and starts the next one. It needs the turn. The flock on l.file must be held, and
// is held on return, whichever file l.file is then.
//
// The full file gains its second name before the next file, which already has its first record, takes the live name.
// So the live name is never missing or empty. A crash or a failure leaves at worst a file with two names, or a file
// that is yet to be pruned, and the next rotation deals with both.
func (l *Log) rotate() error {
	const draft = FileName + ".new"
	first, line, err := firstRecord(l.file, l.end.size)
	if err != nil {
		return err
	}
	opening, expired, err := l.planRotation(first, line)
	if err != nil {
		return err
	}
	text, end, err := tail{seq: l.end.seq, mac: l.end.mac}.extend(opening, l.key)
	if err != nil {
		return err
	}

	// The next file vouches for the records of other processes too, which may not have flushed them.
	l.flusher.add(l.end.size, nil)
	if err := l.flusher.waitForAll(); err != nil {
		return err
	}
	if err := l.dir.writeDraft(draft, text); err != nil {
		return err
	}
	if err := l.setAside(rotatedName(first.Seq)); err != nil {
		return err
	}
	if err := l.switchTo(draft, end); err != nil {
		return err
	}
	for _, first := range expired {
		if err := l.dir.remove(rotatedName(first)); err != nil {
			return err
		}
	}
	return nil
}

// planRotation returns the record that opens the next file, and the files to prune.
// It takes the first record of the full file, and that record's line.
func (l *Log) planRotation(first Record, line []byte) (opening Record, expired []uint64, err error) {
	rotated, err := l.dir.rotated()
	if err != nil {
		return Record{}, nil, err
	}
	older, _ := slices.BinarySearch(rotated, first.Seq)
	rotated = append(rotated[:older], first.Seq)

	// KeptFrom moves only with pruning. If it were taken from the files that are there, it would vouch for a removal.
	opening = Record{Event: Rotate, Status: "rotated"}
	if first.Event == Rotate && newLinkReader(l.key).authentic(line) {
		opening.KeptFrom = first.KeptFrom
	}
	keep := l.rotation.Load().Keep
	if excess := len(rotated) - keep; keep > 0 && excess > 0 {
		expired, opening.Status, opening.KeptFrom = rotated[:excess], "pruned", max(opening.KeptFrom, rotated[excess])
	}
	return opening, expired, nil
}

// setAside gives the live file a second name, unless an interrupted rotation has done so.
func (l *Log) setAside(name string) error {
	err := l.dir.link(FileName, name)
	if errors.Is(err, fs.ErrExist) {
		var hasName bool
		_, hasName, err = l.dir.stat(l.file, name)
		if err == nil && !hasName {
			return fmt.Errorf("%s is in the way; run `cordon audit verify`, and move it aside", l.dir.path(name))
		}
	}
	if err != nil {
		return err
	}
	return l.dir.sync()
}

// switchTo makes draft the live file. It locks draft first, so that nobody reads the log before the pruning is done.
func (l *Log) switchTo(draft string, end tail) error {
	opened, err := l.dir.open(draft, appending)
	if err != nil {
		return err
	}
	defer opened.Close() // Nothing is written through this descriptor.
	if err := filelock.Lock(context.Background(), opened, unix.LOCK_EX); err != nil {
		return err
	}
	// A duplicate shares the flock, and can be given the live name for error messages.
	var fd int
	err = l.dir.call("dup", draft, func() (err error) {
		fd, err = unix.FcntlInt(opened.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return err
	}
	next := os.NewFile(uintptr(fd), l.file.Name())
	if err := l.dir.rename(draft, FileName); err != nil {
		return errors.Join(err, next.Close())
	}

	// With l.end unset, a failure below makes the next append call catchUp, which flushes the directory again.
	full := l.file
	l.file, l.end = next, tail{}
	l.flusher.use(next, l.hook)
	// Closing alone would keep the flock while a forked child, not yet at its execve, shares the descriptor.
	err = errors.Join(filelock.Unlock(full), full.Close(), l.dir.sync())
	if err != nil {
		return err
	}
	l.end = end
	return nil
}
