package supervisor

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
	"github.com/cordon/cordon/vet"
)

// fileNames matches what may be a file's name, which says nothing of the operation that failed.
var fileNames = lazyPattern("'[^']*'|\"[^\"]*\"|‘[^’]*’|\\S*/\\S*[^\\s:]")

// network explains what finds no route. The gate answers TCP, and has its own hints for what it refuses.
func (q *inquiry) network(c complaint) string {
	if c.problem != isUnreachable || q.gateSpoke || !c.certain || !hasPhrase(strings.ToLower(c.line), "unreachable", "enetunreach") {
		return ""
	}
	return "Only TCP can leave the sandbox, to the hosts that --allow-host (network.allow) names. No flag or setting lets UDP or ICMP out."
}

// filtered explains what the seccomp filter and the lack of capabilities refuse.
func (q *inquiry) filtered(c complaint) string {
	const final = " No flag or setting allows it."
	line := strings.ToLower(fileNames().ReplaceAllString(c.line, ""))
	// mount(8) words EPERM as if it were EACCES.
	if c.problem != isNotPermitted && (c.problem != isDenied || !strings.HasPrefix(line, "mount: ")) {
		return ""
	}
	if program, _, _ := strings.Cut(line, ": "); slices.Contains([]string{"sudo", "su", "doas"}, program) {
		if hasPhrase(line, "not found", "usage", "option") {
			return ""
		}
		return program + " cannot work: nothing in a sandbox can gain privileges or become another user." + final
	}
	if !hasPhrase(strings.ToLower(c.line), "operation not permitted", "eperm", "superuser", "permission denied", "writable by group") {
		return ""
	}
	// A traceback has the call on the lines above.
	if strings.Contains(line, "[errno ") {
		line += strings.ToLower(c.before)
	}
	for _, refused := range []struct {
		what  string
		words []string
	}{
		{"new namespaces, so containers and other sandboxes (a browser's too) cannot start in it", []string{"unshare", "namespace", "setns", "nsenter", "clone(", "clone:", "bwrap"}},
		{"mounting and changing the root", []string{"mount", "umount", "fusermount", "chroot", "pivot_root"}},
		{"io_uring; most programs can be told to use epoll or threads", []string{"io_uring"}},
		{"BPF, performance counters, keyrings and userfaultfd", []string{"bpf", "perf_event", "keyctl", "add_key", "userfaultfd"}},
		{"raw sockets and device nodes", []string{"sock_raw", "raw socket", "af_packet", "ping: ", "mknod"}},
	} {
		if hasPhrase(line, refused.words...) {
			return "The sandbox refuses " + refused.what + "." + final
		}
	}
	if hasPhrase(line, "writable by group") || hasPhrase(line+" "+q.result.Command, "chmod", "permissions", "change mode") && q.ownsFile(c) {
		return "The sandbox's system call filter refuses a mode with the setuid or setgid bit, even one that a folder already has." + final
	}
	return ""
}

// ownsFile reports whether the complaint names a file whose mode the caller could set on the host.
func (q *inquiry) ownsFile(c complaint) bool {
	return slices.ContainsFunc(q.paths(c), func(path string) bool {
		m, mounted := q.mountOf(path)
		if !mounted {
			return q.isTmp(path) || safefile.Within(path, q.policy.Home)
		}
		stat, ok := q.statOwn(path)
		top, _ := q.statOwn(m.Path)
		return ok && (int(stat.Uid) == os.Geteuid() || os.Geteuid() == 0 && stat.Uid == top.Uid)
	})
}

// statOwn describes a file that a command could look at too.
func (q *inquiry) statOwn(path string) (unix.Stat_t, bool) {
	if m, _ := q.mountOf(path); !m.AsOwner || withinAny(path, q.policy.Hidden...) {
		return unix.Stat_t{}, false
	}
	stat, err := safefile.Stat(path)
	return stat, err == nil
}

// ownership explains a chown to an id that the sandbox does not map. On the host that works, or fails with EPERM.
func (q *inquiry) ownership(c complaint) string {
	line := strings.ToLower(fileNames().ReplaceAllString(c.line, ""))
	if strings.Contains(line, "[errno ") {
		line += c.before
	}
	if c.problem != isInvalid || !hasPhrase(line, "chown", "lchown", "fchown", "chgrp", "ownership", "changing group") {
		return ""
	}
	return "A sandbox has one user and one group, so a file cannot be given to another, and no flag or setting allows it. " +
		"Leave owners out: cp --no-preserve=ownership, rsync --no-owner --no-group, tar --no-same-owner."
}

// permissions explains to root why a file's mode held against it.
func (q *inquiry) permissions(c complaint) string {
	if c.problem != isDenied || os.Geteuid() != 0 || !c.certain {
		return ""
	}
	for _, path := range q.paths(c) {
		// Not even root can run a file that nobody may execute.
		started := slices.ContainsFunc(q.calls, func(call vet.Invocation) bool { return call.Program != "" && strings.HasSuffix(path, "/"+call.Program) })
		m, _ := q.mountOf(path)
		top, _ := q.statOwn(m.Path)
		if stat, ok := q.statOwn(path); ok && !started && (stat.Uid == top.Uid && stat.Mode&0o600 != 0o600 || stat.Uid != top.Uid && stat.Mode&0o006 != 0o006) {
			return fmt.Sprintf("Root has no capabilities in a sandbox, so the owner and mode of %s apply to it too. Change them; no flag or setting lifts this.", path)
		}
	}
	return ""
}
