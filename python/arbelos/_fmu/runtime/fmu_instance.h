/* An instance: its life, its messages, its saved states, and the evaluation of its model. Part of
   Arbelos, under MIT OR Apache-2.0. */

#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef enum {
    INSTANTIATED = 1, INITIALIZING = 2, EVENT = 4, CONTINUOUS = 8, STEPPING = 16, TERMINATED = 32,
    ANY_MODE = 63
} Mode;

/* All that changes. It holds no pointer, so its bytes are its serialised form. */
typedef struct {
    char token[sizeof TOKEN];
    int mode, is_co_simulation;
    /* A bit for each Job whose variables are up to date. */
    int computed;
    double time, start_time;
    /* The next step to try, for a method whose steps are chosen here. */
    double step_size;
    /* In a sampled model, real[0] is the time of the latest sample. */
    Values values;
    /* A sample is due from when its time is reached until it is taken. It uses the inputs that are
       set by then. `held` has the results of the last one that was taken. */
    int is_due, has_new_inputs;
    double samples_taken;
    Values held;
} State;

typedef struct {
    State state;
    fmi3InstanceEnvironment environment;
    fmi3LogMessageCallback log;
    bool logs_calls;
    /* The function that the importer has called. */
    const char *call;
    /* The arguments, results and working memory of whichever program runs. */
    void *memory;
    Values scratch[4];
    /* The state before a step, which returns if the step fails. */
    State before;
} Instance;

#ifdef __GNUC__
__attribute__((format(printf, 3, 4)))
#endif
static fmi3Status report(const Instance *m, fmi3Status status, const char *format, ...)
{
    char text[1024];
    const int length = snprintf(text, sizeof text, "%s at t = %.17g: ", m->call, m->state.time);
    const char *category = status == fmi3OK        ? "logCalls"
                           : status == fmi3Warning ? "logStatusWarning"
                           : status == fmi3Discard ? "logStatusDiscard"
                                                   : "logStatusError";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + length, sizeof text - (size_t)length, format, arguments);
    va_end(arguments);
    if (m->log) m->log(m->environment, status, category, text);
    return status;
}

static bool enter(Instance *m, const char *call, int modes)
{
    if (!m) return false;
    m->call = call;
    if (m->logs_calls) report(m, fmi3OK, "called");
    if (m->state.mode & modes) return true;
    report(m, fmi3Error, "this call is not allowed in the instance's present mode");
    return false;
}

