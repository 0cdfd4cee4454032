// The parts of the init that Go cannot express: code that runs before the
// runtime has threads, and code that runs between fork and exec.

#include <stddef.h>
#include <stdint.h>

// These match wire.Step.
enum cordon_step {
	CORDON_FORK = 1,
	CORDON_CGROUP,
	CORDON_STREAMS,
	CORDON_CHDIR,
	CORDON_LATCH,
	CORDON_EXEC,
};

// The outcome of starting a process: step is 0, or the step that failed with error.
struct cordon_start {
	int32_t pid, step, error;
};

// How a job's first process ended, as its keeper reports it.
struct cordon_exit {
	int64_t status, cpu_micros, max_rss_kib;
};

// cordon_spawn starts a job. strings holds the directory, the program's path,
// argc arguments and envc variables, each ended by a NUL. fds holds the three
// standard streams and then the cgroup files to join. Unless latch is -1, the
// program is executed only after a byte has been read from it.
//
// With report at -1, the job is a child of the caller. Otherwise the child is a
// keeper, which writes a cordon_start and later a cordon_exit to report. With
// terminal set, standard input is a terminal and the keeper leads its session,
// since a leader cannot be suspended. It then reports each stop as well.
struct cordon_start cordon_spawn(char *strings, int argc, int envc, const int *fds, int nfds, int latch, int terminal, int report);

// cordon_shield makes signals from other processes harmless. It returns an errno.
int cordon_shield(void);

// cordon_identity_error returns the errno with which taking the caller's ids failed, or 0.
int cordon_identity_error(void);
