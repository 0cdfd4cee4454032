#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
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

#define STANDARD_STREAMS 3
// A program of up to this size, with its vectors, is read onto the stack.
#define SMALL_PROGRAM (32 << 10)

// What wire.ExecSync sends first, along with the streams. size bytes follow: the
// directory, the program's path, argc arguments and envc variables, each ended by a NUL.
struct program_header {
	uint32_t size, argc, envc, stream_count;
};

// The Go runtime raises its own RLIMIT_NOFILE. Jobs get the original limit,
// since programs that use select break above 1024.
static struct rlimit open_files;

__attribute__((constructor)) static void remember_open_files(void)
{
	getrlimit(RLIMIT_NOFILE, &open_files);
}

// The functions from here to cordon_become_main run in a child on its parent's
// memory, so they must not call malloc or take a lock.

// find_in_path writes to path the first file of that name in search that access(2) allows with mode.
static int find_in_path(const char *name, const char *search, int mode, char *path)
{
	for (const char *dir = search, *end; dir != NULL; dir = *end == ':' ? end + 1 : NULL) {
		end = strchrnul(dir, ':');
		if (end - dir + sizeof "./" + strlen(name) > PATH_MAX)
			continue;
		// An empty entry is the working directory.
		char *after_dir = end == dir ? stpcpy(path, ".") : mempcpy(path, dir, end - dir);
		strcpy(stpcpy(after_dir, "/"), name);
		struct stat file;
		if (stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, mode) == 0)
			return 1;
	}
	return 0;
}

// look_path searches the PATH of envp as a shell does, and like a shell skips an entry that it cannot stat.
// With no match it returns a path on which execve fails with the error that a shell would report.
// The result may lie in buffer, which has PATH_MAX bytes.
static const char *look_path(const char *name, char *const *envp, char *buffer)
{
	if (strchr(name, '/') != NULL)
		return name;
	const char *search = NULL;
	for (; *envp != NULL; envp++)
		if (strncmp(*envp, "PATH=", strlen("PATH=")) == 0)
			search = *envp + strlen("PATH=");
	if (search == NULL || *search == '\0')
		return "";
	return find_in_path(name, search, X_OK, buffer) || find_in_path(name, search, F_OK, buffer) ? buffer : "";
}

// prepare does all that needs no knowledge of the program. It returns the step that failed, or 0.
static int prepare(const struct cordon_main *process)
{
	// Join the cgroup first, so that all the rest is charged to the job.
	for (int i = 0; i < process->cgroup_count; i++)
		if (write(process->cgroups[i], "0", 1) != 1)
			return CORDON_CGROUP;
	if (process->terminal >= 0 ? setpgid(0, 0) < 0 || tcsetpgrp(process->terminal, getpgrp()) < 0 : setsid() < 0)
		return CORDON_STREAMS;

	// The wait may be long, and a copy of one of pid 1's sockets would keep its reader from seeing the end.
	int keep = process->exec_sync;
	if ((keep > STANDARD_STREAMS && syscall(SYS_close_range, STANDARD_STREAMS, keep - 1, 0) < 0) ||
	    syscall(SYS_close_range, keep + 1, ~0U, 0) < 0)
		return CORDON_STREAMS;
	// If this fails, the job only has a higher soft limit, which it could set by itself.
	setrlimit(RLIMIT_NOFILE, &open_files);
	// A job that is sent no input keeps this one.
	int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
	return null < 0 || dup2(null, STDIN_FILENO) < 0 || close(null) < 0 ? CORDON_STREAMS : 0;
}

// receive_header waits for the start of the program, and puts the streams in place.
// It returns the step that failed, or 0.
static int receive_header(int exec_sync, struct program_header *header)
{
	int streams[STANDARD_STREAMS];
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof streams)];
	} control;
	struct iovec part = { header, sizeof *header };
	struct msghdr message = {
		.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = CMSG_LEN(sizeof streams),
	};
	ssize_t size = recvmsg(exec_sync, &message, MSG_CMSG_CLOEXEC);
	if (size < 0)
		return CORDON_EXEC_SYNC;
	errno = EMFILE;
	if (message.msg_flags & MSG_CTRUNC)
		return CORDON_STREAMS;
	// The streams come with the first byte. Without them, cordon has taken that byte back, and this is no header.
	errno = ECANCELED;
	if (size != sizeof *header || CMSG_FIRSTHDR(&message) == NULL ||
	    control.header.cmsg_len != CMSG_LEN(header->stream_count * sizeof(int)))
		return CORDON_EXEC_SYNC;

	int count = header->stream_count;
	memcpy(streams, CMSG_DATA(&control.header), count * sizeof(int));
	for (int i = 0; i < count; i++)
		if (dup2(streams[i], STANDARD_STREAMS - count + i) < 0)
			return CORDON_STREAMS;
	return 0;
}

// discard_signals drops the signals that other jobs sent while this process waited, as "kill -TERM -1" does.
static void discard_signals(void)
{
	sigset_t all;
	sigfillset(&all);
	while (sigtimedwait(&all, NULL, &(struct timespec){ 0, 0 }) > 0)
		;
}

