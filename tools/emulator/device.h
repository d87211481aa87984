/* What NVRTC gives a kernel without a header, for the host's compiler. Threads run one after another. */
#include <stdint.h>

#define __global__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define memcpy __builtin_memcpy
#define signbit __builtin_signbit

#define ONE(name) extern "C" double name(double); extern "C" float name##f(float);
#define TWO(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
ONE(fabs) ONE(sqrt) ONE(floor) ONE(ceil) ONE(trunc) ONE(rint) TWO(copysign) TWO(fmod)
extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

template <class T> static T atomicAdd(T *place, T x)
{
    const T old = *place;
    *place += x;
    return old;
}

template <class T> static T atomicCAS(T *place, T expected, T x)
{
    const T old = *place;
    if (old == expected) *place = x;
    return old;
}

template <class T> static T atomicMin(T *place, T x)
{
    const T old = *place;
    if (x < old) *place = x;
    return old;
}

extern "C" void become_thread(unsigned thread, unsigned threads, unsigned block, unsigned blocks)
{
    threadIdx.x = thread, blockDim.x = threads, blockIdx.x = block, gridDim.x = blocks;
}
