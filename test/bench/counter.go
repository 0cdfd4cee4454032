package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// syscallTracepoint is the file with the id of the tracepoint that every system call passes.
const syscallTracepoint = "/sys/kernel/tracing/events/raw_syscalls/sys_enter/id"

// A counter counts one kind of event on the whole machine.
type counter struct {
	name string
	read func() (int64, error)
}

var switchCounter = counter{"Context switches", func() (int64, error) {
	text, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if count, ok := strings.CutPrefix(line, "ctxt "); ok {
			return strconv.ParseInt(strings.TrimSpace(count), 10, 64)
		}
	}
	return 0, errors.New("/proc/stat has no count of context switches")
}}

// syscallCounter returns a counter that lasts until the row ends. It needs root, and tracefs.
func (l *lab) syscallCounter() (counter, error) {
	text, err := os.ReadFile(syscallTracepoint)
	if err != nil {
		return counter{}, err
	}
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Size: uint32(unsafe.Sizeof(unix.PerfEventAttr{}))}
	attr.Config, err = strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return counter{}, err
	}
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return counter{}, os.NewSyscallError("sched_getaffinity", err)
	}
	var events []*os.File
	for cpu := 0; len(events) < allowed.Count(); cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		const anyProcess, noGroup = -1, -1
		fd, err := unix.PerfEventOpen(&attr, anyProcess, cpu, noGroup, unix.PERF_FLAG_FD_CLOEXEC)
		if err != nil {
			return counter{}, os.NewSyscallError("perf_event_open", err)
		}
		event := os.NewFile(uintptr(fd), fmt.Sprint("the counter of CPU ", cpu))
		events, l.stops = append(events, event), append(l.stops, event.Close)
	}
	return counter{"System calls", func() (total int64, _ error) {
		for _, event := range events {
			var count int64
			if err := binary.Read(event, binary.NativeEndian, &count); err != nil {
				return 0, err
			}
			total += count
		}
		return total, nil
	}}, nil
}
