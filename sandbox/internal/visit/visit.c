#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "visit.h"

// Older headers lack these, and newer ones clash over them. They are the same on every architecture.
enum { OPEN_TREE = 428, MOVE_MOUNT = 429, OPENAT2 = 437, MOUNT_SETATTR = 442 };
enum { NO_SYMLINKS = 0x04, CLONE_TREE = 0x01, RECURSIVE = 0x8000, BOTH_PATHS_EMPTY = 0x44 };
enum { READ_ONLY = 0x01, NO_SETUID = 0x02, NO_DEVICES = 0x04 };

struct visit {
	int users, other;
	// work runs in the other namespace, and prepare, if set, before that is entered.
	int (*work)(struct visit *), (*prepare)(struct visit *);
	int domain, type, protocol;
	struct cordon_bind *binds;
	int count, result;
};

static int visitor(void *argument)
{
	struct visit *v = argument;
	if ((v->users >= 0 && setns(v->users, CLONE_NEWUSER) < 0) || (v->prepare != NULL && v->prepare(v) < 0) || setns(v->other, 0) < 0)
		v->result = -errno;
	else
		v->result = v->work(v);
	return 0;
}

// A thread may not join a user or mount namespace, but a process that borrows
// our memory and descriptors may. It stays out of the PID namespace, where jobs
// could see it, and has no exit signal, so that no other wait finds it.
static int pay(struct visit *v)
{
	char stack[16 << 10] __attribute__((aligned(16)));
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	v->result = -EINTR;
	pid_t pid = clone(visitor, stack + sizeof stack, CLONE_VM | CLONE_VFORK | CLONE_FILES, v);
	if (pid < 0)
		v->result = -errno;
	else
		waitpid(pid, NULL, __WALL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return v->result;
}

static int make_socket(struct visit *v)
{
	int fd = socket(v->domain, v->type | SOCK_CLOEXEC | SOCK_NONBLOCK, v->protocol);
	return fd < 0 ? -errno : fd;
}

int cordon_visit_socket(int users, int network, int domain, int type, int protocol)
{
	return pay(&(struct visit){ users, network, make_socket, NULL, domain, type, protocol });
}

static int open_path(int dir, const char *path)
{
	uint64_t how[3] = { O_PATH | O_NOFOLLOW | O_CLOEXEC, 0, NO_SYMLINKS };
	return syscall(OPENAT2, dir, path, how, sizeof how);
}

// copy returns a mount of the file that is attached nowhere.
static int copy(int dir, const char *path, int read_only)
{
	uint64_t attributes[4] = { READ_ONLY | NO_SETUID | NO_DEVICES };
	int from = open_path(dir, path);
	if (from < 0)
		return -1;
	int tree = syscall(OPEN_TREE, from, "", CLONE_TREE | O_CLOEXEC | AT_EMPTY_PATH | RECURSIVE);
	if (tree >= 0 && read_only && syscall(MOUNT_SETATTR, tree, "", AT_EMPTY_PATH | RECURSIVE, attributes, sizeof attributes) < 0) {
		close(tree);
		tree = -1;
	}
	// A close that succeeds leaves errno alone.
	close(from);
	return tree;
}

// An ordinary user may copy only the mounts of a namespace of their own.
static int copy_from_host(struct visit *v)
{
	if (v->users >= 0 && unshare(CLONE_NEWNS) < 0)
		return -1;
	for (struct cordon_bind *b = v->binds; b < v->binds + v->count; b++)
		if ((b->tree = copy(b->from_dir, b->from, b->read_only)) < 0)
			b->error = errno;
	return 0;
}

static void bind_one(struct cordon_bind *b)
{
	struct stat target;
	int onto = open_path(b->onto_dir, b->onto);
	if (onto < 0 || fstat(onto, &target) < 0 ||
	    (b->tree < 0 && (b->tree = copy(b->from_dir, b->from_if_dir != NULL && S_ISDIR(target.st_mode) ? b->from_if_dir : b->from, b->read_only)) < 0) ||
	    syscall(MOVE_MOUNT, b->tree, "", onto, "", BOTH_PATHS_EMPTY) < 0)
		b->error = errno;
	close(b->tree);
	close(onto);
	b->tree = -1;
}

static int bind_all(struct visit *v)
{
	for (struct cordon_bind *b = v->binds; b < v->binds + v->count; b++)
		if (b->error == 0)
			bind_one(b);
	return 0;
}

int cordon_visit_bind(int users, int mounts, struct cordon_bind *binds, int count, int from_host)
{
	int result = pay(&(struct visit){ users, mounts, bind_all, from_host ? copy_from_host : NULL, .binds = binds, .count = count });
	for (int i = 0; i < count; i++)
		if (binds[i].tree >= 0)
			close(binds[i].tree);
	return result;
}
