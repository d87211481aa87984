
#define WORD(type, k) ((type *)all.w[k])
#define REAL(k) ab_get<double>(0, all.w[k])

/* Adds up one number from each thread. All threads of the block must get here. */
static void ab_sum(double *total, double x)
{
#ifdef __CUDA_ARCH__
    __shared__ double warps[4];
    for (int distance = 16; distance > 0; distance /= 2) x += __shfl_down_sync(0xffffffffu, x, distance);
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = x;
    __syncthreads();
    if (threadIdx.x != 0) return;
    x = warps[0] + warps[1] + warps[2] + warps[3];
#endif
    atomicAdd(total, x);
}

/* The values, their number, and a count that ends above zero if one is not finite. */
AB_KERNEL(find_non_finite, 3)
{
    AB_EACH(k, all.w[1]) {
        const double x = WORD(const double, 0)[k];
        if (x - x != 0) *WORD(double, 2) = 1;
    }
}

/* Adds a matrix's gradient and diagonal blocks: the heads of its rows and their number, its values,
   the gradient, the diagonal, and the blocks with the length of their lines. */
AB_KERNEL(collect, 7)
{
    AB_EACH(k, all.w[1]) {
        const uint32_t *const head = WORD(const uint32_t, 0) + 3 * k;
        const uint64_t start = head[0], size = head[1];
        const double *const own = WORD(const double, 2) + head[2];
        for (uint64_t i = 0; i < size; i++) {
            WORD(double, 3)[start + i] += own[i];
            WORD(double, 4)[start + i] += own[size + i * size + i];
            for (uint64_t j = 0; j < size; j++) WORD(double, 5)[(start + i) * all.w[6] + j] += own[size + i * size + j];
        }
    }
}

/* Lays the values out for products: where each run of three is, its stride and length, their number,
   the values, and the result. A slice has each run's first entries side by side, and so on. */
AB_KERNEL(arrange, 5)
{
    AB_EACH(k, all.w[2]) {
        const uint32_t shape = WORD(const unsigned char, 1)[k];
        const double *const run = WORD(const double, 3) + WORD(const uint32_t, 0)[k];
        for (uint32_t j = 0; j < 3; j++) WORD(double, 4)[k / 32 * 96 + 32 * j + k % 32] = j < shape % 4 ? run[j * (shape / 4)] : 0;
    }
}

/* The preconditioner, by the rules of the CPU's: where blocks start and their number, the blocks and
   the length of their lines, which unknowns are free, and the result. */
AB_KERNEL(invert, 6)
{
    AB_EACH(block, all.w[1]) {
        const uint64_t start = WORD(const uint32_t, 0)[block], line = all.w[3];
        const int n = (int)(WORD(const uint32_t, 0)[block + 1] - start);
        const double *const given = WORD(const double, 2) + start * line;
        double *const a = WORD(double, 5) + start * line, diagonal[12];
        bool is_definite = true;
        for (int k = 0; k < n; k++) diagonal[k] = WORD(const bool, 4)[start + k] ? fabs(given[k * line + k]) : 0;
        for (int i = 0; i < n; i++)
            for (int j = 0; j < n; j++) a[i * line + j] = diagonal[i] > 0 && diagonal[j] > 0 ? given[i * line + j] : 0;
        for (int k = 0; k < n && is_definite; k++) {
            if (diagonal[k] == 0) continue;
            const double reciprocal = 1 / a[k * line + k];
            is_definite = a[k * line + k] > 1e-12 * diagonal[k];
            a[k * line + k] = 1;
            for (int j = 0; j < n; j++) a[k * line + j] *= reciprocal;
            for (int i = 0; i < n; i++) {
                if (i == k) continue;
                const double factor = a[i * line + k];
                a[i * line + k] = 0;
                for (int j = 0; j < n; j++) a[i * line + j] -= factor * a[k * line + j];
            }
        }
        for (int i = 0; i < n && !is_definite; i++)
            for (int j = 0; j < n; j++) a[i * line + j] = i == j && diagonal[i] > 0 ? 1 / diagonal[i] : 0;
    }
}

/* Each iteration has three sums: p.q of the step that led to it, r.r and r.z. The first word of these
   kernels points to the current ones, and the second is the goal for r.r. An iteration that is not made
   leaves its sums zero, which stops all later ones without the host. */
#define IS_OVER !(WORD(const double, 0)[1] > REAL(1))

/* Then the number of unknowns, z, p and q. */
AB_KERNEL(turn, 6)
{
    if (IS_OVER) return;
    const double *const sums = WORD(const double, 0), kept = sums[-1] > 0 ? sums[2] / sums[-1] : 0;
    AB_EACH(k, all.w[2]) {
        WORD(double, 4)[k] = WORD(const double, 3)[k] + kept * WORD(double, 4)[k];
        WORD(double, 5)[k] = 0;
    }
}

