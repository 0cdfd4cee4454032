// The parts of pid 1 that Go cannot express: code that runs before the
// runtime has threads, and code that runs between fork and exec.

#include <stddef.h>
#include <stdint.h>

// These match wire.Step.
enum cordon_step {
	CORDON_FORK = 1,
	CORDON_CGROUP,
	CORDON_STREAMS,
	CORDON_CHDIR,
	CORDON_EXEC_SYNC,
	CORDON_EXEC,
};

// The outcome of starting a process: step is 0, or the step that failed with error.
struct cordon_start {
	int32_t pid, step, error;
};

enum cordon_report_kind {
	// The main process was stopped by a signal.
	CORDON_STOPPED = 1,
	// The main process has exited. Only this kind fills in the other fields.
	CORDON_EXITED,
	// Other processes were still alive orphan_grace_nanos later.
	CORDON_ORPHANS,
	// No process is left.
	CORDON_EMPTY,
};

// What a subreaper writes to its report pipe, after one cordon_start.
struct cordon_report {
	int64_t kind, status, cpu_micros, max_rss_kib;
};

struct cordon_options {
	// The program is executed only after a byte has been read from exec_sync.
	int exec_sync;
	// If report is -1, the job's main process is a child of the caller. Otherwise
	// the child is a subreaper, which starts the main process and writes to report.
	int report;
	// terminal says that standard input is a terminal. It needs a subreaper to lead
	// the session, since the terminal's SIGTSTP does not stop a session leader.
	int terminal;
	int64_t orphan_grace_nanos;
};

// cordon_spawn starts a job. strings holds the directory, the program's path,
// argc arguments and envc variables, each ended by a NUL. fds holds the three
// standard streams and then the cgroup files to join.
struct cordon_start cordon_spawn(char *strings, int argc, int envc, const int *fds, int nfds,
				 struct cordon_options options);

// cordon_ignore_signals makes signals from other processes harmless. It returns an errno, or 0.
int cordon_ignore_signals(void);

// cordon_identity_error returns the errno with which taking the caller's ids failed, or 0.
int cordon_identity_error(void);
