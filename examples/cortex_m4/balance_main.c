/* Runs the controller on recorded measurements, and reports each torque. */
#include "balance.h"
#include "board.h"
#include "measurements.h"

static balance_arg_t arg;
static balance_res_t res;
static balance_work_t work;

static int run(void)
{
    int status = balance_init(&arg, &res, &work);
    for (size_t k = 0; k < sizeof measurements / sizeof *measurements && !status; k++) {
        arg.angle = measurements[k];
        status = balance_step(&arg, &res, &work);
        arg.filter = res.filter;
        report(res.filter.torque);
    }
    return status;
}