static int read_all(int fd, char *buffer, size_t size)
{
	while (size > 0) {
		errno = ECANCELED;
		ssize_t n = read(fd, buffer, size);
		if (n <= 0)
			return -1;
		buffer += n;
		size -= n;
	}
	return 0;
}

static char *next_string(char **strings)
{
	char *s = *strings;
	*strings += strlen(s) + 1;
	return s;
}

// fill_vector sets count elements and the closing NULL.
static void fill_vector(char **vector, size_t count, char **strings)
{
	for (size_t i = 0; i < count; i++)
		vector[i] = next_string(strings);
	vector[count] = NULL;
}

// run_program waits for the program and executes it. It returns only on failure, with the step that failed.
static int run_program(struct cordon_main *process)
{
	struct program_header header;
	int failed = receive_header(process->exec_sync, &header);
	if (failed != 0)
		return failed;
	// Cordon signals a job only once the whole program has been read, so none of its own signals is lost here.
	discard_signals();

	char *small[SMALL_PROGRAM / sizeof(char *)], **argv = small;
	size_t pointers = (size_t)header.argc + header.envc + 2, size = pointers * sizeof *argv + header.size;
	if (size > sizeof small) {
		argv = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (argv == MAP_FAILED)
			return CORDON_FORK;
		process->mapping_size = size;
		process->mapping = argv;
	}
	char **envp = argv + header.argc + 1, *strings = (char *)(argv + pointers);
	if (read_all(process->exec_sync, strings, header.size) < 0)
		return CORDON_EXEC_SYNC;
	const char *dir = next_string(&strings), *name = next_string(&strings);
	fill_vector(argv, header.argc, &strings);
	fill_vector(envp, header.envc, &strings);

	if (chdir(dir) < 0)
		return CORDON_CHDIR;
	char buffer[PATH_MAX];
	const char *path = look_path(name, envp, buffer);
	cordon_note_room();

	// SIGURG is the one signal that Go still handles, and no Go code may run here.
	sigset_t none;
	sigemptyset(&none);
	signal(SIGURG, SIG_DFL);
	sigprocmask(SIG_SETMASK, &none, NULL);

	process->step = 0;
	execve(path, argv, envp);
	return CORDON_EXEC;
}

void cordon_become_main(struct cordon_main *process)
{
	int step = prepare(process);
	if (step == 0)
		step = run_program(process);
	process->error = errno;
	process->step = step;
	_exit(127);
}

// start_main starts a subreaper's main process, and returns when it has called execve or failed.
static __attribute__((noinline)) struct cordon_start start_main(struct cordon_main *process)
{
	process->step = CORDON_EXEC_SYNC;
	process->error = ECANCELED;
	pid_t pid = vfork();
	if (pid == 0)
		cordon_become_main(process);
	if (pid < 0)
		return (struct cordon_start){ 0, CORDON_FORK, errno };
	if (process->mapping != NULL)
		munmap(process->mapping, process->mapping_size);
	return (struct cordon_start){ pid, process->step, process->error };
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

int64_t cordon_cpu_micros(const struct rusage *usage)
{
	struct timeval user = usage->ru_utime, system = usage->ru_stime;
	return ((int64_t)user.tv_sec + system.tv_sec) * 1000000 + user.tv_usec + system.tv_usec;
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
		struct cordon_report exited = { CORDON_EXITED, status, cordon_cpu_micros(&usage), usage.ru_maxrss };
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
static __attribute__((noreturn)) void run_subreaper(struct cordon_main *process, int report_fd, int64_t grace_nanos)
{
	int terminal = process->terminal >= 0;
	struct cordon_start started = { 0, CORDON_FORK, 0 };
	if (prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0 ||
	    (terminal && (setsid() < 0 || ioctl(process->terminal, TIOCSCTTY, 0) < 0)))
		started.error = errno;
	else
		started = start_main(process);

	// A copy of pid 1's socket or of a job's terminal would keep its reader from seeing the end.
	if (dup2(report_fd, REPORT_FD) < 0 || syscall(SYS_close_range, REPORT_FD + 1, ~0U, 0) < 0)
		_exit(1);
	report(&started, sizeof started);
	if (started.step != 0)
		_exit(0);

	reap_until_main_exits(started.pid, terminal);
	if (has_children_after(grace_nanos))
		report_kind(CORDON_ORPHANS);
	while (wait4(-1, NULL, __WALL, NULL) > 0)
		;
	if (errno == ECHILD)
		report_kind(CORDON_EMPTY);
	_exit(0);
}

struct cordon_start cordon_spawn_subreaper(struct cordon_main process, int report, int64_t orphan_grace_nanos)
{
	// No signal handler of Go's may run in the child.
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pid_t pid = fork();
	if (pid == 0)
		run_subreaper(&process, report, orphan_grace_nanos);
	int error = errno;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (pid < 0)
		return (struct cordon_start){ 0, CORDON_FORK, error };
	cordon_note_fork();
	return (struct cordon_start){ pid, 0, 0 };
}
