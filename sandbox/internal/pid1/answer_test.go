package pid1

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
)

// The answers themselves are tested on the kernel, in test/e2e.

func FuzzParseACL(f *testing.F) {
	f.Add([]byte("\x02\x00\x00\x00\x01\x00\xff\xff\xff\xff\xff\xff\x08\x00\x06\x00\xff\xff\xff\xff"))
	f.Add([]byte("\x02\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		acl := parseACL(data)
		if acl == nil {
			return
		}
		again, err := binary.Append(nil, binary.LittleEndian, acl)
		if err != nil || !bytes.Equal(again, data[aclHeaderSize:]) {
			t.Errorf("%x was read as %v (%v)", data, acl, err)
		}
		if mode, _ := splitMode(acl); mode&^0o777 != 0 {
			t.Errorf("%v gave the mode %o", acl, mode)
		}
	})
}

func FuzzCutOwnDescriptor(f *testing.F) {
	for _, path := range []string{"/proc/self/fd/3", "/dev/fd/3//etc", "/dev/fd/-100", "/dev/fd/4294967196", "3/a"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		// A negative number could be AT_FDCWD, and an absolute rest would not start from the descriptor.
		fd, rest, ok := cutOwnDescriptor(path)
		if ok && (fd < 0 || strings.HasPrefix(rest, "/") || !strings.HasSuffix(path, rest) || path[0] != '/') {
			t.Errorf("%q gave %d and %q", path, fd, rest)
		}
	})
}
