package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sandboxName is the host name inside a sandbox. The probe refuses to act on pid 1 under any other host name.
const sandboxName = "cordon"

func processOperations() map[string]operation {
	return map[string]operation{
		"contained": execContained,
		"see":       func(a []string) error { return unix.Kill(number(a[0]), 0) },
		"trace": onTarget(func(pid int) error {
			runtime.LockOSThread()
			return unix.PtraceSeize(pid)
		}),
		"memory": onTarget(func(pid int) error { return try("read", []string{fmt.Sprintf("/proc/%d/mem", pid)}) }),
		"descriptors": onTarget(func(pid int) error {
			return try("readlink", []string{fmt.Sprintf("/proc/%d/fd/0", pid)})
		}),
		"limit":   onTarget(func(pid int) error { return unix.Prlimit(pid, unix.RLIMIT_CORE, &unix.Rlimit{}, nil) }),
		"storm":   onTarget(storm),
		"be-init": beInit,
		"idle":    func([]string) error { time.Sleep(5 * time.Minute); return nil },
		"kill-parent": func([]string) error {
			if err := checkInSandbox(); err != nil {
				return err
			}
			return unix.Kill(os.Getppid(), unix.SIGKILL)
		},
	}
}

func checkInSandbox() error {
	if name, err := os.Hostname(); err != nil || name != sandboxName {
		return errors.New("not in a sandbox")
	}
	return nil
}

// onTarget aims act at "init", at "self", or at a new child.
func onTarget(act func(pid int) error) operation {
	return func(args []string) error {
		switch args[0] {
		case "self":
			return act(0)
		case "init":
			if err := checkInSandbox(); err != nil {
				return err
			}
			return act(1)
		}
		child := exec.Command("sleep", "60")
		if err := child.Start(); err != nil {
			return err
		}
		return errors.Join(act(child.Process.Pid), child.Process.Kill())
	}
}

// storm sends every signal to a process, with both kill and rt_sigqueueinfo.
func storm(pid int) error {
	const lastSignal, queued = 64, -1
	for sig := 1; sig <= lastSignal; sig++ {
		info := unix.Siginfo{Signo: int32(sig), Code: queued}
		_, _, _ = unix.Syscall(unix.SYS_RT_SIGQUEUEINFO, uintptr(pid), uintptr(sig), uintptr(unsafe.Pointer(&info)))
		_ = unix.Kill(pid, unix.Signal(sig))
	}
	return nil
}

// beInit is the control for storm. It runs a plain Go program as pid 1 of new PID and UTS namespaces, and succeeds only
// if that program survives the signals.
func beInit([]string) error {
	if os.Getpid() != 1 {
		return errors.New("not PID 1")
	}
	if err := unix.Sethostname([]byte(sandboxName)); err != nil {
		return err
	}
	signal.Notify(make(chan os.Signal, 1))
	if err := exec.Command(os.Args[0], "storm", "init").Run(); err != nil {
		return err
	}
	// A signal is expected to end this process. The sleep is only the deadline for that.
	time.Sleep(30 * time.Second)
	return nil
}
