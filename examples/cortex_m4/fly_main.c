/* Closes the loop of the controller and the simulated craft. Each step reports the clock's ticks in
   the controller, its status, and the position. */
#include "board.h"
#include "control.h"
#include "plant.h"
#include "steps.h"

#define SYSTICK ((volatile uint32_t *)0xE000E010)
enum { CONTROL, RELOAD, VALUE, MAX_TICKS = 0xFFFFFF };

static control_arg_t arg;
static control_res_t res;
static control_work_t work;
static plant_arg_t craft;
static plant_res_t moved;
static plant_work_t scratch;

static int run(void)
{
    int failed = control_init(&arg, &res, &work) || plant_init(&craft, &moved, &scratch);
    SYSTICK[RELOAD] = MAX_TICKS;
    SYSTICK[CONTROL] = 5; /* Count down, by the processor's clock. */
    for (int k = 0; k < STEPS && !failed; k++) {
        const uint32_t before = SYSTICK[VALUE];
        failed = control_step(&arg, &res, &work);
        report((float)((before - SYSTICK[VALUE]) & MAX_TICKS));
        report((float)res.status);

        craft.x = arg.x;
        memcpy(craft.thrusts, res.thrusts, sizeof res.thrusts);
        failed |= plant_step(&craft, &moved, &scratch);
        arg.x = moved.result;
        arg.plan = res.plan;
        for (int axis = 0; axis < 3; axis++) report(arg.x.pose.position[axis]);
    }
    return failed;
}
