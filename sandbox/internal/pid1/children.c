// The jobs whose main process is a child of pid 1. One thread creates that process
// and reports its start, and another reports its exit. Neither waits for the other.

#define _GNU_SOURCE
#include <errno.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pid1.h"

// This is controlFD.
#define CONTROL_FD 3
// A child's stack lies within that of the thread which created it.
#define CHILD_STACK (128 << 10)
#define THREAD_STACK (2 * CHILD_STACK)

// These match wire.Kind.
enum event_kind { STARTED = 2, FAILED, EXITED, EMPTY };

// This matches the encoding of wire.Event.
struct __attribute__((packed)) event {
	uint32_t kind;
	uint64_t job;
	int32_t code;
	uint32_t step;
	uint8_t filled;
	uint32_t dropped;
	int64_t cpu_micros, max_rss;
};

// What wire.ForkSocket sends, along with the descriptors.
struct fork_request {
	uint64_t job, fd_count;
};

struct child {
	struct child *next;
	uint64_t job;
	int is_helper;
	// The kernel sets pid before the process runs.
	volatile pid_t pid;
	// The kernel clears shares_memory when the process has called execve or has exited.
	volatile pid_t shares_memory;
	struct cordon_main process;
	int is_answered;
	uint32_t dropped;
	// The thread that created the process holds one reference, and the list holds one.
	int references;
};

// lock guards the list of children and their fields, and keeps each job's events in order.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct child *children;
// fork_count and forked wake cordon_reap, which cannot block in wait4 while there is no child.
static atomic_uint fork_count;
static pthread_cond_t forked = PTHREAD_COND_INITIALIZER;
// No request is served until cordon_reap runs. One may be waiting from the start, and no event may precede wire.Ready.
static int is_reaping;
static pthread_cond_t reaping = PTHREAD_COND_INITIALIZER;

// fail ends pid 1, since cordon would otherwise wait for an event.
static __attribute__((noreturn)) void fail(const char *what)
{
	perror(what);
	_exit(1);
}

// report sends an event. The kernel does not split so small a message, so it cannot be mixed with one of Go's.
static void report(struct event event)
{
	while (send(CONTROL_FD, &event, sizeof event, MSG_NOSIGNAL) < 0) {
		if (errno != EAGAIN && errno != EINTR)
			fail("reporting to cordon");
		// Go has made the socket non-blocking. Whatever ends this wait, the loop tries again.
		poll(&(struct pollfd){ .fd = CONTROL_FD, .events = POLLOUT }, 1, -1);
	}
}

static void report_failure(uint64_t job, int step, int error)
{
	report((struct event){ .kind = FAILED, .job = job, .step = step, .code = error });
}

// The next five functions need the lock.

static int is_running(const struct child *child)
{
	return child->process.step == 0;
}

static struct child *find(pid_t pid)
{
	struct child *child = children;
	while (child != NULL && child->pid != pid)
		child = child->next;
	return child;
}

// answer reports, once, whether a process that no longer shares pid 1's memory has executed its program.
static void answer(struct child *child)
{
	if (child->is_answered)
		return;
	child->is_answered = 1;
	if (is_running(child))
		report((struct event){ .kind = STARTED, .job = child->job, .code = child->pid });
	else
		report_failure(child->job, child->process.step, child->process.error);
}

static void release(struct child *child)
{
	if (--child->references == 0)
		free(child);
}

static void unlist(struct child *child)
{
	struct child **link = &children;
	while (*link != child)
		link = &(*link)->next;
	*link = child->next;
}

void cordon_note_fork(void)
{
	pthread_mutex_lock(&lock);
	fork_count++;
	pthread_mutex_unlock(&lock);
	pthread_cond_signal(&forked);
}

static int run_child(void *process)
{
	// Until execve, ps shows pid 1's command line for this process. A name that cannot be set costs only that hint.
	prctl(PR_SET_NAME, "cordon-spare", 0, 0, 0);
	cordon_become_main(process);
}

static void close_all(const int *fds, int count)
{
	for (int i = 0; i < count; i++)
		close(fds[i]);
}

