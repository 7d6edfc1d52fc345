/* As much of zip as PyTorch uses. Libraries hide where an entry's bytes lie, and write entries one after
 * another, whereas tensors are read and written in place, by several threads. */
#pragma once

#include "format/output.h"
#include "format/tensor_file.h"

#define ZIP_MAGIC "PK\x03\x04"

typedef struct ZipEntry {
    const char *name;
    uint64_t header_offset, stored_size, size;
    uint32_t crc;
    bool packed; /* compressed or encrypted */
} ZipEntry;

typedef struct {
    const TensorFile *file;
    ZipEntry *entries; /* sorted by name */
    size_t count;
    uint64_t directory_offset;
} Zip;

/* Messages do not name the file. */
bool zip_open(Zip *zip, const TensorFile *file, Arena *arena, Error *error);
const ZipEntry *zip_find(const Zip *zip, const char *name);
bool zip_locate(const Zip *zip, const ZipEntry *entry, uint64_t *offset, Error *error);

/* An entry of at most `limit` bytes, inflated and checked, followed by a NUL. */
const char *zip_read(const Zip *zip, const ZipEntry *entry, size_t limit, Arena *arena, Error *error);

/* Where the data starts of an entry that is to be written. It is aligned, so that it can be mapped. */
uint64_t zip_data_offset(const ZipEntry *entry);
uint64_t zip_directory_size(const ZipEntry *entries, size_t count);

/* Writes all but the entries' data, the last of which the directory follows. */
bool zip_write_frame(const Output *output, const ZipEntry *entries, size_t count, Error *error);

/* An entry's checksum is the XOR of this over its pieces, in any order. `after` bytes follow the piece. */
uint32_t zip_checksum_piece(const void *data, size_t size, uint64_t after);
