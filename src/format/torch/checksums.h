/* Checks an archive's storages against their CRC-32s. The sums are taken of what a job reads anyway, so that
 * only what it skipped of a storage is read for the check alone. */
#pragma once

#include "format/tensor_file.h"

typedef struct Checksums Checksums;

/* A storage's CRC-32 is the XOR of this over its chunks, in any order. `after` bytes follow the chunk. */
uint32_t checksum_of_chunk(const void *data, size_t size, uint64_t after);

Checksums *checksums_new(void);
void checksums_add(Checksums *checksums, uint64_t offset, uint64_t size, uint32_t crc);
void checksums_sort(Checksums *checksums); /* after the last is added */
void checksums_free(Checksums *checksums);

/* Tells of bytes that were read from the file, by any thread. */
void checksums_note(Checksums *checksums, uint64_t offset, const void *data, size_t size);

/* Counts no storage as used, until more of it is read. */
void checksums_restart(Checksums *checksums);

/* Finds a tensor in a used storage that fails its checksum, or else gives NULL. */
bool checksums_find_damage(const TensorFile *file, const Tensor **damaged, Error *error);
