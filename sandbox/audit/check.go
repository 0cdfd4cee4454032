package audit

import (
	"context"
	"io/fs"

	"golang.org/x/sys/unix"
)

// Check does all that an append does short of writing, and fails if the log's filesystem is full.
//
// Deprecated: Check is exported for cordon's own use, and is not part of the stable API.
func (l *Log) Check(ctx context.Context) error {
	t, err := l.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer t.end()
	if err := l.reachEnd(t); err != nil {
		return err
	}
	var stat unix.Statfs_t
	err = unix.Fstatfs(int(l.file.Fd()), &stat)
	// A filesystem that has no size, such as ramfs, reports no blocks at all.
	if err == nil && stat.Blocks > 0 && stat.Bavail == 0 {
		err = unix.ENOSPC
	}
	if err != nil {
		return &fs.PathError{Op: "check", Path: l.file.Name(), Err: err}
	}
	return nil
}
