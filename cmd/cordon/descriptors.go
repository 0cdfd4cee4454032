package main

// With only a handful of descriptors, Go's runtime cannot make those for epoll, and crashes.
// That happens when the first file is opened, which a dependency does before main. So the
// limit is checked by a C constructor, which runs before the runtime starts.

/*
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

enum { min_descriptors = 12, code_execution = 103 };

__attribute__((constructor)) static void check_descriptor_limit(void) {
	struct rlimit limit;
	// Go raises the soft limit to the hard one. If the limit cannot be read, a shortage shows as EMFILE later.
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_max < min_descriptors) {
		fprintf(stderr, "cordon: too many open files: this process may have only %d; raise that limit with ulimit -n\n",
			(int)limit.rlim_max);
		_exit(code_execution);
	}
}
*/
import "C"
