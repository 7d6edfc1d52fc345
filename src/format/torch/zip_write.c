/* Writes a zip archive's headers and directory around data that is written separately. */
#include "format/torch/internal.h"
#include "format/torch/zip_records.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    ALIGNMENT = 64,
    EXTRA_PADDING = 0x4246, /* PyTorch's */
    VERSION_PLAIN = 20,
    VERSION_ZIP64 = 45,
    FIRST_DATE = 0x21, /* 1 January 1980, since outputs hold no time stamp */
    MAX_LOCAL_HEADER = 256
};

typedef struct PACKED {
    ExtraField field;
    uint64_t size, stored_size, offset; /* the last only in the directory */
} WideFields;

static size_t wide_length(const ZipEntry *entry, bool central)
{
    if (entry->size < UINT32_MAX && entry->header_offset < UINT32_MAX)
        return 0;
    return sizeof(WideFields) - (central ? 0 : sizeof(uint64_t));
}

uint64_t zip_data_offset(const ZipEntry *entry)
{
    uint64_t offset = entry->header_offset + sizeof(LocalHeader) + strlen(entry->name) +
                      wide_length(entry, false) + sizeof(ExtraField);
    return offset + -offset % ALIGNMENT;
}

uint64_t zip_directory_size(const ZipEntry *entries, size_t count)
{
    uint64_t size = sizeof(End64) + sizeof(Locator) + sizeof(End);
    for (size_t i = 0; i < count; i++)
        size += sizeof(CentralHeader) + strlen(entries[i].name) + wide_length(&entries[i], true);
    return size;
}

static Description describe(const ZipEntry *entry, size_t extra_length)
{
    bool wide = wide_length(entry, true);
    uint32_t size = wide ? UINT32_MAX : (uint32_t)entry->size;
    return (Description){.version = wide ? VERSION_ZIP64 : VERSION_PLAIN,
                         .date = FIRST_DATE,
                         .crc = entry->crc,
                         .stored_size = size,
                         .size = size,
                         .name_length = (uint16_t)strlen(entry->name),
                         .extra_length = (uint16_t)extra_length};
}

static char *put_name(char *out, const ZipEntry *entry, bool central)
{
    size_t length = wide_length(entry, central);
    WideFields wide = {{EXTRA_ZIP64, (uint16_t)(length - sizeof(ExtraField))},
                       entry->size,
                       entry->size,
                       entry->header_offset};
    return mempcpy(mempcpy(out, entry->name, strlen(entry->name)), &wide, length);
}

static bool write_local_header(const Output *output, const ZipEntry *entry, Error *error)
{
    char bytes[MAX_LOCAL_HEADER] = "";
    size_t size = zip_data_offset(entry) - entry->header_offset;
    assert(size <= sizeof bytes); /* the names are our own, and short */
    LocalHeader header = {LOCAL_SIGNATURE, describe(entry, size - sizeof header - strlen(entry->name))};
    char *end = put_name(mempcpy(bytes, &header, sizeof header), entry, false);
    ExtraField padding = {EXTRA_PADDING, (uint16_t)(size - (size_t)(end - bytes) - sizeof padding)};
    memcpy(end, &padding, sizeof padding);
    return output_write(output, entry->header_offset, bytes, size, error);
}

static void put_directory(char *start, uint64_t offset, const ZipEntry *entries, size_t count)
{
    char *out = start;
    for (const ZipEntry *entry = entries; entry < entries + count; entry++) {
        size_t wide = wide_length(entry, true);
        CentralHeader header = {CENTRAL_SIGNATURE, VERSION_ZIP64, describe(entry, wide),
                                .offset = wide ? UINT32_MAX : (uint32_t)entry->header_offset};
        out = put_name(mempcpy(out, &header, sizeof header), entry, true);
    }
    uint64_t size = (uint64_t)(out - start);
    uint16_t few = (uint16_t)MIN(count, UINT16_MAX);
    End64 wide = {END64_SIGNATURE,
                  sizeof wide - offsetof(End64, made_by),
                  VERSION_ZIP64,
                  VERSION_ZIP64,
                  0,
                  0,
                  count,
                  count,
                  size,
                  offset};
    Locator locator = {LOCATOR_SIGNATURE, 0, offset + size, 1};
    End end = {END_SIGNATURE, 0, 0, few, few, (uint32_t)size, (uint32_t)MIN(offset, UINT32_MAX), 0};
    memcpy(mempcpy(mempcpy(out, &wide, sizeof wide), &locator, sizeof locator), &end, sizeof end);
}

bool zip_write_frame(const Output *output, const ZipEntry *entries, size_t count, Error *error)
{
    for (size_t i = 0; i < count; i++)
        if (!write_local_header(output, &entries[i], error))
            return false;
    uint64_t offset = zip_data_offset(&entries[count - 1]) + entries[count - 1].size;
    size_t size = zip_directory_size(entries, count);
    char *directory = malloc(size);
    if (!directory)
        return fail_memory(error);
    put_directory(directory, offset, entries, count);
    bool ok = output_write(output, offset, directory, size, error);
    free(directory);
    return ok;
}
