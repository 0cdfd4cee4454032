// Package seccomp compiles the system call lists into seccomp programs, and loads them.
//
// libcontainer could do this, but only under a build tag that a plain
// "go build" would leave out.
package seccomp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unsafe"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// x32Bit marks a call of the x32 ABI, which shares x86-64's architecture value.
const x32Bit = 0x40000000

// Compile turns lists in the form of profiles.Seccomp into BPF programs for Load.
//
// There are two, because libseccomp cannot say "allow, except with these
// arguments" in one. The kernel runs both and takes the stricter answer.
func Compile(data []byte) ([][]byte, error) {
	l, err := parseLists(data)
	if err != nil {
		return nil, err
	}
	refuse := seccomp.ActErrno.SetReturnCode(int16(unix.EPERM))
	absent := seccomp.ActErrno.SetReturnCode(int16(unix.ENOSYS))

	denials, err := l.program(seccomp.ActAllow, section{refuse, l.Deny})
	if err != nil {
		return nil, err
	}
	allowed, err := l.program(refuse, section{seccomp.ActAllow, l.Allow}, section{absent, l.Absent})
	if err != nil {
		return nil, err
	}
	prefix, err := binary.Append(nil, binary.NativeEndian, newerCallsAreAbsent(l.LastNumber))
	if err != nil {
		return nil, err
	}
	return [][]byte{denials, append(prefix, allowed...)}, nil
}

type section struct {
	action seccomp.ScmpAction
	rules  []rule
}

func (l *lists) program(otherwise seccomp.ScmpAction, sections ...section) ([]byte, error) {
	f, err := seccomp.NewFilter(otherwise)
	if err != nil {
		return nil, fmt.Errorf("creating a seccomp filter: %w", err)
	}
	defer f.Release()
	// The lists describe the native ABI only. In another ABI, the same numbers mean other calls.
	if err := f.SetBadArchAction(seccomp.ActKillProcess); err != nil {
		return nil, fmt.Errorf("refusing foreign ABIs: %w", err)
	}
	for _, s := range sections {
		for _, r := range s.rules {
			if err := l.add(f, s.action, r); err != nil {
				return nil, err
			}
		}
	}
	return export(f)
}

func (l *lists) add(f *seccomp.ScmpFilter, action seccomp.ScmpAction, r rule) error {
	sets := r.conditionSets(action != seccomp.ActAllow)
	for _, name := range r.Calls {
		call, err := l.resolve(name)
		if err != nil {
			return err
		}
		if call < 0 {
			continue // a call of another architecture
		}
		for _, conditions := range sets {
			if err := f.AddRuleConditional(call, action, conditions); err != nil {
				return fmt.Errorf("adding a rule for %s: %w", name, err)
			}
		}
	}
	return nil
}

// export returns the compiled filter. It goes through a memfd because exporting to memory needs libseccomp 2.6.
func export(f *seccomp.ScmpFilter) ([]byte, error) {
	fd, err := unix.MemfdCreate("seccomp", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "seccomp")
	defer file.Close()
	if err := f.ExportBPF(file); err != nil {
		return nil, fmt.Errorf("compiling the seccomp filter: %w", err)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	return io.ReadAll(file)
}

// newerCallsAreAbsent answers calls above last as an older kernel would. With
// EPERM, a C library that tries a new call first would not fall back.
func newerCallsAreAbsent(last uint32) []unix.SockFilter {
	return []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 0}, // seccomp_data.nr
		{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: x32Bit, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K, K: last, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
	}
}

// Load puts every thread of this process, and all its future children, under
// the programs. The process must have no_new_privs set.
func Load(programs [][]byte) error {
	if len(programs) == 0 {
		return errors.New("no seccomp program to load")
	}
	for _, program := range programs {
		code := make([]unix.SockFilter, len(program)/unix.SizeofSockFilter)
		if _, err := binary.Decode(program, binary.NativeEndian, code); err != nil {
			return fmt.Errorf("decoding a seccomp program: %w", err)
		}
		prog := unix.SockFprog{Len: uint16(len(code)), Filter: unsafe.SliceData(code)}
		_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
			unix.SECCOMP_FILTER_FLAG_TSYNC|unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH, uintptr(unsafe.Pointer(&prog)))
		if errno != 0 {
			return fmt.Errorf("loading the seccomp filter: %w", errno)
		}
	}
	return nil
}
