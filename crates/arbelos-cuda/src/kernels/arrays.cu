
/* Stores the low bytes of a word. */
static void ab_store(uint64_t array, uint64_t k, uint64_t size, uint64_t bits)
{
    if (size == 8) ((uint64_t *)array)[k] = bits;
    else if (size == 4) ((uint32_t *)array)[k] = (uint32_t)bits;
    else if (size == 2) ((unsigned short *)array)[k] = (unsigned short)bits;
    else ((unsigned char *)array)[k] = (unsigned char)bits;
}

/* The array, its length, the size of an element, and the scalar. */
AB_KERNEL(fill, 5)
{
    const uint64_t bits = ab_get<uint64_t>(all.w[3], all.w[4]);
    AB_EACH(k, all.w[1]) ab_store(all.w[0], k, all.w[2], bits);
}

/* The result, its length and its elements' size; the source, its elements' size and whether they have
   a sign; and the number of axes, with a table of each one's length and stride, the last axis first. */
AB_KERNEL(convert, 8)
{
    const int64_t *const axes = (const int64_t *)all.w[7];
    const uint64_t from = all.w[3], size = all.w[4], sign = all.w[5] << (8 * size - 1);
    AB_EACH(k, all.w[1]) {
        int64_t at = 0, rest = (int64_t)k;
        for (uint64_t axis = 0; axis < all.w[6]; axis++) {
            at += rest % axes[2 * axis] * axes[2 * axis + 1];
            rest /= axes[2 * axis];
        }
        const uint64_t bits = size == 8 ? ((const uint64_t *)from)[at]
            : size == 4 ? ((const uint32_t *)from)[at]
            : size == 2 ? ((const unsigned short *)from)[at]
            : ((const unsigned char *)from)[at];
        ab_store(all.w[0], k, all.w[2], (bits ^ sign) - sign);
    }
}

/* The sums and their number, and the terms and theirs. */
AB_KERNEL(add_up, 4)
{
    AB_EACH(k, all.w[1]) {
        double sum = 0;
        for (uint64_t at = k; at < all.w[3]; at += all.w[1]) sum += ((const double *)all.w[2])[at];
        ((double *)all.w[0])[k] = sum;
    }
}
