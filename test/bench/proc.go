package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

// A footprint is the proportional set size (PSS) of a process and its descendants. It excludes kernel memory.
type footprint struct {
	bytes     int64
	processes int
}

func footprintOf(root int) (total footprint, err error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return total, err
	}
	children := map[string][]string{}
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err == nil {
			parent, _ := procField(entry.Name()+"/status", "PPid") // it may have ended
			children[parent] = append(children[parent], entry.Name())
		}
	}
	for queue := []string{strconv.Itoa(root)}; len(queue) > 0; queue = append(queue[1:], children[queue[0]]...) {
		// A spare has pid 1's address space, and /proc gives the whole of that for each of the two.
		name, _ := procField(queue[0]+"/status", "Name") // If it has ended, the next read says so.
		if name == "cordon-spare" {
			continue
		}
		size, err := procBytes(queue[0]+"/smaps_rollup", "Pss")
		if total.processes > 0 && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH)) {
			continue
		}
		if err != nil {
			return total, err
		}
		total.bytes += size
		total.processes++
	}
	return total, nil
}

// procField reads from a file of "name: value" lines under /proc.
func procField(file, name string) (string, error) {
	text, err := os.ReadFile("/proc/" + file)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("/proc/%s has no %s", file, name)
}

func procBytes(file, name string) (int64, error) {
	value, err := procField(file, name)
	if err != nil {
		return 0, err
	}
	kib, err := strconv.ParseInt(strings.TrimSuffix(value, " kB"), 10, 64)
	return kib << 10, err
}

// hardware describes the machine. It ignores errors, and leaves blank what it cannot find out.
func (l *lab) hardware() string {
	model, _ := procField("cpuinfo", "model name")
	memory, _ := procBytes("meminfo", "MemTotal")
	kernel, _ := l.output(l.command(l.dir, "uname", "-srm"))
	// On tmpfs, flushing the log would cost nothing.
	disk, _ := l.output(l.command(l.dir, "findmnt", "--noheadings", "--first-only", "--output", "FSTYPE",
		"--target", l.dir))
	loads, _ := os.ReadFile("/proc/loadavg")
	load, _, _ := strings.Cut(string(loads), " ")
	return fmt.Sprintf("%d cores of %s, %.0f GiB, %s; the log on %s ($TMPDIR); uid %d; load %s at the start",
		runtime.NumCPU(), model, float64(memory)/(1<<30), kernel, disk, os.Geteuid(), load)
}
