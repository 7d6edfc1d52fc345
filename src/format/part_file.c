#include "format/part_file.h"

#include "base/random.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#define PREFIX ".sdbench-"
#define SUFFIX ".part"

enum {
    DAY = 24 * 60 * 60
};

static PartName this_machines_prefix(void)
{
    struct utsname machine = {0};
    uname(&machine);
    PartName prefix;
    snprintf(prefix.text, sizeof prefix.text, PREFIX "%08" PRIx32 "-",
             (uint32_t)random_key(0, machine.nodename));
    return prefix;
}

bool part_invent_name(PartName *name)
{
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, 0) != sizeof bits)
        return false;
    *name = this_machines_prefix();
    append(name->text, sizeof name->text, "%016" PRIx64 SUFFIX, bits);
    return true;
}

int part_create(int folder_fd, PartName *name)
{
    int fd = part_invent_name(name)
                 ? openat(folder_fd, name->text, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666)
                 : -1;
    if (fd >= 0)
        flock(fd, LOCK_EX); /* where it fails, so does the test below, and the file stays */
    return fd;
}

/* A lock may not reach other machines that share the folder, so their files are left for a day. So is an
 * empty one, which may be about to be locked. */
static bool is_abandoned(int fd, const char *name)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    bool ours = starts_with(name, this_machines_prefix().text) && status.st_size > 0;
    return (ours || status.st_mtime < time(NULL) - DAY) && flock(fd, LOCK_SH | LOCK_NB) == 0;
}

void part_remove_abandoned(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (fnmatch(PREFIX "????????[-0-9a-f]*" SUFFIX, entry->d_name, 0) != 0)
            continue;
        int fd = openat(dirfd(listing), entry->d_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (fd < 0)
            continue;
        bool abandoned = is_abandoned(fd, entry->d_name);
        close(fd); /* first, or NFS would only rename it */
        if (abandoned)
            unlinkat(dirfd(listing), entry->d_name, 0);
    }
    closedir(listing);
}
