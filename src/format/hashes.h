/* The SHA-256 hashes by which web UIs, trainers and model sites know a file. */
#pragma once

#include "base/sha256.h"
#include "format/tensor_file.h"

#define DATA_HASH_KEY "sshs_model_hash"
#define LEGACY_HASH_KEY "sshs_legacy_hash"
#define MODELSPEC_HASH_KEY "modelspec.hash_sha256"

enum {
    AUTO_V1_DIGITS = 8, /* the legacy hash's too */
    AUTO_V2_DIGITS = 10,
    AUTO_V3_DIGITS = 12
};

typedef struct {
    char text[65];
} Hash;

/* Hashes a file from some offset on, as far as it is told to. A zeroed Hasher is closed. */
typedef struct {
    int fd;
    const char *path;
    uint64_t position;
    SHA256_CTX context;
    char *buffer;
} Hasher;

void hasher_open(Hasher *hasher, int fd, const char *path, uint64_t from);
bool hasher_advance(Hasher *hasher, uint64_t to, Error *error);
void hasher_finish(Hasher *hasher, Hash *hash);
void hasher_close(Hasher *hasher);

/* kohya's: AutoV1 of the file that the reference writer would make of these tensors and the ss_ metadata. */
bool hash_legacy(int fd, const char *path, const Tensor *tensors, size_t count, const cJSON *metadata,
                 Hash *hash, Error *error);

typedef struct {
    Hash sample; /* AutoV1 */
    Hash whole;  /* AutoV2 is its start */
    Hash data;   /* AutoV3 is its start */
    Hash legacy;
    const char *stale[4]; /* the metadata keys that hold another hash than the file has; ends with NULL */
} FileHashes;

bool hash_file(const TensorFile *file, FileHashes *hashes, Error *error);
