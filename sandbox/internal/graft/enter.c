#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

// This matches userNamespaceFD in graft.go.
#define USER_NAMESPACE_FD 3

int cordon_graft_error;

// Only a process with one thread may join a user namespace, hence a constructor.
// The mount namespace is a private copy of the host's, to put the tree together in.
__attribute__((constructor)) static void enter_namespaces(void)
{
	const char *mode = getenv("_CORDON_GRAFT");
	if (mode == NULL)
		return;
	if ((strcmp(mode, "user") == 0 && setns(USER_NAMESPACE_FD, CLONE_NEWUSER) < 0) || unshare(CLONE_NEWNS) < 0)
		cordon_graft_error = errno;
	else
		cordon_graft_error = -1;
}
