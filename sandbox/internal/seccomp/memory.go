package seccomp

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"
)

// These methods reach the memory of a call's thread. They need the right to trace it, and fail with EPERM without.

// Read returns size bytes of the caller's memory, or fewer if the mapping ends first.
func (c Call) Read(address uint64, size int) ([]byte, error) {
	return c.ReadInto(address, make([]byte, size))
}

// ReadInto is Read with a given buffer, which must not be empty.
func (c Call) ReadInto(address uint64, data []byte) ([]byte, error) {
	n, err := unix.ProcessVMReadv(c.TID, localVector(data), remoteVector(address, len(data)), 0)
	if err != nil {
		return nil, err
	}
	return data[:n], nil
}

// Write changes the caller's memory.
func (c Call) Write(address uint64, data []byte) error {
	n, err := unix.ProcessVMWritev(c.TID, localVector(data), remoteVector(address, len(data)), 0)
	if err == nil && n < len(data) {
		return unix.EFAULT
	}
	return err
}

// ReadPath returns the path at an address.
func (c Call) ReadPath(address uint64) (string, error) {
	data, err := c.Read(address, unix.PathMax)
	if err != nil {
		return "", err
	}
	text, _, ended := bytes.Cut(data, []byte{0})
	if !ended {
		return "", unix.ENAMETOOLONG
	}
	return string(text), nil
}

func localVector(data []byte) []unix.Iovec {
	vector := unix.Iovec{Base: &data[0]}
	vector.SetLen(len(data))
	return []unix.Iovec{vector}
}

// remoteVector ends its first element at the end of a page, since a transfer may stop short only between elements.
func remoteVector(address uint64, size int) []unix.RemoteIovec {
	page := os.Getpagesize()
	first := min(size, page-int(address%uint64(page)))
	return []unix.RemoteIovec{
		{Base: uintptr(address), Len: first}, {Base: uintptr(address) + uintptr(first), Len: size - first},
	}
}
