/* The passing of time: samples, model exchange and co-simulation. Part of Arbelos, under
   MIT OR Apache-2.0. */

static const size_t CONTINUOUS_STATES = PERIOD > 0 ? 0 : REAL_STATES;
static const size_t REAL_STATE_COUNT = REAL_STATES;

/* Importers add up their steps, so two times count as one if they differ by this much. */
static double slack(double time, double step) { return 1e-6 * step + 8 * DBL_EPSILON * fabs(time); }

/* The time of the first sample that has not been taken. */
static double sample_time(const State *s) { return s->start_time + s->samples_taken * PERIOD; }

static bool has_reached_sample(const State *s, double time)
{
    return PERIOD > 0 && time >= sample_time(s) - slack(time, PERIOD);
}

static bool has_passed_sample(const State *s, double time)
{
    return PERIOD > 0 && time > sample_time(s) + slack(time, PERIOD);
}

static void reach_sample(State *s)
{
    const Program *rates = &PROGRAMS[RATES];
    memcpy(s->values.real + 1, s->held.real + rates->real_offset, REAL_STATES * sizeof(double));
    memcpy(s->values.whole, s->held.whole + rates->whole_offset, WHOLE_STATES * sizeof(int64_t));
    s->values.real[0] = sample_time(s);
    s->computed = s->has_new_inputs = 0;
    s->is_due = 1;
}

static fmi3Status take_sample(Instance *m)
{
    State *s = &m->state;
    TRY(compute_role(m, OUTPUT, fmi3Error));
    TRY(compute_role(m, RATE, fmi3Error));
    s->held = s->values;
    s->samples_taken++;
    s->is_due = 0;
    return fmi3OK;
}

static void set_time(State *s, double time)
{
    s->time = time;
    if (PERIOD == 0) {
        s->values.real[0] = time;
        s->computed = 0;
    }
}

/* Model exchange. A sample is a time event, and is taken when the event ends. */

static fmi3Status check_size(const Instance *m, size_t given, size_t size)
{
    if (m->state.is_co_simulation) return report(m, fmi3Error, "this needs model exchange");
    if (given == size) return fmi3OK;
    return report(m, fmi3Error, "there are %lu values, not %lu", (unsigned long)size,
                  (unsigned long)given);
}

static fmi3Status check_punctuality(const Instance *m)
{
    if (!has_passed_sample(&m->state, m->state.time)) return fmi3OK;
    return report(m, fmi3Error, "the time event of the sample at %.17g was passed over",
                  sample_time(&m->state));
}

fmi3Status fmi3EnterEventMode(fmi3Instance instance)
{
    ENTER(fmi3EnterEventMode, CONTINUOUS | EVENT);
    TRY(check_punctuality(m));
    if (!m->state.is_due && has_reached_sample(&m->state, m->state.time)) reach_sample(&m->state);
    /* Here the importer keeps the inputs up to date. */
    m->state.has_new_inputs = 1;
    m->state.mode = EVENT;
    return fmi3OK;
}

fmi3Status fmi3UpdateDiscreteStates(fmi3Instance instance, fmi3Boolean *needs_update,
                                    fmi3Boolean *terminates, fmi3Boolean *has_new_nominals,
                                    fmi3Boolean *has_new_states, fmi3Boolean *has_next_time,
                                    fmi3Float64 *next_time)
{
    ENTER(fmi3UpdateDiscreteStates, EVENT);
    *needs_update = *terminates = *has_new_nominals = *has_new_states = false;
    *has_next_time = PERIOD > 0;
    *next_time = m->state.start_time + (m->state.samples_taken + m->state.is_due) * PERIOD;
    return fmi3OK;
}

fmi3Status fmi3EnterContinuousTimeMode(fmi3Instance instance)
{
    ENTER(fmi3EnterContinuousTimeMode, EVENT);
    if (PERIOD > 0 && m->state.is_due) TRY(take_sample(m));
    m->state.mode = CONTINUOUS;
    return fmi3OK;
}

fmi3Status fmi3CompletedIntegratorStep(fmi3Instance instance, fmi3Boolean is_final,
                                       fmi3Boolean *has_event, fmi3Boolean *terminates)
{
    ENTER(fmi3CompletedIntegratorStep, CONTINUOUS);
    (void)is_final;
    *has_event = has_reached_sample(&m->state, m->state.time);
    *terminates = false;
    return check_punctuality(m);
}

