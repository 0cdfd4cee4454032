#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stub.h"

// The first of the two real-time signals that the C library keeps for itself.
#define RESERVED_SIGNAL 32

// PID 1 is immune only to signals that it has no handler for, and the Go
// runtime has one for each, which ends the process on a queued SIGSEGV. This one
// replaces them. Unlike SIG_IGN, a handler does not outlive a job's exec.
static void shrug(int sig, siginfo_t *info, void *context)
{
	(void)context;
	// Only the kernel sends a positive code. Returning from a real fault would repeat it.
	if (info->si_code > 0 && (sig == SIGSEGV || sig == SIGBUS || sig == SIGFPE || sig == SIGILL))
		_exit(128 + sig);
}

int cordon_shield(void)
{
	struct sigaction action = { .sa_sigaction = shrug, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART };
	sigfillset(&action.sa_mask);
	for (int sig = 1; sig <= SIGRTMAX; sig++) {
		// Go needs SIGURG to preempt goroutines, and takes a stray one calmly.
		if (sig == SIGKILL || sig == SIGSTOP || sig == SIGURG || (sig >= RESERVED_SIGNAL && sig < SIGRTMIN))
			continue;
		if (sigaction(sig, &action, NULL) < 0)
			return errno;
	}

	// sigaction refuses the reserved signals. The C library handles the second
	// itself; the first gets a copy of the kernel's record for another signal.
	unsigned long record[8];
	if (syscall(SYS_rt_sigaction, SIGUSR1, NULL, record, 8) < 0 ||
	    syscall(SYS_rt_sigaction, RESERVED_SIGNAL, record, NULL, 8) < 0)
		return errno;
	return 0;
}
