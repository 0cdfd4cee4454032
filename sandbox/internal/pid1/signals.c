#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pid1.h"

// The first of the two real-time signals that the C library keeps for itself.
#define RESERVED_SIGNAL 32

// The kernel protects pid 1 only from signals that it has no handler for. The Go
// runtime installs a handler for every signal, and that handler would exit on a
// SIGSEGV that a job sent with sigqueue. noop_handler replaces it. SIG_IGN would
// not do, because jobs would inherit it across execve.
static void noop_handler(int sig, siginfo_t *info, void *context)
{
	(void)context;
	// Only the kernel sets a positive si_code. Returning from a real fault would repeat it.
	if (info->si_code > 0 && (sig == SIGSEGV || sig == SIGBUS || sig == SIGFPE || sig == SIGILL))
		_exit(128 + sig);
}

int cordon_ignore_signals(void)
{
	struct sigaction action = { .sa_sigaction = noop_handler, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART };
	sigfillset(&action.sa_mask);
	for (int sig = 1; sig <= SIGRTMAX; sig++) {
		// Go needs SIGURG to preempt goroutines, and ignores one that it did not send.
		if (sig == SIGKILL || sig == SIGSTOP || sig == SIGURG || (sig >= RESERVED_SIGNAL && sig < SIGRTMIN))
			continue;
		if (sigaction(sig, &action, NULL) < 0)
			return errno;
	}

	// With a handler, the exit of every job would interrupt a thread. The default is to ignore this signal.
	if (signal(SIGCHLD, SIG_DFL) == SIG_ERR)
		return errno;

	// sigaction refuses the two reserved signals. The C library handles the second
	// itself. The first gets a copy of the kernel's sigaction struct for SIGUSR1.
	unsigned long record[8];
	if (syscall(SYS_rt_sigaction, SIGUSR1, NULL, record, 8) < 0 ||
	    syscall(SYS_rt_sigaction, RESERVED_SIGNAL, record, NULL, 8) < 0)
		return errno;
	return 0;
}
