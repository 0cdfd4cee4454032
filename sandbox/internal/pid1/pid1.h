// The parts of pid 1 that Go cannot express: code that runs before the
// runtime has threads, and code that runs between fork and exec. The path of an
// ordinary job is here too, because each return to Go wakes several of its threads.

#include <stddef.h>
#include <stdint.h>
#include <sys/resource.h>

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

// This matches wire.MaxFDs.
#define CORDON_MAX_FDS 8

// A job's main process, from its creation to its execve.
struct cordon_main {
	// The process reads its program and its streams from exec_sync.
	int exec_sync;
	// terminal is the job's controlling terminal, or -1. It needs a subreaper to lead
	// the session, since the terminal's SIGTSTP does not stop a session leader.
	int terminal;
	// The cgroup files to join.
	int cgroups[CORDON_MAX_FDS], cgroup_count;

	// The process sets the rest, in the memory that it shares with its parent.
	// step is 0 only from just before execve, so it is not 0 for a process that was killed earlier.
	volatile int step, error;
	// mapping holds a large program. The parent unmaps it.
	void *volatile mapping;
	volatile size_t mapping_size;
};

// cordon_become_main turns a new child, which shares its parent's memory, into the
// main process. It does not return. All signals must be blocked.
__attribute__((noreturn)) void cordon_become_main(struct cordon_main *process);

// cordon_spawn_subreaper starts a subreaper, which starts the main process and writes to report.
struct cordon_start cordon_spawn_subreaper(struct cordon_main process, int report, int64_t orphan_grace_nanos);

// cordon_cpu_micros returns user and system time together.
int64_t cordon_cpu_micros(const struct rusage *usage);

// cordon_watch_filesystems names the filesystems that cordon_note_room and cordon_has_filled look at.
void cordon_watch_filesystems(char **paths, int count);
// cordon_note_room forgets that a filesystem was full, if it has room again.
void cordon_note_room(void);
// cordon_has_filled returns whether a filesystem is full that was not known to be.
int cordon_has_filled(void);

// The rest of the jobs, which have no subreaper, are in children.c.

// cordon_serve_forks starts a thread that serves a wire.ForkSocket, and closes it at its end.
// The jobs inherit the calling thread's Landlock domain and filter. It returns an errno, or 0.
int cordon_serve_forks(int socket, int for_helpers);
// cordon_reap collects every child of pid 1: main processes, subreapers and orphans.
__attribute__((noreturn)) void cordon_reap(void);
// cordon_note_fork tells cordon_reap that pid 1 has a new child.
void cordon_note_fork(void);
// cordon_signal_job signals the process group of a job's main process, if that is running.
void cordon_signal_job(uint64_t job, int sig);
// cordon_count_jobs returns how many main processes are running.
int cordon_count_jobs(void);
// cordon_note_dropped adds to what a job's exit reports, and returns whether pid is a main process. 0 means all jobs.
int cordon_note_dropped(int pid, uint32_t what);
// cordon_is_own returns whether pid is a thread of a helper, or a process that is still waiting for its program.
int cordon_is_own(int pid);

// cordon_ignore_signals makes signals from other processes harmless. It returns an errno, or 0.
int cordon_ignore_signals(void);

// cordon_identity_error returns the errno with which taking the caller's ids failed, or 0.
int cordon_identity_error(void);