fmi3Status fmi3SetTime(fmi3Instance instance, fmi3Float64 time)
{
    ENTER(fmi3SetTime, CONTINUOUS | EVENT);
    if (!isfinite(time)) return report(m, fmi3Error, "the time is not finite");
    set_time(&m->state, time);
    return fmi3OK;
}

/* A solver may meet a fault at a point that it only tries, and then tries a shorter step. */
static fmi3Status trial_failure(const Instance *m)
{
    return m->state.mode == CONTINUOUS ? fmi3Discard : fmi3Error;
}

fmi3Status fmi3SetContinuousStates(fmi3Instance instance, const fmi3Float64 states[], size_t size)
{
    ENTER(fmi3SetContinuousStates, INITIALIZING | EVENT | CONTINUOUS);
    TRY(check_size(m, size, CONTINUOUS_STATES));
    if (!are_finite(states, size)) return report(m, trial_failure(m), "a state is not finite");
    for (size_t k = 0; k < size; k++) m->state.values.real[1 + k] = states[k];
    m->state.computed = 0;
    return fmi3OK;
}

fmi3Status fmi3GetContinuousStates(fmi3Instance instance, fmi3Float64 states[], size_t size)
{
    ENTER(fmi3GetContinuousStates, ANY_MODE);
    TRY(check_size(m, size, CONTINUOUS_STATES));
    for (size_t k = 0; k < size; k++) states[k] = m->state.values.real[1 + k];
    return fmi3OK;
}

static fmi3Status get_role(Instance *m, Role role, double values[], size_t size)
{
    const double *found = m->state.values.real + PROGRAMS[role - RATE].real_offset;
    if (size) TRY(compute_role(m, role, trial_failure(m)));
    for (size_t k = 0; k < size; k++) values[k] = found[k];
    return fmi3OK;
}

fmi3Status fmi3GetContinuousStateDerivatives(fmi3Instance instance, fmi3Float64 rates[], size_t size)
{
    ENTER(fmi3GetContinuousStateDerivatives, ANY_MODE);
    TRY(check_size(m, size, CONTINUOUS_STATES));
    return get_role(m, RATE, rates, size);
}

fmi3Status fmi3GetEventIndicators(fmi3Instance instance, fmi3Float64 indicators[], size_t size)
{
    ENTER(fmi3GetEventIndicators, ANY_MODE);
    TRY(check_size(m, size, INDICATOR_COUNT));
    return get_role(m, INDICATOR, indicators, size);
}

fmi3Status fmi3GetNominalsOfContinuousStates(fmi3Instance instance, fmi3Float64 nominals[],
                                             size_t size)
{
    ENTER(fmi3GetNominalsOfContinuousStates, ANY_MODE);
    TRY(check_size(m, size, CONTINUOUS_STATES));
    for (size_t k = 0; size && k < COUNT(VARIABLES); k++)
        for (size_t i = 0; VARIABLES[k].role == STATE && i < VARIABLES[k].size; i++)
            *nominals++ = VARIABLES[k].nominal;
    return fmi3OK;
}

fmi3Status fmi3GetNumberOfContinuousStates(fmi3Instance instance, size_t *count)
{
    ENTER(fmi3GetNumberOfContinuousStates, ANY_MODE);
    *count = CONTINUOUS_STATES;
    return fmi3OK;
}

fmi3Status fmi3GetNumberOfEventIndicators(fmi3Instance instance, size_t *count)
{
    ENTER(fmi3GetNumberOfEventIndicators, ANY_MODE);
    *count = INDICATOR_COUNT;
    return fmi3OK;
}

/* Co-simulation. The inputs are constant during a communication step. */

/* Moves the time and the states in `values` on to `end` by ADVANCE. Returns 0 or a fault. */
static int advance(Instance *m, Values *values, double end)
{
    const int fault = PROGRAMS[ADVANCE].run(m->memory, values, &end, values->real + 1, NULL);
    values->real[0] = end;
    return fault;
}

