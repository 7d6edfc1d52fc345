/* Model families, told from tensor names. */
#pragma once

#include "format/tensor.h"

/* Where names fit several, the first is reported. */
typedef enum {
    FAMILY_SD1,
    FAMILY_SD2,
    FAMILY_SDXL,
    FAMILY_SD3,
    FAMILY_FLUX,
    FAMILY_UNKNOWN,
    FAMILY_COUNT,
} Family;

typedef unsigned FamilySet;
#define FAMILY_BIT(family) (1U << (family))

/* The families that most of the names fit. Never empty. */
FamilySet family_detect(const Tensor *tensors, size_t count);
Family family_first(FamilySet families);

const char *family_id(Family family);    /* "sdxl", for JSON and options */
const char *family_label(Family family); /* "SDXL", for people */
const char *family_vae_prefix(Family family);

/* Whether a name without "model.diffusion_model." belongs to the denoiser of one of these families. */
bool family_has_denoiser_name(FamilySet families, const char *name);