/* Then the rows and their number, where slices start, the columns, the values, which unknowns are
   free, p and q. A long row comes in several parts, and so does a row of several matrices. */
AB_KERNEL(multiply, 10)
{
    if (IS_OVER) return;
    const double *const __restrict__ values = WORD(const double, 6), *const __restrict__ p = WORD(const double, 8);
    double along = 0;
    AB_EACH(k, all.w[3]) {
        const uint32_t row = WORD(const uint32_t, 2)[k], *const slice = WORD(const uint32_t, 4) + k / 32;
        double sum = 0;
        for (uint64_t step = slice[0]; step < slice[1]; step++) {
            const double *const x = p + WORD(const uint32_t, 5)[32 * step + k % 32], *const a = values + 96 * step + k % 32;
            sum = fma(a[64], x[2], fma(a[32], x[1], fma(a[0], x[0], sum)));
        }
        if (!WORD(const bool, 7)[row]) continue;
        atomicAdd(WORD(double, 9) + row, sum);
        along += p[row] * sum;
    }
    ab_sum(WORD(double, 0) + 3, along);
}

/* Then where blocks start and their number, the inverses and the length of their lines, p, q, x, r, z,
   and for a start the right-hand side. A start sets r to that less q. */
AB_KERNEL(advance, 12)
{
    double *const sums = WORD(double, 0), *const r = WORD(double, 9), square = 0, along = 0;
    const double *const rhs = WORD(const double, 11), *const q = WORD(const double, 7), length = sums[2] / sums[3];
    if (!rhs && (IS_OVER || !(sums[3] > 0 && length - length == 0))) return;
    AB_EACH(block, all.w[3]) {
        const uint64_t start = WORD(const uint32_t, 2)[block], end = WORD(const uint32_t, 2)[block + 1];
        for (uint64_t i = start; i < end; i++) {
            if (!rhs) WORD(double, 8)[i] += length * WORD(const double, 6)[i];
            r[i] = rhs ? rhs[i] - q[i] : r[i] - length * q[i];
        }
        for (uint64_t i = start; i < end; i++) {
            double z = 0;
            for (uint64_t j = start; j < end; j++) z += WORD(const double, 4)[i * all.w[5] + j - start] * r[j];
            WORD(double, 10)[i] = z;
            square += r[i] * r[i];
            along += r[i] * z;
        }
    }
    ab_sum(sums + 4, square);
    ab_sum(sums + 5, along);
}

/* Rounds a residual into a cycle's first vector: the number of unknowns, their places there, r, and
   that vector. */
AB_KERNEL(enter_cycle, 4)
{
    AB_EACH(k, all.w[0]) {
        const uint32_t place = WORD(const uint32_t, 1)[k];
        if (place != 0xffffffffu) WORD(float, 3)[place] = (float)WORD(const double, 2)[k];
    }
}

/* Sets a vector to a M x + b u + c v, where a missing u or v is zero. The words are its length; the
   padded height, the width and the padded width of a block; where M's rows start, its columns and its
   values; a, x, b, u, c and v; and the result. */
AB_KERNEL(combine, 14)
{
    const uint64_t height = all.w[1], width = all.w[2];
    AB_EACH(k, all.w[0]) {
        const uint64_t *const ends = WORD(const uint64_t, 4) + k / height;
        float sum = 0;
        for (uint64_t block = ends[0]; block < ends[1]; block++) {
            const float *const a = WORD(const float, 6) + block * width * height + k % height;
            const float *const x = WORD(const float, 8) + WORD(const uint32_t, 5)[block] * all.w[3];
            for (uint64_t j = 0; j < width; j++) sum += a[j * height] * x[j];
        }
        sum *= (float)REAL(7);
        if (all.w[10]) sum += (float)REAL(9) * WORD(const float, 10)[k];
        if (all.w[12]) sum += (float)REAL(11) * WORD(const float, 12)[k];
        WORD(float, 13)[k] = sum;
    }
}

/* The words of enter_cycle, and then the factor of the correction, z, and the sum that takes r.z. */
AB_KERNEL(leave_cycle, 7)
{
    double along = 0;
    AB_EACH(k, all.w[0]) {
        const uint32_t place = WORD(const uint32_t, 1)[k];
        const double z = place == 0xffffffffu ? 0 : REAL(4) * WORD(const float, 3)[place];
        WORD(double, 5)[k] = z;
        along += WORD(const double, 2)[k] * z;
    }
    ab_sum(WORD(double, 6), along);
}