// start_child creates a job's process, closes fds, and returns when the process has called execve or has exited.
//
// This is vfork made by hand. The process shares pid 1's memory, so that its cost does not grow with that memory and
// no job can trace it. It also shares this thread's errno, so meanwhile the thread makes no call that can fail. But a
// thread in vfork sleeps uninterruptibly, and each waiting process would add 1 to the host's load average.
static void start_child(uint64_t job, int is_helper, const int *fds, int fd_count)
{
	struct child *child = malloc(sizeof *child);
	if (child == NULL) {
		close_all(fds, fd_count);
		report_failure(job, CORDON_FORK, ENOMEM);
		return;
	}
	*child = (struct child){
		.job = job, .is_helper = is_helper, .shares_memory = 1, .references = 2,
		.process = {
			.exec_sync = fds[0], .terminal = -1, .cgroup_count = fd_count - 1,
			.step = CORDON_EXEC_SYNC, .error = ECANCELED,
		},
	};
	memcpy(child->process.cgroups, fds + 1, (fd_count - 1) * sizeof *fds);
	pthread_mutex_lock(&lock);
	child->next = children;
	children = child;
	pthread_mutex_unlock(&lock);

	_Alignas(16) char stack[CHILD_STACK];
	int flags = CLONE_VM | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID | SIGCHLD;
	pid_t pid = clone(run_child, stack + sizeof stack, flags, &child->process, &child->pid, NULL, &child->shares_memory);
	if (pid < 0) {
		child->process.error = errno;
		child->process.step = CORDON_FORK;
		child->shares_memory = 0;
	}
	close_all(fds, fd_count);
	cordon_note_fork();
	while (child->shares_memory)
		syscall(SYS_futex, &child->shares_memory, FUTEX_WAIT, 1, NULL, NULL, 0);

	if (child->process.mapping != NULL)
		munmap(child->process.mapping, child->process.mapping_size);
	pthread_mutex_lock(&lock);
	answer(child);
	if (pid < 0) {
		unlist(child);
		child->references--;
	}
	release(child);
	pthread_mutex_unlock(&lock);
}

// A fork_server is the threads that serve one socket. It gains a thread whenever all are busy, and they last as long
// as the socket does, because a job can ask for a signal when the thread that created it exits.
struct fork_server {
	int socket, for_helpers;
	atomic_int threads, idle;
};

static void *serve(void *server);

// add_thread returns an errno, or 0.
static int add_thread(struct fork_server *server)
{
	// No signal handler of Go's may run in these threads or their children. SIGCHLD has none,
	// and the kernel drops it without waking another thread only if it is not blocked.
	sigset_t blocked, before;
	sigfillset(&blocked);
	sigdelset(&blocked, SIGCHLD);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);

	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, THREAD_STACK);
	server->threads++;
	server->idle++;
	pthread_t thread;
	int error = pthread_create(&thread, &attributes, serve, server);
	if (error != 0) {
		server->threads--;
		server->idle--;
	}
	pthread_attr_destroy(&attributes);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return error;
}

// receive_request returns the number of descriptors that arrived, or -1 at the end of the socket.
static int receive_request(int socket, struct fork_request *request, int fds[CORDON_MAX_FDS])
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(CORDON_MAX_FDS * sizeof(int))];
	} control;
	struct iovec part = { request, sizeof *request };
	struct msghdr message = {
		.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control,
	};
	ssize_t size;
	while ((size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) < 0)
		if (errno != EINTR)
			fail("reading a request for a process");
	if (size == 0)
		return -1;
	if (CMSG_FIRSTHDR(&message) == NULL)
		return 0;
	size_t bytes = control.header.cmsg_len - CMSG_LEN(0);
	memcpy(fds, CMSG_DATA(&control.header), bytes);
	return bytes / sizeof(int);
}

