/* The types in which a model is described to the rest of this FMU. Part of Arbelos, under
   MIT OR Apache-2.0. */
#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fmi3Functions.h"

/* Every variable's value. The knowns come first in each array: the time, the states, the inputs and
   the parameters. Integers and booleans are "whole". One spare element keeps an array from being
   empty. */
typedef struct {
    double real[REALS + 1];
    int64_t whole[WHOLES + 1];
} Values;

typedef enum { TIME, STATE, INPUT, PARAMETER, RATE, OUTPUT, INDICATOR } Role;

typedef enum {
    Type_Float64, Type_Int8, Type_UInt8, Type_Int16, Type_UInt16, Type_Int32, Type_UInt32,
    Type_Int64, Type_Boolean
} Type;

/* A variable's value reference is its place in VARIABLES. */
typedef struct {
    const char *name;
    Role role;
    Type type;
    size_t offset, size;
    double nominal;
    /* Whether it depends on an input directly. */
    bool feeds_through;
} Variable;

/* The first three compute the variables of the roles RATE, OUTPUT and INDICATOR. In a sampled
   model, "rates" are the next state. */
typedef enum { RATES, OUTPUTS, INDICATORS, ADVANCE, TANGENT, ADJOINT, PROGRAM_COUNT } Job;

/* A generated function of the knowns and of further numbers. It returns 0, or the number of a
   fault. */
typedef struct {
    int (*run)(void *memory, const Values *values, const double *extra, double *real, int64_t *whole);
    size_t memory;
    /* Where its results lie in Values, if they are variables. */
    size_t real_offset, whole_offset;
} Program;

/* Adapts the function `name`, each of whose arrays has a spare element at its end. */
#define ADAPT(name, extras, reals, wholes)                                                         \
    typedef struct {                                                                               \
        name##_arg_t arg;                                                                          \
        name##_res_t res;                                                                          \
        name##_work_t work;                                                                        \
    } name##_memory;                                                                               \
    static int name##_run(void *memory, const Values *values, const double *extra, double *real,   \
                          int64_t *whole)                                                          \
    {                                                                                              \
        name##_memory *own = (name##_memory *)memory;                                              \
        int fault;                                                                                 \
        memcpy(own->arg.real, values->real, sizeof own->arg.real);                                 \
        memcpy(own->arg.whole, values->whole, sizeof own->arg.whole);                              \
        if (extra) memcpy(own->arg.extra, extra, (extras) * sizeof(double));                       \
        if ((fault = name##_step(&own->arg, &own->res, &own->work)) != 0) return fault;            \
        memcpy(real, own->res.real, (reals) * sizeof(double));                                     \
        if (whole) memcpy(whole, own->res.whole, (wholes) * sizeof(int64_t));                      \
        return 0;                                                                                  \
    }
