package stage

import "golang.org/x/sys/unix"

// manyFiles is the number of files from which one syncfs(2), although it also flushes other programs' writes, costs
// less than an fsync(2) of each.
const manyFiles = 32

// A flusher makes changes on one filesystem survive a power cut. Call add for each file, and then finish.
type flusher struct{ files int }

func (f *flusher) add(a *access, fd int) error {
	f.files++
	if f.files > manyFiles {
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
