/* Getting and setting variables, and their partial derivatives. Part of Arbelos, under
   MIT OR Apache-2.0. */

/* Checks that these variables have the type and the roles, and `size` elements in all. */
static fmi3Status check_references(const Instance *m, const fmi3ValueReference references[],
                                   size_t count, Type type, Role first, Role last, size_t size)
{
    size_t total = 0;
    for (size_t k = 0; k < count; k++) {
        if (references[k] >= COUNT(VARIABLES))
            return report(m, fmi3Error, "no variable has the value reference %lu",
                          (unsigned long)references[k]);
        const Variable *v = &VARIABLES[references[k]];
        if (v->type != type) return report(m, fmi3Error, "%s has another type", v->name);
        if (v->role < first || v->role > last)
            return report(m, fmi3Error, "%s cannot be used in this way", v->name);
        total += v->size;
    }
    if (total == size) return fmi3OK;
    return report(m, fmi3Error, "the variables have %lu elements, not %lu", (unsigned long)total,
                  (unsigned long)size);
}

/* Whether a result of a sampled model still has its value from the last sample that was taken. One
   that needs the inputs of a sample that is due must wait for them. */
static bool is_held(const State *s, const Variable *v)
{
    const bool waits = v->feeds_through && s->samples_taken > 0 && !s->has_new_inputs;
    return PERIOD > 0 && (!s->is_due || waits);
}

/* Finds where a variable's present value is, and computes it if need be. */
static fmi3Status locate(Instance *m, const Variable *v, const Values **found)
{
    State *s = &m->state;
    *found = v->role >= RATE && is_held(s, v) ? &s->held : &s->values;
    if (v->role < RATE || *found == &s->held) return fmi3OK;
    TRY(compute(m, (Job)(v->role - RATE), fmi3Error));
    return check(m, v, *found, fmi3Error);
}

static fmi3Status check_setting(const Instance *m, const fmi3ValueReference references[],
                                size_t count, Type type, size_t size)
{
    const State *s = &m->state;
    /* Once a sample is taken, the next state no longer follows from this one. */
    const Role first = PERIOD > 0 && !s->is_due ? INPUT : STATE;
    return check_references(m, references, count, type, first, PARAMETER, size);
}

