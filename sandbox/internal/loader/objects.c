#define _GNU_SOURCE
#include <link.h>
#include <string.h>
#include <sys/auxv.h>

#include "objects.h"

static int add_object(struct dl_phdr_info *info, size_t size, void *argument)
{
	(void)size;
	struct cordon_objects *found = argument;
	// The program itself comes first, and the vDSO has a name that is no path.
	if (found->seen++ == 0 || strchr(info->dlpi_name, '/') == NULL)
		return 0;
	if (info->dlpi_addr == getauxval(AT_BASE)) {
		found->loader = info->dlpi_name;
		return 0;
	}
	if (found->count == CORDON_MAX_LIBRARIES)
		return 1;
	found->libraries[found->count++] = info->dlpi_name;
	return 0;
}

int cordon_list_objects(struct cordon_objects *found)
{
	return dl_iterate_phdr(add_object, found);
}

int cordon_is_glibc(void)
{
#ifdef __GLIBC__
	return 1;
#else
	return 0;
#endif
}
