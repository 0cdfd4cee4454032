#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pid1.h"

// libcontainer needs uid 0 to be mapped, and an unprivileged user can map only
// one id, so commands would believe that they are root: tar would try to restore
// owners, and PostgreSQL would refuse to start. A second user namespace inside
// the first gives the caller's own ids back, or gives those that the operator
// chose. unshare(CLONE_NEWUSER) needs a process with one thread, so this runs in
// a constructor, before Go starts.

// failure is the errno of the step that failed, or 0.
static int failure;

static int write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0)
		return -1;
	ssize_t written = write(fd, text, strlen(text));
	int error = errno;
	close(fd);
	errno = error;
	return written < 0 ? -1 : 0;
}

static int map_to_outer_root(const char *path, const char *id)
{
	char line[64];
	snprintf(line, sizeof line, "%s 0 1", id);
	return write_file(path, line);
}

// A new user namespace starts with every capability.
static int drop_capabilities(void)
{
	for (int cap = 0; prctl(PR_CAPBSET_READ, cap, 0, 0, 0) >= 0; cap++)
		if (prctl(PR_CAPBSET_DROP, cap, 0, 0, 0) < 0)
			return -1;
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	return syscall(SYS_capset, &header, none);
}

__attribute__((constructor)) static void take_callers_identity(void)
{
	const char *uid = getenv("_CORDON_UID"), *gid = getenv("_CORDON_GID");
	if (uid == NULL || gid == NULL || getpid() != 1)
		return;
	if (unshare(CLONE_NEWUSER) < 0 ||
	    write_file("/proc/self/setgroups", "deny") < 0 ||
	    map_to_outer_root("/proc/self/uid_map", uid) < 0 ||
	    map_to_outer_root("/proc/self/gid_map", gid) < 0 ||
	    drop_capabilities() < 0)
		failure = errno;
}

int cordon_identity_error(void)
{
	return failure;
}
