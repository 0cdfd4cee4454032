package stage

import "golang.org/x/sys/unix"

// manyFiles is where one sync of the filesystem, with everyone else's writes, costs less than one for each file.
const manyFiles = 32

// A flusher makes changes on one filesystem survive a power cut.
type flusher struct{ files int }

func (f *flusher) add(a *access, fd int) error {
	if f.files++; f.files > manyFiles {
		return nil
	}
	return a.change(func() error { return unix.Fsync(fd) })
}

func (f *flusher) finish(d *dir) error {
	if f.files <= manyFiles {
		return nil
	}
	return d.change(func() error { return unix.Syncfs(d.fd) })
}
