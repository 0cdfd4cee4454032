package main

import (
	"encoding/binary"
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

func fileOperations() map[string]operation {
	open := func(path string, flags int, mode uint32) error {
		fd, err := unix.Open(path, flags, mode)
		if err == nil {
			err = unix.Close(fd)
		}
		return err
	}
	connect := func(network, address string) error {
		conn, err := net.Dial(network, address)
		if err == nil {
			err = conn.Close()
		}
		return err
	}
	mode := func(text string) uint32 { return uint32(number("0o" + text)) }
	return map[string]operation{
		// read and write only open, so that a control changes nothing.
		"read":     func(a []string) error { return open(a[0], unix.O_RDONLY, 0) },
		"write":    func(a []string) error { return open(a[0], unix.O_WRONLY, 0) },
		"create":   func(a []string) error { return open(a[1], unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, mode(a[0])) },
		"tmpfile":  func(a []string) error { return open(a[1], unix.O_WRONLY|unix.O_TMPFILE, mode(a[0])) },
		"mknod":    func(a []string) error { return unix.Mknod(a[1], unix.S_IFREG|mode(a[0]), 0) },
		"chmod":    func(a []string) error { return unix.Chmod(a[1], mode(a[0])) },
		"rename":   func(a []string) error { return unix.Rename(a[0], a[1]) },
		"link":     func(a []string) error { return unix.Link(a[0], a[1]) },
		"symlink":  func(a []string) error { return unix.Symlink(a[0], a[1]) },
		"remove":   func(a []string) error { return unix.Unlink(a[0]) },
		"readlink": func(a []string) error { _, err := os.Readlink(a[0]); return err },
		"fchmod": func(a []string) error {
			f, err := os.Open(a[1])
			if err != nil {
				return err
			}
			return errors.Join(unix.Fchmod(int(f.Fd()), mode(a[0])), f.Close())
		},
		"setcap": func(a []string) error {
			const revision2 = 0x02000000
			value := binary.LittleEndian.AppendUint32(nil, revision2)
			value = binary.LittleEndian.AppendUint32(value, 1<<unix.CAP_LEASE)
			return unix.Setxattr(a[0], "security.capability", append(value, make([]byte, 12)...), 0)
		},
		"connect": func(a []string) error { return connect(a[0], a[1]) },
		// listen creates a file when it is ready, and then waits to be killed.
		"listen": func(a []string) error {
			listener, err := net.Listen(a[0], a[1])
			if err != nil {
				return err
			}
			defer listener.Close()
			return errors.Join(os.WriteFile(a[2], nil, 0o644), try("idle", nil))
		},
		// loop connects to a listener of its own.
		"loop": func(a []string) error {
			listener, err := net.Listen(a[0], a[1])
			if err != nil {
				return err
			}
			return errors.Join(connect(a[0], listener.Addr().String()), listener.Close())
		},
	}
}
