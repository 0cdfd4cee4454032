#include <stdint.h>

// A bind mounts the file `from` on the file `onto`, each relative to a folder
// of the sandbox and reached through no link. A link itself can be either.
struct cordon_bind {
	int from_dir, onto_dir;
	// With from_if_dir set, that is mounted instead where onto is a folder.
	char *from, *from_if_dir, *onto;
	int read_only;
	// error is set to the errno with which it failed.
	int error;
	// tree starts as -1.
	int tree;
};

// These enter the user namespace `users`, unless it is -1, and then the other
// one. With from_host, the sources are the caller's files. They return a negative errno if they fail.
int cordon_visit_socket(int users, int network, int domain, int type, int protocol);
int cordon_visit_bind(int users, int mounts, struct cordon_bind *binds, int count, int from_host);

// cordon_user_namespace returns a new one with these maps, or a negative errno.
int cordon_user_namespace(const char *uid_map, const char *gid_map);
