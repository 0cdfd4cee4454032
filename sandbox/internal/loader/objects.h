#define CORDON_MAX_LIBRARIES 256

// A cordon_objects holds the paths from which this process was loaded. loader stays NULL in a static program.
struct cordon_objects {
	const char *loader, *libraries[CORDON_MAX_LIBRARIES];
	int count, seen;
};

// cordon_list_objects fills in a zeroed struct. It returns 1 if there are too many libraries, and otherwise 0.
int cordon_list_objects(struct cordon_objects *found);

int cordon_is_glibc(void);
