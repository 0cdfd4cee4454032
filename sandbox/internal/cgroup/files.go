package cgroup

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// These files are read after every job, while its caller waits. containerd/cgroups
// would read two dozen for the few numbers, and os.Open registers each with the poller.

func open(dir, file string, flags int) (int, error) {
	fd, err := unix.Open(dir+"/"+file, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: dir + "/" + file, Err: err}
	}
	return fd, nil
}

func openEntry(dir, file string) (*os.File, error) {
	fd, err := open(dir, file, unix.O_WRONLY)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), file), nil
}

// A gauge is an open file of a group that holds a number, or lines of a name and a number.
type gauge struct {
	fd  int
	err error
}

func openGauge(dir, file string) gauge {
	fd, err := open(dir, file, unix.O_RDONLY)
	return gauge{fd, err}
}

// read returns the number after the name, or with no name the first.
func (g gauge) read(name string) (int64, error) {
	if g.err != nil {
		return 0, g.err
	}
	var buffer [1024]byte
	n, err := unix.Pread(g.fd, buffer[:], 0)
	if err != nil {
		return 0, os.NewSyscallError("reading a cgroup", err)
	}
	named := name == ""
	for word := range bytes.FieldsSeq(buffer[:n]) {
		if named {
			return strconv.ParseInt(string(word), 10, 64)
		}
		named = string(word) == name
	}
	return 0, fmt.Errorf("a cgroup's file has no count of %q", name)
}

// gauges are those of one job.
type gauges struct{ cpu, peak, oom, refusals, throttling, members gauge }

func (g *gauges) close() {
	for _, one := range []*gauge{&g.cpu, &g.peak, &g.oom, &g.refusals, &g.throttling, &g.members} {
		if one.err == nil && one.fd > 0 {
			unix.Close(one.fd)
		}
		one.err = fs.ErrClosed
	}
}
