package seccomp

import (
	"slices"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// imageLists are added to the jobs' rules where root can change an image, so that packages can be installed. None of
// them lets a call reach the kernel that would otherwise be refused.
type imageLists struct {
	// Faked calls return 0 and do nothing.
	Faked []rule `json:"faked"`
	// Unsupported calls fail with EPROTONOSUPPORT, where Programs.All would give EPERM.
	Unsupported []rule `json:"unsupported"`
	// Modes are the calls of chmod that pid 1 answers besides the guarded ones.
	Modes []rule `json:"modes"`
}

// CompileForImage returns the filter that takes the place of Programs.Jobs, or with ignoreChown of Programs.RootJobs.
func CompileForImage(data []byte, ignoreChown bool) (JobFilter, error) {
	l, err := parseLists(data)
	if err != nil {
		return JobFilter{}, err
	}
	fail := func(errno unix.Errno) seccomp.ScmpAction { return seccomp.ActErrno.SetReturnCode(int16(errno)) }
	compile := func(last section) ([]byte, error) {
		// Of two filters that return an errno, the kernel takes that of the one loaded later, which is this one.
		return l.program(seccomp.ActAllow, section{fail(unix.EPERM), l.Jobs.Deny}, section{fail(unix.ENOSYS), l.Jobs.Absent},
			section{fail(0), l.Image.Faked}, section{fail(unix.EPROTONOSUPPORT), l.Image.Unsupported}, last)
	}
	answered := slices.Concat(l.Jobs.Guarded, l.Jobs.ACLs, l.Image.Modes)
	if ignoreChown {
		answered = append(answered, l.Jobs.Owners...)
	}
	var filter JobFilter
	filter.WithListener, err = compile(section{seccomp.ActNotify, answered})
	if err != nil {
		return JobFilter{}, err
	}
	filter.WithoutListener, err = compile(section{fail(unix.EPERM), l.Jobs.Guarded})
	return filter, err
}
