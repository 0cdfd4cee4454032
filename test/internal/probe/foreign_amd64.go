package main

import "golang.org/x/sys/unix"

func getpid32()

// foreignCall calls getpid through another system call ABI. It succeeds if the call returns at all.
func foreignCall(name string) bool {
	const x32Bit = 0x40000000
	switch name {
	case "i386":
		getpid32()
	case "x32":
		_, _, _ = unix.RawSyscall(x32Bit|unix.SYS_GETPID, 0, 0, 0)
	default:
		return false
	}
	return true
}
