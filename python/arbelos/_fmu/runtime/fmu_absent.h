/* What the standard has every FMU define, and this one has no use for. Part of Arbelos, under
   MIT OR Apache-2.0. */
#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif

#define ABSENT(call, parameters)                                                                   \
    fmi3Status call parameters                                                                     \
    {                                                                                              \
        ENTER(call, ANY_MODE);                                                                     \
        return report(m, fmi3Error, "this FMU does not offer that");                               \
    }

/* For a function of some variables, which an importer may call with none. */
#define NO_SUCH_VARIABLES(call, ...)                                                               \
    fmi3Status call(fmi3Instance instance, const fmi3ValueReference references[], size_t count,    \
                    __VA_ARGS__)                                                                   \
    {                                                                                              \
        ENTER(call, ANY_MODE);                                                                     \
        return count ? report(m, fmi3Error, "this FMU has no such variables") : fmi3OK;            \
    }

NO_SUCH_VARIABLES(fmi3GetFloat32, fmi3Float32 values[], size_t size)
NO_SUCH_VARIABLES(fmi3SetFloat32, const fmi3Float32 values[], size_t size)
NO_SUCH_VARIABLES(fmi3GetUInt64, fmi3UInt64 values[], size_t size)
NO_SUCH_VARIABLES(fmi3SetUInt64, const fmi3UInt64 values[], size_t size)
NO_SUCH_VARIABLES(fmi3GetString, fmi3String values[], size_t size)
NO_SUCH_VARIABLES(fmi3SetString, const fmi3String values[], size_t size)
NO_SUCH_VARIABLES(fmi3GetBinary, size_t sizes[], fmi3Binary values[], size_t size)
NO_SUCH_VARIABLES(fmi3SetBinary, const size_t sizes[], const fmi3Binary values[], size_t size)
NO_SUCH_VARIABLES(fmi3GetClock, fmi3Clock values[])
NO_SUCH_VARIABLES(fmi3SetClock, const fmi3Clock values[])
NO_SUCH_VARIABLES(fmi3GetIntervalDecimal, fmi3Float64 intervals[], fmi3IntervalQualifier kinds[])
NO_SUCH_VARIABLES(fmi3GetIntervalFraction, fmi3UInt64 counters[], fmi3UInt64 resolutions[],
                  fmi3IntervalQualifier kinds[])
NO_SUCH_VARIABLES(fmi3GetShiftDecimal, fmi3Float64 shifts[])
NO_SUCH_VARIABLES(fmi3GetShiftFraction, fmi3UInt64 counters[], fmi3UInt64 resolutions[])
NO_SUCH_VARIABLES(fmi3SetIntervalDecimal, const fmi3Float64 intervals[])
NO_SUCH_VARIABLES(fmi3SetIntervalFraction, const fmi3UInt64 counters[],
                  const fmi3UInt64 resolutions[])
NO_SUCH_VARIABLES(fmi3SetShiftDecimal, const fmi3Float64 shifts[])
NO_SUCH_VARIABLES(fmi3SetShiftFraction, const fmi3UInt64 counters[], const fmi3UInt64 resolutions[])
NO_SUCH_VARIABLES(fmi3GetOutputDerivatives, const fmi3Int32 orders[], fmi3Float64 values[],
                  size_t size)

ABSENT(fmi3GetNumberOfVariableDependencies,
       (fmi3Instance instance, fmi3ValueReference reference, size_t *count))
ABSENT(fmi3GetVariableDependencies,
       (fmi3Instance instance, fmi3ValueReference dependent, size_t own_places[],
        fmi3ValueReference independents[], size_t places[], fmi3DependencyKind kinds[],
        size_t count))
ABSENT(fmi3EnterConfigurationMode, (fmi3Instance instance))
ABSENT(fmi3ExitConfigurationMode, (fmi3Instance instance))
ABSENT(fmi3EvaluateDiscreteStates, (fmi3Instance instance))
ABSENT(fmi3EnterStepMode, (fmi3Instance instance))
ABSENT(fmi3ActivateModelPartition,
       (fmi3Instance instance, fmi3ValueReference clock, fmi3Float64 time))

fmi3Instance fmi3InstantiateScheduledExecution(fmi3String name, fmi3String token,
                                               fmi3String resources, fmi3Boolean visible,
                                               fmi3Boolean logging_on,
                                               fmi3InstanceEnvironment environment,
                                               fmi3LogMessageCallback log,
                                               fmi3ClockUpdateCallback update,
                                               fmi3LockPreemptionCallback lock,
                                               fmi3UnlockPreemptionCallback unlock)
{
    return refuse(environment, log, "this FMU has no scheduled execution");
}
