// This program executes others in the ways that a shell does not. Its first argument names the way.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void ignore(int sig)
{
	(void)sig;
}

// storm executes the program count times, each time from a process that gets a signal every 200 microseconds. It prints
// how many of the execs failed with EINTR.
static int storm(int count, char **argv)
{
	int interrupted = 0;
	for (int i = 0; i < count; i++) {
		if (fork() == 0) {
			// The exec removes the timer and the handler, and a SIGURG that is still pending is then ignored.
			struct sigaction action = { .sa_handler = ignore, .sa_flags = SA_RESTART };
			struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGURG };
			struct itimerspec often = { { 0, 200000 }, { 0, 1000 + 1000 * (i % 200) } };
			int timer;
			if (sigaction(SIGURG, &action, NULL) < 0 ||
			    syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) < 0 ||
			    syscall(SYS_timer_settime, timer, 0, &often, NULL) < 0)
				_exit(2);
			execv(argv[0], argv);
			_exit(errno == EINTR ? 1 : 2);
		}
		int status;
		if (wait(&status) < 0 || !WIFEXITED(status) || WEXITSTATUS(status) > 1)
			return 1;
		interrupted += WEXITSTATUS(status);
	}
	printf("%d interrupted\n", interrupted);
	return 0;
}

int main(int argc, char **argv)
{
	if (argc < 3)
		return 2;
	const char *way = argv[1], *path = argv[2];
	char *args[] = { "true", argv[1], NULL };
	if (strcmp(way, "storm") == 0)
		return storm(atoi(argv[2]), argv + 3);

	if (strcmp(way, "at") == 0) {
		syscall(SYS_execveat, open(path, O_PATH), "true", args, environ, 0);
	} else if (strcmp(way, "memfd") == 0) {
		int copy = memfd_create("hidden", 0);
		sendfile(copy, open(path, O_RDONLY), NULL, 1 << 30);
		syscall(SYS_execveat, copy, "", args, environ, AT_EMPTY_PATH);
	} else if (strcmp(way, "undumpable") == 0) {
		prctl(PR_SET_DUMPABLE, 0);
		execv(path, args);
	} else if (strcmp(way, "no-arguments") == 0) {
		syscall(SYS_execve, path, NULL, NULL);
	} else if (strcmp(way, "plain") == 0) {
		execv(path, args);
	}
	perror(way);
	return 1;
}