/* The error of the finer of two results in tolerances, or infinity if one is not finite. */
static double step_error(const double *coarse, const double *fine)
{
    double error = 0;
    if (!are_finite(coarse, REAL_STATE_COUNT) || !are_finite(fine, REAL_STATE_COUNT))
        return (double)INFINITY;
    for (size_t k = 0; k < REAL_STATE_COUNT; k++)
        error = fmax(error, fabs(coarse[k] - fine[k]) / (ATOL[k] + RTOL * fabs(fine[k])));
    return error;
}

/* Integrates by a method that takes one step at a time. Each is compared with two of half its
   length. */
static fmi3Status integrate_by_doubling(Instance *m, double end)
{
    State *s = &m->state;
    Values *coarse = &m->scratch[0], *fine = &m->scratch[1];
    if (s->step_size == 0) s->step_size = fmax(1e-6 * (end - s->time), 64 * DBL_EPSILON * fabs(end));
    for (long count = 0; s->time < end; count++) {
        const double size = fmin(s->step_size, MAX_STEP_SIZE);
        /* The last step must not be a sliver. */
        const double next = s->time + 1.01 * size >= end ? end : s->time + size;
        const double length = next - s->time;
        int fault;
        if (count == 1000000)
            return report(m, fmi3Error, "a million steps did not reach %.17g. If the model is "
                          "stiff, export it with method=\"radau5\".", end);
        *coarse = *fine = s->values;
        fault = advance(m, coarse, next);
        if (!fault) fault = advance(m, fine, s->time + length / 2);
        if (!fault) fault = advance(m, fine, next);
        const double error = fault ? (double)INFINITY : step_error(coarse->real + 1, fine->real + 1);
        const double factor = fmin(4, fmax(0.2, 0.9 * pow(error, -0.2)));
        if (error <= 1) {
            s->values = *fine;
            s->time = next;
        } else if (length <= 16 * DBL_EPSILON * fabs(s->time) || length < 1e-100) {
            if (fault) return failed(m, fmi3Error, fault);
            return report(m, fmi3Error, "the step size collapsed, or the state is not finite");
        }
        /* A step that the end has cut short says nothing against a longer one. */
        s->step_size = next == end && factor >= 1 ? fmax(size, factor * length) : factor * length;
    }
    return fmi3OK;
}

static fmi3Status step_to(Instance *m, double end)
{
    State *s = &m->state;
    if (PERIOD > 0) {
        /* A sample at the very end is left due, since its inputs are still to come. */
        for (;;) {
            if (s->is_due) TRY(take_sample(m));
            if (!has_reached_sample(s, end)) break;
            reach_sample(s);
            if (!has_passed_sample(s, end)) break;
        }
    } else if (PROGRAMS[ADVANCE].run) {
        TRY(compute_role(m, RATE, fmi3Error));
        if (IS_DOUBLING) return integrate_by_doubling(m, end);
        const int fault = advance(m, &s->values, end);
        if (fault) return failed(m, fmi3Error, fault);
    }
    return fmi3OK;
}

fmi3Status fmi3DoStep(fmi3Instance instance, fmi3Float64 time, fmi3Float64 size,
                      fmi3Boolean is_final, fmi3Boolean *has_event, fmi3Boolean *terminates,
                      fmi3Boolean *returns_early, fmi3Float64 *time_reached)
{
    ENTER(fmi3DoStep, STEPPING);
    State *s = &m->state;
    fmi3Status status;
    (void)is_final;
    *has_event = *terminates = *returns_early = false;
    *time_reached = s->time;
    if (!(size > 0 && isfinite(time + size)))
        return report(m, fmi3Error, "the step size %g is not positive and finite", size);
    if (fabs(time - s->time) > slack(time, size))
        return report(m, fmi3Error, "the step starts at %.17g, which is not the present time", time);
    if (PERIOD > 0 && size > 1e9 * PERIOD)
        return report(m, fmi3Error, "a step of %g spans more than a billion samples", size);
    m->before = *s;
    set_time(s, time);
    if ((status = step_to(m, time + size)) != fmi3OK) {
        *s = m->before;
        return status;
    }
    set_time(s, time + size);
    *time_reached = s->time;
    return fmi3OK;
}