/* Begins a function of the interface, which may be called in these modes. */
#define ENTER(call, modes)                                                                         \
    Instance *m = (Instance *)instance;                                                            \
    if (!enter(m, #call, modes)) return fmi3Error

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const fmi3Status status_ = (call);                                                         \
        if (status_ != fmi3OK) return status_;                                                     \
    } while (0)

static fmi3Status failed(const Instance *m, fmi3Status status, int fault)
{
    const bool is_known = fault > 0 && (size_t)fault < COUNT(FAULTS) && FAULTS[fault];
    return report(m, status, "%s", is_known ? FAULTS[fault] : "the model failed");
}

/* Brings the variables of a Job up to date. A fault gives the status `failure`. */
static fmi3Status compute(Instance *m, Job job, fmi3Status failure)
{
    State *s = &m->state;
    const Program *program = &PROGRAMS[job];
    if (program->run && !(s->computed & 1 << job)) {
        const int fault = program->run(m->memory, &s->values, NULL,
                                       s->values.real + program->real_offset,
                                       s->values.whole + program->whole_offset);
        if (fault) return failed(m, failure, fault);
        s->computed |= 1 << job;
    }
    return fmi3OK;
}

static bool are_finite(const double *values, size_t count)
{
    for (size_t k = 0; k < count; k++)
        if (!isfinite(values[k])) return false;
    return true;
}

static fmi3Status check(const Instance *m, const Variable *v, const Values *in, fmi3Status failure)
{
    if (v->type != Type_Float64 || are_finite(in->real + v->offset, v->size)) return fmi3OK;
    return report(m, failure, "%s is not finite", v->name);
}

/* Computes all the variables of the role RATE, OUTPUT or INDICATOR, which must be finite. */
static fmi3Status compute_role(Instance *m, Role role, fmi3Status failure)
{
    TRY(compute(m, (Job)(role - RATE), failure));
    for (size_t k = 0; k < COUNT(VARIABLES); k++)
        if (VARIABLES[k].role == role) TRY(check(m, &VARIABLES[k], &m->state.values, failure));
    return fmi3OK;
}

static void restart(State *s)
{
    const int is_co_simulation = s->is_co_simulation;
    memset(s, 0, sizeof *s);
    memcpy(s->token, TOKEN, sizeof TOKEN);
    memcpy(s->values.real, REAL_STARTS, sizeof REAL_STARTS);
    memcpy(s->values.whole, WHOLE_STARTS, sizeof WHOLE_STARTS);
    s->is_co_simulation = is_co_simulation;
    s->mode = INSTANTIATED;
    s->is_due = 1;
}

static fmi3Instance refuse(fmi3InstanceEnvironment environment, fmi3LogMessageCallback log,
                           const char *why)
{
    if (log) log(environment, fmi3Error, "logStatusError", why);
    return NULL;
}

static fmi3Instance instantiate(bool is_co_simulation, fmi3String token, bool logs_calls,
                                fmi3InstanceEnvironment environment, fmi3LogMessageCallback log)
{
    size_t size = 1;
    Instance *m;
    if (!(is_co_simulation ? CO_SIMULATION : MODEL_EXCHANGE))
        return refuse(environment, log, "this FMU was exported without that interface");
    if (!token || strcmp(token, TOKEN) != 0)
        return refuse(environment, log, "the instantiation token is that of another FMU");
    for (int k = 0; k < PROGRAM_COUNT; k++)
        if (PROGRAMS[k].memory > size) size = PROGRAMS[k].memory;
    m = (Instance *)calloc(1, sizeof *m);
    if (!m || (m->memory = calloc(1, size)) == NULL) {
        free(m);
        return refuse(environment, log, "there is no memory for an instance");
    }
    m->environment = environment;
    m->log = log;
    m->logs_calls = logs_calls;
    m->state.is_co_simulation = is_co_simulation;
    restart(&m->state);
    return m;
}

const char *fmi3GetVersion(void) { return fmi3Version; }

fmi3Instance fmi3InstantiateModelExchange(fmi3String name, fmi3String token, fmi3String resources,
                                          fmi3Boolean visible, fmi3Boolean logging_on,
                                          fmi3InstanceEnvironment environment,
                                          fmi3LogMessageCallback log)
{
    (void)name, (void)resources, (void)visible;
    return instantiate(false, token, logging_on, environment, log);
}

fmi3Instance fmi3InstantiateCoSimulation(fmi3String name, fmi3String token, fmi3String resources,
                                         fmi3Boolean visible, fmi3Boolean logging_on,
                                         fmi3Boolean uses_event_mode, fmi3Boolean may_return_early,
                                         const fmi3ValueReference intermediate[], size_t count,
                                         fmi3InstanceEnvironment environment,
                                         fmi3LogMessageCallback log,
                                         fmi3IntermediateUpdateCallback update)
{
    (void)name, (void)resources, (void)visible, (void)may_return_early;
    (void)intermediate, (void)count, (void)update;
    if (uses_event_mode) return refuse(environment, log, "co-simulation has no event mode here");
    return instantiate(true, token, logging_on, environment, log);
}

void fmi3FreeInstance(fmi3Instance instance)
{
    if (instance) free(((Instance *)instance)->memory);
    free(instance);
}

/* Failures are always logged, so only the log of calls can be turned on and off. */
fmi3Status fmi3SetDebugLogging(fmi3Instance instance, fmi3Boolean on, size_t count,
                               const fmi3String categories[])
{
    ENTER(fmi3SetDebugLogging, ANY_MODE);
    for (size_t k = 0; k < count; k++)
        if (categories[k] && strcmp(categories[k], "logCalls") == 0) m->logs_calls = on;
    if (count == 0) m->logs_calls = on;
    return fmi3OK;
}

fmi3Status fmi3EnterInitializationMode(fmi3Instance instance, fmi3Boolean has_tolerance,
                                       fmi3Float64 tolerance, fmi3Float64 start_time,
                                       fmi3Boolean has_stop_time, fmi3Float64 stop_time)
{
    ENTER(fmi3EnterInitializationMode, INSTANTIATED);
    State *s = &m->state;
    (void)has_stop_time, (void)stop_time;
    if (!isfinite(start_time)) return report(m, fmi3Error, "the start time is not finite");
    s->time = s->start_time = s->values.real[0] = start_time;
    s->computed = 0;
    s->mode = INITIALIZING;
    if (s->is_co_simulation && PROGRAMS[ADVANCE].run && has_tolerance && tolerance < RTOL)
        return report(m, fmi3Warning, "the tolerance %g is not met: the FMU was exported with "
                      "rtol=%g", tolerance, RTOL);
    return fmi3OK;
}

fmi3Status fmi3ExitInitializationMode(fmi3Instance instance)
{
    ENTER(fmi3ExitInitializationMode, INITIALIZING);
    m->state.mode = m->state.is_co_simulation ? STEPPING : EVENT;
    return fmi3OK;
}

fmi3Status fmi3Terminate(fmi3Instance instance)
{
    ENTER(fmi3Terminate, EVENT | CONTINUOUS | STEPPING);
    m->state.mode = TERMINATED;
    return fmi3OK;
}

fmi3Status fmi3Reset(fmi3Instance instance)
{
    ENTER(fmi3Reset, ANY_MODE);
    restart(&m->state);
    return fmi3OK;
}

static fmi3Status keep(const Instance *m, const void *bytes, fmi3FMUState *saved)
{
    if (!*saved && (*saved = malloc(sizeof(State))) == NULL)
        return report(m, fmi3Error, "there is no memory for a state");
    memcpy(*saved, bytes, sizeof(State));
    return fmi3OK;
}

fmi3Status fmi3GetFMUState(fmi3Instance instance, fmi3FMUState *saved)
{
    ENTER(fmi3GetFMUState, ANY_MODE);
    return keep(m, &m->state, saved);
}

fmi3Status fmi3SetFMUState(fmi3Instance instance, fmi3FMUState saved)
{
    ENTER(fmi3SetFMUState, ANY_MODE);
    if (!saved || ((const State *)saved)->is_co_simulation != m->state.is_co_simulation)
        return report(m, fmi3Error, "the state is not one of this interface");
    memcpy(&m->state, saved, sizeof(State));
    return fmi3OK;
}

fmi3Status fmi3FreeFMUState(fmi3Instance instance, fmi3FMUState *saved)
{
    ENTER(fmi3FreeFMUState, ANY_MODE);
    if (saved) {
        free(*saved);
        *saved = NULL;
    }
    return fmi3OK;
}

fmi3Status fmi3SerializedFMUStateSize(fmi3Instance instance, fmi3FMUState saved, size_t *size)
{
    ENTER(fmi3SerializedFMUStateSize, ANY_MODE);
    (void)saved;
    *size = sizeof(State);
    return fmi3OK;
}

fmi3Status fmi3SerializeFMUState(fmi3Instance instance, fmi3FMUState saved, fmi3Byte bytes[],
                                 size_t size)
{
    ENTER(fmi3SerializeFMUState, ANY_MODE);
    if (!saved || size < sizeof(State))
        return report(m, fmi3Error, "there is no state, or too little room for it");
    memcpy(bytes, saved, sizeof(State));
    return fmi3OK;
}

fmi3Status fmi3DeserializeFMUState(fmi3Instance instance, const fmi3Byte bytes[], size_t size,
                                   fmi3FMUState *saved)
{
    ENTER(fmi3DeserializeFMUState, ANY_MODE);
    if (size < sizeof(State) || memcmp(bytes, TOKEN, sizeof TOKEN) != 0)
        return report(m, fmi3Error, "these bytes are not a state of this FMU");
    *saved = NULL;
    return keep(m, bytes, saved);
}
