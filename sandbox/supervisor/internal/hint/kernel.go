package hint

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cordon/cordon/vet"
)

const noRemedy = " No flag or setting allows it."

// refusedSyscalls lists what the seccomp filter and the lack of capabilities refuse with EPERM, and the words by which
// programs name each operation.
var refusedSyscalls = []struct {
	what  string
	words []string
}{
	{
		"new namespaces, so containers and other sandboxes (a browser's too) cannot start in it",
		[]string{"unshare", "namespace", "setns", "nsenter", "clone(", "clone:", "bwrap"},
	},
	{"mounting and changing the root", []string{"mount", "umount", "fusermount", "chroot", "pivot_root"}},
	{"io_uring; most programs can be told to use epoll or threads", []string{"io_uring"}},
	{
		"BPF, performance counters, keyrings and userfaultfd",
		[]string{"bpf", "perf_event", "keyctl", "add_key", "userfaultfd"},
	},
	{"raw sockets and device nodes", []string{"sock_raw", "raw socket", "af_packet", "ping: ", "mknod"}},
}

// quotedOrPath matches text in quotes, and words with a slash.
var quotedOrPath = lazyRegexp("'[^']*'|\"[^\"]*\"|‘[^’]*’|\\S*/\\S*[^\\s:]")

// withoutNames returns the line in lower case and without its file names. A file called "mount" says nothing about the
// operation that failed.
func (l errorLine) withoutNames() string {
	return strings.ToLower(quotedOrPath().ReplaceAllString(l.text, ""))
}

// operation returns the text in which to look for the name of the operation that failed. In a Python traceback, the
// call is on the lines above the error.
func (l errorLine) operation() string {
	text := l.withoutNames()
	if strings.Contains(text, "[errno ") {
		return text + "\n" + strings.ToLower(l.above)
	}
	return text
}

// kernelFacts explains what needs no path: the things that pid 1 saw a command lose, and death by SIGSYS.
func (d *diagnosis) kernelFacts() []Hint {
	var hints []Hint
	if d.Exit.OwnersDropped {
		hints = append(hints, Hint{
			Kind: OwnersDropped, Setting: "security.refuse_chown",
			Text: "A sandbox has one user and one group, so giving a file to another had no effect, " +
				"and the file kept its owner. With security.refuse_chown, such a chown fails instead.",
		})
	}
	if d.Exit.SetuidRefused {
		hints = append(hints, Hint{
			Kind: SetuidRefused,
			Text: "The sandbox refuses a mode with the setuid or setgid bit on anything but a directory, " +
				"so a file kept the mode that it had." + noRemedy,
		})
	}
	if d.Exit.ACLsDropped {
		hints = append(hints, Hint{
			Kind: ACLsDropped,
			Text: "A sandbox has one user and one group, so an ACL's entries for others cannot be set or copied. " +
				"A file that was copied or replaced, as by cp -p or sed -i, has only those that it inherits from its " +
				"directory. Write into a file to keep its entries, or use setfacl on the host.",
		})
	}
	if d.diedOfSIGSYS() {
		hints = append(hints, Hint{
			Kind: ForeignABI,
			Text: "SIGSYS is what a 32-bit or x32 system call gets: the sandbox runs native 64-bit programs only.",
		})
	}
	return hints
}

// diedOfSIGSYS covers the main process, and any other whose parent passed the status on or reported it.
func (d *diagnosis) diedOfSIGSYS() bool {
	const signalBase = 128
	if d.Exit.Signal == syscall.SIGSYS || d.Exit.Code == signalBase+int(syscall.SIGSYS) {
		return true
	}
	return slices.ContainsFunc(d.errorLines, func(line errorLine) bool {
		// A compiler's message or a list of signals may name SIGSYS too.
		return line.problem == badSyscall && line.certain && line.says("bad system call", "died", "killed", "signal: ")
	})
}

// unreachableNetwork explains ENETUNREACH. The sandbox has no route out, and the gate answers only TCP. If the gate has
// refused something, its own hint is the more exact one.
func (d *diagnosis) unreachableNetwork(line errorLine) Hint {
	if line.problem != unreachable || !line.certain || len(d.Network) > 0 {
		return noHint
	}
	return Hint{
		Kind: OnlyTCP,
		Text: "Only TCP can leave the sandbox, to the hosts that --allow-host (network.allow) names. " +
			"No flag or setting lets UDP or ICMP out.",
	}
}