#define ACCESSORS(Name, array, Stored)                                                             \
    fmi3Status fmi3Get##Name(fmi3Instance instance, const fmi3ValueReference references[],         \
                             size_t count, fmi3##Name values[], size_t size)                       \
    {                                                                                              \
        ENTER(fmi3Get##Name, ANY_MODE);                                                            \
        TRY(check_references(m, references, count, Type_##Name, TIME, INDICATOR, size));           \
        for (size_t k = 0; k < count; k++) {                                                       \
            const Variable *v = &VARIABLES[references[k]];                                         \
            const Values *found;                                                                   \
            TRY(locate(m, v, &found));                                                             \
            for (size_t i = 0; i < v->size; i++)                                                   \
                *values++ = v->role == TIME ? (fmi3##Name)m->state.time                            \
                                            : (fmi3##Name)found->array[v->offset + i];             \
        }                                                                                          \
        return fmi3OK;                                                                             \
    }                                                                                              \
    fmi3Status fmi3Set##Name(fmi3Instance instance, const fmi3ValueReference references[],         \
                             size_t count, const fmi3##Name values[], size_t size)                 \
    {                                                                                              \
        ENTER(fmi3Set##Name, ANY_MODE & ~TERMINATED);                                              \
        TRY(check_setting(m, references, count, Type_##Name, size));                               \
        for (size_t i = 0; i < size; i++)                                                          \
            if (isnan((double)values[i])) return report(m, fmi3Error, "a value is NaN");           \
        for (size_t k = 0; k < count; k++) {                                                       \
            const Variable *v = &VARIABLES[references[k]];                                         \
            for (size_t i = 0; i < v->size; i++)                                                   \
                m->state.values.array[v->offset + i] = (Stored)*values++;                          \
            m->state.has_new_inputs |= v->role == INPUT;                                           \
            m->state.computed = 0;                                                                 \
        }                                                                                          \
        return fmi3OK;                                                                             \
    }

ACCESSORS(Float64, real, double)
ACCESSORS(Int8, whole, int64_t)
ACCESSORS(UInt8, whole, int64_t)
ACCESSORS(Int16, whole, int64_t)
ACCESSORS(UInt16, whole, int64_t)
ACCESSORS(Int32, whole, int64_t)
ACCESSORS(UInt32, whole, int64_t)
ACCESSORS(Int64, whole, int64_t)
ACCESSORS(Boolean, whole, int64_t)

/* Some variables, and the elements of all of them in a row. */
typedef struct {
    const fmi3ValueReference *references;
    size_t count, size;
} Selection;

/* One element of a derivative, by the mode opposite to `job`. An infinite slope that has a seed of
   zero makes NaN in `job`, and is left out here. */
static double transposed(Instance *m, Job job, const double *seeds, size_t place)
{
    const Program *other = &PROGRAMS[job == TANGENT ? ADJOINT : TANGENT];
    double *unit = m->scratch[2].real, *slopes = m->scratch[3].real, total = 0;
    memset(unit, 0, sizeof m->scratch[2].real);
    unit[place] = 1;
    if (!other->run || other->run(m->memory, &m->state.values, unit, slopes, NULL)) return (double)NAN;
    for (size_t k = 0; k < REALS; k++)
        if (seeds[k] != 0) total += seeds[k] * slopes[k];
    return total;
}

/* Runs TANGENT or ADJOINT. Each takes and gives a number for every place in Values.real. */
static fmi3Status differentiate(Instance *m, Job job, Selection from, const double *seed,
                                Selection to, double *found)
{
    const Selection knowns = job == TANGENT ? from : to, unknowns = job == TANGENT ? to : from;
    double *seeds = m->scratch[0].real, *results = m->scratch[1].real;
    int fault;
    if (!PROGRAMS[job].run) return report(m, fmi3Error, "this FMU has no such derivatives");
    TRY(check_references(m, knowns.references, knowns.count, Type_Float64, TIME, PARAMETER,
                         knowns.size));
    TRY(check_references(m, unknowns.references, unknowns.count, Type_Float64,
                         PERIOD > 0 ? OUTPUT : RATE, INDICATOR, unknowns.size));
    memset(seeds, 0, sizeof m->scratch[0].real);
    for (size_t k = 0; k < from.count; k++) {
        const Variable *v = &VARIABLES[from.references[k]];
        for (size_t i = 0; i < v->size; i++) seeds[v->offset + i] += *seed++;
    }
    /* Between its samples, a sampled model's outputs depend on nothing. */
    memset(results, 0, sizeof m->scratch[1].real);
    if (PERIOD == 0 || m->state.is_due) {
        fault = PROGRAMS[job].run(m->memory, &m->state.values, seeds, results, NULL);
        if (fault) return failed(m, fmi3Error, fault);
    }
    for (size_t k = 0; k < to.count; k++) {
        const Variable *v = &VARIABLES[to.references[k]];
        for (size_t i = v->offset; i < v->offset + v->size; i++, found++) {
            *found = isfinite(results[i]) ? results[i] : transposed(m, job, seeds, i);
            if (!isfinite(*found))
                return report(m, fmi3Error, "the derivative for %s is not finite", v->name);
        }
    }
    return fmi3OK;
}

fmi3Status fmi3GetDirectionalDerivative(fmi3Instance instance, const fmi3ValueReference unknowns[],
                                        size_t unknown_count, const fmi3ValueReference knowns[],
                                        size_t known_count, const fmi3Float64 seed[],
                                        size_t seed_size, fmi3Float64 found[], size_t size)
{
    ENTER(fmi3GetDirectionalDerivative, ANY_MODE);
    const Selection from = {knowns, known_count, seed_size}, to = {unknowns, unknown_count, size};
    return differentiate(m, TANGENT, from, seed, to, found);
}

fmi3Status fmi3GetAdjointDerivative(fmi3Instance instance, const fmi3ValueReference unknowns[],
                                    size_t unknown_count, const fmi3ValueReference knowns[],
                                    size_t known_count, const fmi3Float64 seed[], size_t seed_size,
                                    fmi3Float64 found[], size_t size)
{
    ENTER(fmi3GetAdjointDerivative, ANY_MODE);
    const Selection from = {unknowns, unknown_count, seed_size}, to = {knowns, known_count, size};
    return differentiate(m, ADJOINT, from, seed, to, found);
}
