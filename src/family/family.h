/* Model families, told from tensor names. */
#pragma once

#include "tensor/tensor.h"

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

enum {
    FITS_SD1 = FAMILY_BIT(FAMILY_SD1),
    FITS_SD2 = FAMILY_BIT(FAMILY_SD2),
    FITS_SDXL = FAMILY_BIT(FAMILY_SDXL),
    FITS_SD3 = FAMILY_BIT(FAMILY_SD3),
    FITS_FLUX = FAMILY_BIT(FAMILY_FLUX),
    FITS_UNKNOWN = FAMILY_BIT(FAMILY_UNKNOWN),
    FITS_UNET = FITS_SD1 | FITS_SD2 | FITS_SDXL,
    FITS_ANY = FITS_UNKNOWN - 1,
};

/* What is known of a family apart from its tensors' names and its blocks. */
typedef struct {
    const char *id, *label;
    const char *vae_prefix;
    FamilySet latents;          /* the families whose VAEs can stand in for its own */
    unsigned latent_channels;   /* 0 if they vary */
    const char *declared_as[4]; /* how trainers' names for it start; ends with NULL */
    const char *kohya_version;  /* ss_base_model_version; NULL if there is none */
    const char *kohya_module;   /* ss_network_module */
} FamilyTraits;

extern const FamilyTraits family_traits[FAMILY_COUNT];

/* Voting lets missing and stray names pass. */
void family_vote(size_t votes[FAMILY_COUNT], FamilySet fits);
FamilySet family_most_voted(const size_t votes[FAMILY_COUNT], FamilySet among);

/* The families that most of the names fit. Never empty. */
FamilySet family_detect(const Tensor *tensors, size_t count);
Family family_first(FamilySet families);

const char *family_id(Family family);    /* "sdxl", for JSON and options */
const char *family_label(Family family); /* "SDXL", for people */

/* Whether a name without "model.diffusion_model." belongs to the denoiser of one of these families. */
bool family_has_denoiser_name(FamilySet families, const char *name);
