
/* `arbelos_ir::elementary::long_reduce`, to the bit. */
static __attribute__((noinline)) double ab_long_reduce(double x, double part)
{
    typedef unsigned __int128 wide;
    static const uint64_t two_over_pi[] = TWO_OVER_PI;
    const double half_pi[] = HALF_PI;
    if (fabs(x) <= half_pi[0] / 2) return part == 1 ? x : 0;
    if (!(fabs(x) < INFINITY)) return NAN;
    const uint64_t bits = ab_word(fabs(x)), first = (bits >> 52) + 62 - 1075;
    const wide significand = (bits & ((1ull << 52) - 1)) | 1ull << 52;
    wide terms[3];
    for (int k = 0; k < 3; k++) {
        const uint64_t *const words = two_over_pi + first / 64 + k;
        terms[k] = significand * ((((wide)words[0] << 64 | words[1]) << first % 64) >> 64);
    }
    const wide forward = (terms[0] << 64) + terms[1] + (terms[2] >> 64), turns = x < 0 ? 0 - forward : forward;
    if (part == 0) return (double)(uint64_t)((turns + ((wide)1 << 125)) >> 126);
    const __int128 fraction = (__int128)(turns << 2);
    const double rounded = (double)fraction;
    const double high = rounded * 0x1p-128, low = (double)(fraction - (__int128)rounded) * 0x1p-128;
    const double product = high * half_pi[0];
    const double error = fma(high, half_pi[0], -product) + (high * half_pi[1] + low * half_pi[0]);
    return part == 1 ? product + error : (product - (product + error)) + error;
}
