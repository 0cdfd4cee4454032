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
#include <unistd.h>

#include "stub.h"

// Headers older than the kernel lack it; it is the same on every architecture.
#ifndef SYS_close_range
#define SYS_close_range 436
#endif

struct job {
	const char *dir, *path;
	char **argv, **envp;
	const int *fds;
	int nfds, latch, terminal;
};

// The Go runtime raises its own limit on open files. Jobs get the caller's,
// since programs that use select break above 1024.
static struct rlimit open_files;

__attribute__((constructor)) static void remember_open_files(void)
{
	getrlimit(RLIMIT_NOFILE, &open_files);
}

// become turns this process into the job. It returns only on failure, with the
// step that failed. It runs on the parent's memory, so it makes bare system calls only.
static int become(const struct job *job)
{
	// First, so that all the rest is charged to the job.
	for (int i = 3; i < job->nfds; i++)
		if (write(job->fds[i], "0", 1) != 1)
			return CORDON_CGROUP;

	if (job->terminal ? setpgid(0, 0) < 0 || tcsetpgrp(job->fds[0], getpgrp()) < 0 : setsid() < 0)
		return CORDON_STREAMS;
	// Every other descriptor of the init is close-on-exec.
	for (int i = 0; i < 3; i++)
		if (dup2(job->fds[i], i) < 0)
			return CORDON_STREAMS;
	setrlimit(RLIMIT_NOFILE, &open_files);

	if (chdir(job->dir) < 0)
		return CORDON_CHDIR;
	char go;
	if (job->latch >= 0 && read(job->latch, &go, 1) != 1)
		return CORDON_LATCH;

	// SIGURG is the one signal that Go still handles, and no Go code may run here.
	sigset_t none;
	sigemptyset(&none);
	signal(SIGURG, SIG_DFL);
	sigprocmask(SIG_SETMASK, &none, NULL);

	execve(job->path, job->argv, job->envp);
	return CORDON_EXEC;
}

// start uses vfork, whose cost does not grow with the size of the init.
static __attribute__((noinline)) struct cordon_start start(const struct job *job)
{
	volatile int step = 0, error = 0;
	pid_t pid = vfork();
	if (pid == 0) {
		step = become(job);
		error = errno;
		_exit(127);
	}
	if (pid < 0)
		return (struct cordon_start){ 0, CORDON_FORK, errno };
	return (struct cordon_start){ pid, step, error };
}

static void tell(int report, const void *message, size_t size)
{
	if (write(report, message, size) < 0)
		_exit(1);
}

static int64_t micros(struct timeval t)
{
	return (int64_t)t.tv_sec * 1000000 + t.tv_usec;
}

// keep is the life of a keeper. As a subreaper it stays the ancestor of every
// process of the job, so that they can be found without a cgroup, and it exits
// when none is left. All its signals stay blocked.
static void keep(const struct job *job, int report)
{
	struct cordon_start started = { 0, CORDON_FORK, 0 };
	if (prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0 || (job->terminal && (setsid() < 0 || ioctl(job->fds[0], TIOCSCTTY, 0) < 0)))
		started.error = errno;
	else
		started = start(job);

	// Holding the init's socket or a job's pipe would keep its reader from seeing the end.
	if (dup2(report, 0) < 0 || syscall(SYS_close_range, 1, ~0U, 0) < 0)
		_exit(1);
	tell(0, &started, sizeof started);

	for (;;) {
		int status;
		struct rusage usage;
		pid_t pid = wait4(-1, &status, __WALL | (job->terminal ? WUNTRACED : 0), &usage);
		if (pid < 0 && errno != EINTR)
			_exit(0);
		if (pid == started.pid && started.step == 0) {
			struct cordon_exit ended = { status, micros(usage.ru_utime) + micros(usage.ru_stime), usage.ru_maxrss };
			tell(0, &ended, sizeof ended);
			if (!WIFSTOPPED(status))
				started.pid = 0;
		}
	}
}

static char *next_string(char **strings)
{
	char *s = *strings;
	*strings += strlen(s) + 1;
	return s;
}

struct cordon_start cordon_spawn(char *strings, int argc, int envc, const int *fds, int nfds, int latch, int terminal, int report)
{
	char **vectors = calloc(argc + envc + 2, sizeof *vectors);
	if (vectors == NULL)
		return (struct cordon_start){ 0, CORDON_FORK, ENOMEM };

	struct job job = { .argv = vectors, .envp = vectors + argc + 1, .fds = fds, .nfds = nfds, .latch = latch, .terminal = terminal };
	job.dir = next_string(&strings);
	job.path = next_string(&strings);
	for (int i = 0; i < argc; i++)
		job.argv[i] = next_string(&strings);
	for (int i = 0; i < envc; i++)
		job.envp[i] = next_string(&strings);

	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	struct cordon_start result;
	if (report < 0) {
		result = start(&job);
	} else {
		pid_t pid = fork();
		if (pid == 0)
			keep(&job, report);
		result = pid < 0 ? (struct cordon_start){ 0, CORDON_FORK, errno } : (struct cordon_start){ pid, 0, 0 };
	}

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	free(vectors);
	return result;
}
