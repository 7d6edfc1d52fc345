/* TEMPORARY: every use is to be removed, and then this file. */
#pragma once

enum { FAMILY_SD1, FAMILY_SD2, FAMILY_SDXL, FAMILY_SD3, FAMILY_FLUX, FAMILY_COUNT };

#define FITS_SD1 FAMILY_BIT(FAMILY_SD1)
#define FITS_SD2 FAMILY_BIT(FAMILY_SD2)
#define FITS_SDXL FAMILY_BIT(FAMILY_SDXL)
#define FITS_SD3 FAMILY_BIT(FAMILY_SD3)
#define FITS_FLUX FAMILY_BIT(FAMILY_FLUX)
#define FITS_UNET (FITS_SD1 | FITS_SD2 | FITS_SDXL)
#define FITS_ANY (FITS_UNET | FITS_SD3 | FITS_FLUX)

static inline void family_vote(size_t *votes, FamilySet fits)
{
    for (; fits; fits &= fits - 1)
        votes[__builtin_ctzll(fits)]++;
}
