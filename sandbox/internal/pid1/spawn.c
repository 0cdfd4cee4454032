#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "pid1.h"

// Older headers lack this number, which is the same on every architecture.
#ifndef SYS_close_range
#define SYS_close_range 436
#endif

#define NANOS_PER_SECOND 1000000000

struct job {
	struct cordon_options options;
	const char *dir, *path;
	char **argv, **envp;
	const int *fds;
	int nfds;
};

// The Go runtime raises its own RLIMIT_NOFILE. Jobs get the original limit,
// since programs that use select break above 1024.
static struct rlimit open_files;

__attribute__((constructor)) static void remember_open_files(void)
{
	getrlimit(RLIMIT_NOFILE, &open_files);
}

// child_exec turns this process into the job's main process. It returns only on
// failure, with the step that failed. It runs after vfork, on the parent's memory,
// so it must not allocate or take a lock.
static int child_exec(const struct job *job)
{
	// Join the cgroup first, so that all the rest is charged to the job.
	for (int i = 3; i < job->nfds; i++)
		if (write(job->fds[i], "0", 1) != 1)
			return CORDON_CGROUP;

	if (job->options.terminal ? setpgid(0, 0) < 0 || tcsetpgrp(job->fds[0], getpgrp()) < 0 : setsid() < 0)
		return CORDON_STREAMS;
	// Every other descriptor of pid 1 is close-on-exec.
	for (int i = 0; i < 3; i++)
		if (dup2(job->fds[i], i) < 0)
			return CORDON_STREAMS;
	// If this fails, the job only has a higher soft limit, which it could set by itself.
	setrlimit(RLIMIT_NOFILE, &open_files);

	if (chdir(job->dir) < 0)
		return CORDON_CHDIR;

	// Wait for cordon's permission to run the program.
	char byte;
	errno = ECANCELED;
	if (read(job->options.exec_sync, &byte, 1) != 1)
		return CORDON_EXEC_SYNC;

	// SIGURG is the one signal that Go still handles, and no Go code may run here.
	sigset_t none;
	sigemptyset(&none);
	signal(SIGURG, SIG_DFL);
	sigprocmask(SIG_SETMASK, &none, NULL);

	execve(job->path, job->argv, job->envp);
	return CORDON_EXEC;
}

// start_main starts the main process, and returns when it has called execve or failed.
// It uses vfork, whose cost does not grow with the memory of pid 1.
static __attribute__((noinline)) struct cordon_start start_main(const struct job *job)
{
	volatile int step = 0, error = 0;
	pid_t pid = vfork();
	if (pid == 0) {
		step = child_exec(job);
		error = errno;
		_exit(127);
	}
	if (pid < 0)
		return (struct cordon_start){ 0, CORDON_FORK, errno };
	return (struct cordon_start){ pid, step, error };
}

// The subreaper moves its report pipe to this descriptor, and closes all others.
#define REPORT_FD 0

static void report(const void *message, size_t size)
{
	if (write(REPORT_FD, message, size) < 0)
		_exit(1);
}

static void report_kind(enum cordon_report_kind kind)
{
	struct cordon_report message = { .kind = kind };
	report(&message, sizeof message);
}

static int64_t micros(struct timeval t)
{
	return (int64_t)t.tv_sec * 1000000 + t.tv_usec;
}

static int64_t monotonic_nanos(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * NANOS_PER_SECOND + now.tv_nsec;
}

// reap_until_main_exits reaps children until main_pid has exited, and reports
// that. With a terminal it also reports each time that main_pid stops.
static void reap_until_main_exits(pid_t main_pid, int terminal)
{
	for (;;) {
		int status;
		struct rusage usage;
		// No handler can interrupt this, because all signals are blocked.
		pid_t pid = wait4(-1, &status, __WALL | (terminal ? WUNTRACED : 0), &usage);
		if (pid < 0)
			_exit(1);
		if (pid != main_pid)
			continue;
		if (WIFSTOPPED(status)) {
			report_kind(CORDON_STOPPED);
			continue;
		}
		int64_t cpu = micros(usage.ru_utime) + micros(usage.ru_stime);
		struct cordon_report exited = { CORDON_EXITED, status, cpu, usage.ru_maxrss };
		report(&exited, sizeof exited);
		return;
	}
}