// refusedSyscall explains EPERM from the seccomp filter, from no_new_privs, or from the lack of capabilities.
func (d *diagnosis) refusedSyscall(line errorLine) Hint {
	if line.problem != notPermitted && line.problem != accessDenied {
		return noHint
	}
	text := line.withoutNames()
	program, _, _ := strings.Cut(text, ": ")
	// mount(8) words EPERM as if it were EACCES.
	if line.problem == accessDenied && program != "mount" {
		return noHint
	}
	if program == "sudo" || program == "su" || program == "doas" {
		if hasPhrase(text, "not found", "usage", "option") {
			return noHint
		}
		return Hint{
			Kind: NoPrivilegeGain,
			Text: program + " cannot work: nothing in a sandbox can gain privileges or become another user." + noRemedy,
		}
	}
	// The line may be here only because it mentions sudo.
	if !line.says("operation not permitted", "eperm", "superuser", "permission denied", "writable by group") {
		return noHint
	}
	operation := line.operation()
	for _, refused := range refusedSyscalls {
		if hasPhrase(operation, refused.words...) {
			return Hint{Kind: SyscallRefused, Text: "The sandbox refuses " + refused.what + "." + noRemedy}
		}
	}
	// pid 1 has seen the refusal, and kernelFacts explains it.
	if d.Exit.SetuidRefused {
		return noHint
	}
	// On a file of another owner, chmod(2) fails outside the sandbox too.
	isChmod := hasPhrase(operation+" "+d.command, "chmod", "permissions", "change mode")
	// "git init --shared" says "writable by group" when it cannot set the setgid bit.
	if hasPhrase(operation, "writable by group") || isChmod && slices.ContainsFunc(d.pathsIn(line), d.ownsFile) {
		return Hint{
			Kind: SetuidRefused,
			Text: "The sandbox refuses a mode with the setuid or setgid bit on a file. It does so on a directory too " +
				"if cordon runs under another seccomp listener, or may not trace the program." + noRemedy,
		}
	}
	return noHint
}

// ownsFile reports whether the sandbox's user owns the file at path.
func (d *diagnosis) ownsFile(path string) bool {
	if !d.isMounted(path) {
		return d.isTmp(path) || withinAny(path, d.Policy.CommandHome())
	}
	stat, ok := d.statVisible(path)
	if !ok {
		return false
	}
	euid := d.Filesystem.Geteuid()
	if int(stat.Uid) == euid {
		return true
	}
	owner, ok := d.mountOwner(path)
	return euid == 0 && ok && stat.Uid == owner
}

// mountOwner returns the owner of the root of the mount that contains path. When the supervisor is root, that mount is
// id-mapped so that commands act as this user.
func (d *diagnosis) mountOwner(path string) (uid uint32, ok bool) {
	m, _ := d.mountOf(path)
	stat, ok := d.statVisible(m.Path)
	return stat.Uid, ok
}

// unmappedOwner explains EINVAL from chown(2), which means that the user namespace does not map the id. On the host,
// the same call succeeds or fails with EPERM.
func (d *diagnosis) unmappedOwner(line errorLine) Hint {
	if line.problem != invalidArgument ||
		!hasPhrase(line.operation(), "chown", "lchown", "fchown", "chgrp", "ownership", "changing group") {
		return noHint
	}
	return Hint{
		Kind: SingleUser,
		Text: "A sandbox has one user and one group, so a file cannot be given to another, " +
			"and no flag or setting allows it. " +
			"Leave owners out: cp --no-preserve=ownership, rsync --no-owner --no-group, tar --no-same-owner.",
	}
}

// noCapabilities explains EACCES to root, who would have had CAP_DAC_OVERRIDE outside the sandbox.
func (d *diagnosis) noCapabilities(line errorLine) Hint {
	if line.problem != accessDenied || !line.certain || !d.runsAsRoot() {
		return noHint
	}
	// As root, these programs give a directory its final mode before they fill it.
	unpacks := strings.HasPrefix(line.text, "tar: ") && line.says("cannot mkdir", "cannot open") ||
		strings.HasPrefix(line.text, "rsync: ") && line.says("mkdir", "mkstemp")
	for _, path := range d.pathsIn(line) {
		// Not even root can execute a file that has no execute bit.
		if d.isRunAsProgram(path) {
			continue
		}
		// Creating or removing a file needs the permission of its directory.
		if !d.lacksReadOrWrite(path) && !unpacks {
			path = filepath.Dir(path)
		}
		if d.lacksReadOrWrite(path) {
			return Hint{
				Kind: NoCapabilities, Path: path,
				Text: fmt.Sprintf("Root has no capabilities in a sandbox, so the owner and mode of %s apply to it "+
					"too. Change them; no flag or setting lifts this.", path),
			}
		}
	}
	if unpacks {
		return Hint{
			Kind: NoCapabilities, Flag: "--user", Setting: "environment.user",
			Text: "Root has no capabilities in a sandbox, so it cannot write in a read-only directory. " +
				"If tar or rsync made that directory, run it with --user nobody (environment.user): " +
				"for any user but root, it sets a directory's mode last.",
		}
	}
	return noHint
}

// runsAsRoot reports whether commands see the uid 0.
func (d *diagnosis) runsAsRoot() bool {
	if d.Policy.Config.Environment.User != "" || d.Policy.Image != nil {
		return d.Policy.Account().UID == 0
	}
	return d.Filesystem.Geteuid() == 0
}

func (d *diagnosis) isRunAsProgram(path string) bool {
	return slices.ContainsFunc(d.calls, func(call vet.Invocation) bool {
		return call.Program != "" && strings.HasSuffix(path, "/"+call.Program)
	})
}

// lacksReadOrWrite reports whether the mode of a file denies reading or writing to the owner of its mount.
func (d *diagnosis) lacksReadOrWrite(path string) bool {
	stat, found := d.statVisible(path)
	owner, ok := d.mountOwner(path)
	if !found || !ok {
		return false
	}
	if stat.Uid == owner {
		return stat.Mode&0o600 != 0o600
	}
	return stat.Mode&0o006 != 0o006
}
