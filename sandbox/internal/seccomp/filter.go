// Package seccomp compiles the system call lists into seccomp programs, and loads them.
//
// libcontainer could do this, but only under a build tag that a plain
// "go build" would leave out.
package seccomp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unsafe"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// x32Bit marks a call of the x32 ABI, which shares x86-64's architecture value.
const x32Bit = 0x40000000

// Programs are the compiled lists.
type Programs struct {
	// All is for Load, and covers pid 1 and its jobs. It has two programs, because libseccomp cannot say
	// "allow, except with these arguments" in one. The kernel runs both and takes the stricter answer.
	All [][]byte
	// Jobs and RootJobs are for LoadOnThread. RootJobs also hands chown to the listener.
	Jobs, RootJobs JobFilter
}

// A JobFilter has the rules that jobs have besides Programs.All, in two forms.
type JobFilter struct{ WithListener, WithoutListener []byte }

// Compile turns lists in the form of profiles.Seccomp into BPF programs.
func Compile(data []byte) (Programs, error) {
	l, err := parseLists(data)
	if err != nil {
		return Programs{}, err
	}
	const allow, notify = seccomp.ActAllow, seccomp.ActNotify
	refuse := seccomp.ActErrno.SetReturnCode(int16(unix.EPERM))
	absent := seccomp.ActErrno.SetReturnCode(int16(unix.ENOSYS))

	var failures error
	compile := func(otherwise seccomp.ScmpAction, sections ...section) []byte {
		program, err := l.program(otherwise, sections...)
		failures = cmp.Or(failures, err)
		return program
	}
	forJobs := func(action seccomp.ScmpAction, rules ...[]rule) []byte {
		return compile(allow,
			section{refuse, l.Jobs.Deny}, section{absent, l.Jobs.Absent}, section{action, slices.Concat(rules...)})
	}
	prefix, err := binary.Append(nil, binary.NativeEndian, newerCallsAreAbsent(l.LastNumber))
	if err != nil {
		return Programs{}, err
	}
	denials := compile(allow, section{refuse, l.Deny})
	allowed := compile(refuse, section{allow, l.Allow}, section{absent, l.Absent})
	withoutListener := forJobs(refuse, l.Jobs.Guarded)
	programs := Programs{
		All:      [][]byte{denials, append(prefix, allowed...)},
		Jobs:     JobFilter{forJobs(notify, l.Jobs.Guarded, l.Jobs.ACLs), withoutListener},
		RootJobs: JobFilter{forJobs(notify, l.Jobs.Guarded, l.Jobs.ACLs, l.Jobs.Owners), withoutListener},
	}
	if failures != nil {
		return Programs{}, failures
	}
	return programs, nil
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
		_, err := load(program, unix.SECCOMP_FILTER_FLAG_TSYNC|unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH)
		if err != nil {
			return err
		}
	}
	return nil
}

// LoadOnThread puts the calling thread, and all its future children, under the filter.
//
// The kernel allows one listener among a thread's filters. If cordon itself runs under one, as it does in some
// containers, the result is nil and the guarded calls are refused.
func (f JobFilter) LoadOnThread() (*Listener, error) {
	// With WAIT_KILLABLE_RECV, a signal does not interrupt a call that is being answered. It needs Linux 5.19.
	const listen = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	fd, err := load(f.WithListener, listen|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errors.Is(err, unix.EINVAL) {
		fd, err = load(f.WithListener, listen)
	}
	if errors.Is(err, unix.EBUSY) {
		_, err = load(f.WithoutListener, 0)
		return nil, err
	}
	if err != nil {
		return nil, err
	}
	return newListener(fd), nil
}

// load returns the result of seccomp(2), which is the listener's descriptor if the flags ask for one.
func load(program []byte, flags uintptr) (int, error) {
	code := make([]unix.SockFilter, len(program)/unix.SizeofSockFilter)
	_, err := binary.Decode(program, binary.NativeEndian, code)
	if err != nil {
		return 0, fmt.Errorf("decoding a seccomp program: %w", err)
	}
	prog := unix.SockFprog{Len: uint16(len(code)), Filter: unsafe.SliceData(code)}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		return 0, fmt.Errorf("loading the seccomp filter: %w", errno)
	}
	return int(fd), nil
}