// has_children_after reaps children for up to grace_nanos, and returns whether any
// is still alive. The answer comes from a wait4 that is made after the deadline, so
// it is true however long this process had to wait for a CPU.
static int has_children_after(int64_t grace_nanos)
{
	sigset_t sigchld;
	sigemptyset(&sigchld);
	sigaddset(&sigchld, SIGCHLD);
	int64_t deadline = monotonic_nanos() + grace_nanos;
	for (;;) {
		int64_t left = deadline - monotonic_nanos();
		pid_t pid = wait4(-1, NULL, __WALL | WNOHANG, NULL);
		if (pid < 0)
			return errno != ECHILD;
		if (pid > 0)
			continue;
		if (left <= 0)
			return 1;
		// Whatever ends this wait, the loop looks again.
		struct timespec timeout = { left / NANOS_PER_SECOND, left % NANOS_PER_SECOND };
		sigtimedwait(&sigchld, NULL, &timeout);
	}
}

// run_subreaper is the whole life of a subreaper. PR_SET_CHILD_SUBREAPER keeps it
// the ancestor of every process of the job, so that they can be found without a
// cgroup. It exits when none is left. All its signals stay blocked.
static __attribute__((noreturn)) void run_subreaper(const struct job *job)
{
	int terminal = job->options.terminal;
	struct cordon_start started = { 0, CORDON_FORK, 0 };
	if (prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0 ||
	    (terminal && (setsid() < 0 || ioctl(job->fds[0], TIOCSCTTY, 0) < 0)))
		started.error = errno;
	else
		started = start_main(job);

	// A copy of pid 1's socket or of a job's pipe would keep its reader from seeing the end.
	if (dup2(job->options.report, REPORT_FD) < 0 || syscall(SYS_close_range, REPORT_FD + 1, ~0U, 0) < 0)
		_exit(1);
	report(&started, sizeof started);
	if (started.step != 0)
		_exit(0);

	reap_until_main_exits(started.pid, terminal);
	if (has_children_after(job->options.orphan_grace_nanos))
		report_kind(CORDON_ORPHANS);
	while (wait4(-1, NULL, __WALL, NULL) > 0)
		;
	if (errno == ECHILD)
		report_kind(CORDON_EMPTY);
	_exit(0);
}

static char *next_string(char **strings)
{
	char *s = *strings;
	*strings += strlen(s) + 1;
	return s;
}

struct cordon_start cordon_spawn(char *strings, int argc, int envc, const int *fds, int nfds,
				 struct cordon_options options)
{
	char **vectors = calloc(argc + envc + 2, sizeof *vectors);
	if (vectors == NULL)
		return (struct cordon_start){ 0, CORDON_FORK, ENOMEM };

	struct job job = { .options = options, .argv = vectors, .envp = vectors + argc + 1, .fds = fds, .nfds = nfds };
	job.dir = next_string(&strings);
	job.path = next_string(&strings);
	for (int i = 0; i < argc; i++)
		job.argv[i] = next_string(&strings);
	for (int i = 0; i < envc; i++)
		job.envp[i] = next_string(&strings);

	// No signal handler of Go's may run in the child.
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	struct cordon_start result;
	if (options.report < 0) {
		result = start_main(&job);
	} else {
		pid_t pid = fork();
		if (pid == 0)
			run_subreaper(&job);
		result = pid < 0 ? (struct cordon_start){ 0, CORDON_FORK, errno } : (struct cordon_start){ pid, 0, 0 };
	}

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	free(vectors);
	return result;
}
