#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "visit.h"

// hold runs beside its parent on the same memory, so it must not fail a call: that would set the parent's errno.
static int hold(void *parent)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() == *(pid_t *)parent)
		syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
	return 0;
}

static int open_in(pid_t pid, const char *name, int flags)
{
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
	return open(path, flags | O_CLOEXEC);
}

static int write_map(pid_t pid, const char *name, const char *text)
{
	int fd = open_in(pid, name, O_WRONLY);
	if (fd < 0)
		return -1;
	ssize_t written = write(fd, text, strlen(text));
	close(fd);
	return written < 0 ? -1 : 0;
}

int cordon_user_namespace(const char *uid_map, const char *gid_map)
{
	char stack[16 << 10] __attribute__((aligned(16)));
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pid_t self = getpid();
	pid_t pid = clone(hold, stack + sizeof stack, CLONE_VM | CLONE_FILES | CLONE_NEWUSER, &self);
	int result = -1;
	if (pid >= 0 && write_map(pid, "uid_map", uid_map) == 0 && write_map(pid, "gid_map", gid_map) == 0)
		result = open_in(pid, "ns/user", O_RDONLY);
	if (result < 0)
		result = -errno;
	if (pid >= 0) {
		kill(pid, SIGKILL);
		waitpid(pid, NULL, __WALL);
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return result;
}
