#include "compute/fft.h"

#include "base/library.h"
#include "compute/crossover.h"

#include <complex.h>
#include <pthread.h>

#define FFTW_LIBRARY "libfftw3f.so.3"

enum {
    FFTW_ESTIMATE = 1 << 6 /* plans without trial runs, and so the same way each time */
};

/* A library is loaded once for the process, and its planner serves one thread at a time. */
static struct {
    bool loaded;
    void *(*plan_forward)(int count, float *in, float *out, unsigned flags);
    void *(*plan_backward)(int count, float *in, float *out, unsigned flags);
    void (*forward)(void *plan, float *in, float *out);
    void (*backward)(void *plan, float *in, float *out);
    void (*destroy)(void *plan);
} fftw;
static pthread_mutex_t planner = PTHREAD_MUTEX_INITIALIZER;

static bool load_fftw(void)
{
    void *library = library_open(FFTW_LIBRARY);
    return library && library_find(library, "fftwf_plan_dft_r2c_1d", &fftw.plan_forward) &&
           library_find(library, "fftwf_plan_dft_c2r_1d", &fftw.plan_backward) &&
           library_find(library, "fftwf_execute_dft_r2c", &fftw.forward) &&
           library_find(library, "fftwf_execute_dft_c2r", &fftw.backward) &&
           library_find(library, "fftwf_destroy_plan", &fftw.destroy);
}

void fft_close(Fft *fft)
{
    if (!fft->forward && !fft->backward)
        return;
    pthread_mutex_lock(&planner);
    fftw.destroy(fft->forward);
    fftw.destroy(fft->backward);
    pthread_mutex_unlock(&planner);
    *fft = (Fft){0};
}

/* As measured. */
size_t fft_bytes(size_t count)
{
    return 6 * count + 40 * largest_prime_factor(count);
}

static bool make_plans(Fft *fft, const Filter *step, Error *error)
{
    fft_close(fft);
    if (!library_can_have(2 * fft_bytes(step->count))) /* with a margin, since FFTW would abort */
        return fail_memory(error);
    pthread_mutex_lock(&planner);
    bool loaded = fftw.loaded || (fftw.loaded = load_fftw());
    if (loaded) {
        fft->forward = fftw.plan_forward((int)step->count, step->signal, step->signal, FFTW_ESTIMATE);
        fft->backward = fftw.plan_backward((int)step->count, step->signal, step->signal, FFTW_ESTIMATE);
    }
    pthread_mutex_unlock(&planner);
    if (!loaded)
        return fail(error, "FFTW is not installed; on Debian and Ubuntu it is the package libfftw3-single3");
    fft->count = fft->forward && fft->backward ? step->count : 0;
    return fft->count || fail(error, "FFTW cannot transform %zu values", step->count);
}

static ALWAYS_INLINE float complex times(float complex a, float complex b)
{
    return __builtin_complex(crealf(a) * crealf(b) - cimagf(a) * cimagf(b),
                             crealf(a) * cimagf(b) + cimagf(a) * crealf(b));
}

/* Stockham's form of the transform: halving while the length is even, and what is left by the definition.
 * Returns whichever of the two arrays ends up with the result. */
static float complex *transform_short(float complex *from, float complex *to, size_t count,
                                      const float complex *roots)
{
    size_t length = count, stride = 1;
    for (; length % 2 == 0; length /= 2, stride *= 2) {
        for (size_t start = 0; start < count / 2; start += stride) {
            for (size_t i = start; i < start + stride; i++) {
                to[start + i] = from[i] + from[i + count / 2];
                to[start + i + stride] = times(from[i] - from[i + count / 2], roots[start]);
            }
        }
        float complex *filled = to;
        to = from;
        from = filled;
    }
    for (size_t i = 0; length > 1 && i < count; i++) {
        double complex sum = 0;
        for (size_t k = 0; k < length; k++)
            sum += times(from[k * stride + i % stride], roots[i / stride * k % length * stride]);
        to[i] = (float complex)sum;
    }
    return length > 1 ? to : from;
}

/* The way back is the same transform, of the conjugate. */
static void filter_short(const Filter *step)
{
    float complex roots[FFT_SHORT], arrays[2][FFT_SHORT];
    size_t count = step->count;
    roots[0] = 1;
    double complex root = 1, turn = cexp(-2 * M_PI * I / (double)count);
    for (size_t i = 0; i < count; i++, root *= turn) {
        roots[i] = (float complex)root;
        arrays[0][i] = step->signal[i];
    }
    const float complex *result = transform_short(arrays[0], arrays[1], count, roots);
    for (size_t i = 0; i < count; i++)
        arrays[0][i] = conjf(result[i]) * (float)(filter_share(step, MIN(i, count - i)) / (double)count);
    result = transform_short(arrays[0], arrays[1], count, roots);
    for (size_t i = 0; i < count; i++)
        step->signal[i] = crealf(result[i]);
}

bool fft_filter(Fft *fft, const Filter *step, Error *error)
{
    if (step->count <= FFT_SHORT) {
        filter_short(step);
        return true;
    }
    if (fft->count != step->count && !make_plans(fft, step, error))
        return false;
    fftw.forward(fft->forward, step->signal, step->signal);
    for (size_t bin = 0; bin < filter_bins(step); bin++)
        filter_bin(step, bin);
    fftw.backward(fft->backward, step->signal, step->signal);
    return true;
}
