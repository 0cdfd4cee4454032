// Which of the sandbox's size-limited filesystems are full, for wire.Event.Filled.
// A child calls this before its execve, so it takes no lock.

#include <stdatomic.h>
#include <sys/vfs.h>

#include "pid1.h"

static char **watched;
static int watched_count;
// known_full has a bit for each filesystem that has already been reported as full.
static atomic_uint known_full;

void cordon_watch_filesystems(char **paths, int count)
{
	watched = paths;
	watched_count = count;
}

// full_filesystems returns a bit for each filesystem that has no free block or inode.
// A failure of statfs costs only the hint that explains a job's ENOSPC.
static unsigned full_filesystems(void)
{
	unsigned bits = 0;
	for (int i = 0; i < watched_count; i++) {
		struct statfs stat;
		if (statfs(watched[i], &stat) == 0 && (stat.f_bavail == 0 || stat.f_ffree == 0))
			bits |= 1U << i;
	}
	return bits;
}

void cordon_note_room(void)
{
	if (known_full != 0)
		known_full &= full_filesystems();
}

int cordon_has_filled(void)
{
	unsigned full = full_filesystems();
	return (full & ~atomic_exchange(&known_full, full)) != 0;
}
