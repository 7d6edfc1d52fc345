/* The hidden name of an unfinished output, where the file system has no unnamed files: NFS, most FUSE, and
 * overlays before Linux 6.10. A killed job leaves such a file behind, so a later one clears it away. */
#pragma once

#include <stdbool.h>

typedef struct {
    char text[48]; /* empty while there is none */
} PartName;

bool part_invent_name(PartName *name);

/* Returns a descriptor, which marks the file as in use for as long as it is open, or -1 and errno. */
int part_create(int folder_fd, PartName *name);

void part_remove_abandoned(const char *folder);
