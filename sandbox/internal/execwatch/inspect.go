package execwatch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/seccomp"
)

const (
	// No further argument is read once there are maxArgs, or maxArgBytes in all. An argument is never read in part,
	// because half a secret would not be redacted.
	maxArgs, maxArgBytes = 512, 8 << 10
	// maxStringPages is the kernel's MAX_ARG_STRLEN.
	maxStringPages = 32
	// pointerSize is that of the native ABI, and no other ABI's calls get this far.
	pointerSize = strconv.IntSize / 8
)

// inspect reads an exec from its thread, with the buffers of memory. isMiss says that the call is going to fail for
// lack of a program.
func inspect(call seccomp.Call, memory *memory) (_ Exec, isMiss bool) {
	name, pathAddress, argvAddress := programName{dir: unix.AT_FDCWD}, call.Args[0], call.Args[1]
	if call.Name == "execveat" {
		name.dir, name.flags = int32(call.Args[0]), uint32(call.Args[4])
		pathAddress, argvAddress = call.Args[1], call.Args[2]
	}
	var exec Exec
	var doubts []string
	doubt := func(what string, err error) {
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			err = errno // The rest of the message names the host's /proc.
		}
		if err != nil {
			doubts = append(doubts, fmt.Sprintf("%s: %v", what, err))
		}
	}

	memory.reset(call.ReadInto)
	var err error
	name.path, err = memory.stringAt(pathAddress)
	if err != nil {
		doubt("the caller's memory could not be read", err)
	} else {
		exec.Path, err = findProgram(call.TID, name)
		if errors.Is(err, errMiss) {
			return Exec{}, true
		}
		doubt("the program could not be looked up", err)
		exec.Args, exec.IsCut, err = memory.argsAt(argvAddress)
		doubt("the arguments could not be read", err)
	}
	exec.Dir, err = os.Readlink(procPath(call.TID, "cwd"))
	doubt("the directory could not be read", err)
	exec.Doubt = strings.Join(doubts, "; ")
	return exec, false
}

// A memory reads a thread's memory a page at a time. Arguments mostly lie side by side, so it keeps the last two pages:
// one of pointers and one of strings.
type memory struct {
	read  func(address uint64, buffer []byte) ([]byte, error)
	pages [2]page
}

type page struct {
	address uint64
	// data is empty unless it holds the whole page.
	data []byte
}

// reset turns to another thread's memory, and keeps the buffers.
func (m *memory) reset(read func(address uint64, buffer []byte) ([]byte, error)) {
	m.read = read
	for i := range m.pages {
		m.pages[i].data = slices.Grow(m.pages[i].data[:0], os.Getpagesize())
	}
}

// from returns the bytes from an address to the end of its page. There is at least one.
func (m *memory) from(address uint64) ([]byte, error) {
	size := os.Getpagesize()
	offset := address % uint64(size)
	start := address - offset
	isWanted := func(p page) bool { return len(p.data) > 0 && p.address == start }
	if !isWanted(m.pages[0]) {
		m.pages[0], m.pages[1] = m.pages[1], m.pages[0]
	}
	if !isWanted(m.pages[0]) {
		m.pages[0].data = m.pages[0].data[:0]
		data, err := m.read(start, m.pages[0].data[:size])
		if err != nil {
			return nil, err
		}
		if len(data) < size {
			return nil, unix.EFAULT
		}
		m.pages[0] = page{start, data}
	}
	return m.pages[0].data[offset:], nil
}

func (m *memory) stringAt(address uint64) (string, error) {
	var text []byte
	for len(text) < maxStringPages*os.Getpagesize() {
		data, err := m.from(address + uint64(len(text)))
		if err != nil {
			return "", err
		}
		data, _, hasEnded := bytes.Cut(data, []byte{0})
		text = append(text, data...)
		if hasEnded {
			return string(text), nil
		}
	}
	return "", unix.E2BIG
}

// pointerAt allows for a pointer that is not aligned, and lies in two pages.
func (m *memory) pointerAt(address uint64) (uint64, error) {
	var word [pointerSize]byte
	for n := 0; n < len(word); {
		data, err := m.from(address + uint64(n))
		if err != nil {
			return 0, err
		}
		n += copy(word[n:], data)
	}
	return binary.NativeEndian.Uint64(word[:]), nil
}

// argsAt reads an argument vector. After an error it returns the arguments that came before.
func (m *memory) argsAt(address uint64) (args []string, isCut bool, _ error) {
	// Linux takes a null vector for an empty one.
	if address == 0 {
		return nil, false, nil
	}
	for size := 0; ; address += pointerSize {
		pointer, err := m.pointerAt(address)
		if err != nil || pointer == 0 {
			return args, false, err
		}
		if len(args) == maxArgs || size >= maxArgBytes {
			return args, true, nil
		}
		arg, err := m.stringAt(pointer)
		if err != nil {
			return args, false, err
		}
		args, size = append(args, arg), size+len(arg)
	}
}
