package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// loadOperations each take a bound, and are harmless if no limit stops them.
func loadOperations() map[string]operation {
	return map[string]operation{
		"allocate": func(a []string) error {
			memory, err := unix.Mmap(-1, 0, number(a[0])<<20, unix.PROT_READ|unix.PROT_WRITE,
				unix.MAP_PRIVATE|unix.MAP_ANON)
			for i := 0; i < len(memory); i += os.Getpagesize() {
				memory[i] = 1
			}
			return err
		},
		// share leaves a System V segment, which lasts as long as the sandbox.
		"share": func(a []string) error {
			if err := checkInSandbox(); err != nil {
				return err
			}
			id, err := unix.SysvShmGet(unix.IPC_PRIVATE, number(a[0])<<20, 0o600)
			if err != nil {
				return err
			}
			memory, err := unix.SysvShmAttach(id, 0, 0)
			clear(memory)
			return err
		},
		// spin uses that many milliseconds of CPU time, however long that takes.
		"spin": func(a []string) error {
			var used unix.Timespec
			for time.Duration(used.Nano()) < time.Duration(number(a[0]))*time.Millisecond {
				if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used); err != nil {
					return err
				}
			}
			return nil
		},
		"fill": func(a []string) error { return os.WriteFile(a[1], make([]byte, number(a[0])<<20), 0o600) },
	}
}