static void *serve(void *argument)
{
	pthread_mutex_lock(&lock);
	while (!is_reaping)
		pthread_cond_wait(&reaping, &lock);
	pthread_mutex_unlock(&lock);

	struct fork_server *server = argument;
	struct fork_request request;
	int fds[CORDON_MAX_FDS], count;
	while ((count = receive_request(server->socket, &request, fds)) >= 0) {
		// A job's process may wait for long, so another thread must be there for the next request.
		int error = --server->idle == 0 ? add_thread(server) : 0;
		// recvmsg succeeds even if it could install only some of the descriptors. The cgroup
		// files come last, and without them the job would run with no limits.
		if (count == 0 || (uint64_t)count != request.fd_count)
			error = EMFILE;
		if (error == 0) {
			start_child(request.job, server->for_helpers, fds, count);
		} else {
			close_all(fds, count);
			report_failure(request.job, CORDON_FORK, error);
		}
		server->idle++;
	}
	if (--server->threads == 0) {
		close(server->socket);
		free(server);
	}
	return NULL;
}

int cordon_serve_forks(int socket, int for_helpers)
{
	struct fork_server *server = malloc(sizeof *server);
	if (server == NULL)
		return ENOMEM;
	*server = (struct fork_server){ .socket = socket, .for_helpers = for_helpers };
	int error = add_thread(server);
	if (error != 0)
		free(server);
	return error;
}

// report_exit needs the lock.
static void report_exit(const struct child *child, int status, const struct rusage *usage)
{
	report((struct event){
		.kind = EXITED, .job = child->job, .code = status, .filled = cordon_has_filled(), .dropped = child->dropped,
		.cpu_micros = cordon_cpu_micros(usage), .max_rss = (int64_t)usage->ru_maxrss << 10,
	});
	if (child->process.cgroup_count == 0)
		report((struct event){ .kind = EMPTY, .job = child->job });
}

// note_status deals with what wait4 returned for a child. It needs the lock.
static void note_status(struct child *child, int status, const struct rusage *usage)
{
	if (WIFSTOPPED(status)) {
		// A job has stopped a process that the next call needs, as "kill -STOP -1" does.
		if (!is_running(child) || child->is_helper)
			kill(child->pid, SIGCONT);
		return;
	}
	answer(child);
	if (is_running(child))
		report_exit(child, status, usage);
	unlist(child);
	release(child);
}

void cordon_reap(void)
{
	pthread_mutex_lock(&lock);
	is_reaping = 1;
	pthread_mutex_unlock(&lock);
	pthread_cond_broadcast(&reaping);

	for (;;) {
		unsigned forks_before = fork_count;
		int status;
		struct rusage usage;
		pid_t pid = wait4(-1, &status, __WALL | WUNTRACED, &usage);
		// The only other error is EINTR.
		int is_childless = pid < 0 && errno == ECHILD;
		pthread_mutex_lock(&lock);
		while (is_childless && fork_count == forks_before)
			pthread_cond_wait(&forked, &lock);
		struct child *child = pid > 0 ? find(pid) : NULL;
		if (child != NULL)
			note_status(child, status, &usage);
		pthread_mutex_unlock(&lock);
	}
}

void cordon_signal_job(uint64_t job, int sig)
{
	pthread_mutex_lock(&lock);
	for (struct child *child = children; child != NULL; child = child->next)
		if (child->job == job && is_running(child))
			kill(-child->pid, sig); // ESRCH means that the group has just exited.
	pthread_mutex_unlock(&lock);
}

int cordon_count_jobs(void)
{
	int count = 0;
	pthread_mutex_lock(&lock);
	for (struct child *child = children; child != NULL; child = child->next)
		count += is_running(child);
	pthread_mutex_unlock(&lock);
	return count;
}

int cordon_note_dropped(int pid, uint32_t what)
{
	int found = 0;
	pthread_mutex_lock(&lock);
	for (struct child *child = children; child != NULL; child = child->next) {
		if (is_running(child) && (pid == 0 || pid == child->pid)) {
			child->dropped |= what;
			found = 1;
		}
	}
	pthread_mutex_unlock(&lock);
	return found;
}

int cordon_is_own(int pid)
{
	int found = 0;
	pthread_mutex_lock(&lock);
	// With the signal 0, tgkill only says whether pid is one of that process's threads.
	for (struct child *child = children; child != NULL && !found; child = child->next)
		found = (child->is_helper || !is_running(child)) && syscall(SYS_tgkill, child->pid, pid, 0) == 0;
	pthread_mutex_unlock(&lock);
	return found;
}
