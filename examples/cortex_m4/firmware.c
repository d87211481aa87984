/* Runs the controller on recorded measurements, and reports each torque's bits by semihosting. */
#include <string.h>

#include "balance.h"
#include "measurements.h"

enum { WRITE_TEXT = 0x04, EXIT = 0x18, SUCCESS = 0x20026, FAILURE = 0x20023 };

static balance_arg_t arg;
static balance_res_t res;
static balance_work_t work;

static void host(uint32_t operation, uintptr_t argument)
{
    __asm__ volatile("mov r0, %0\n mov r1, %1\n bkpt 0xab" : : "r"(operation), "r"(argument) : "r0", "r1", "memory");
}

static void report(float value)
{
    char line[] = "00000000\n";
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    for (int k = 7; k >= 0; k--, bits >>= 4) line[k] = "0123456789abcdef"[bits & 15];
    host(WRITE_TEXT, (uintptr_t)line);
}

__attribute__((noinline)) static int run(void)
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

static void reset(void)
{
    /* Switch the floating-point unit on. */
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;
    __asm__ volatile("dsb\n isb");
    host(EXIT, run() ? FAILURE : SUCCESS);
}

__attribute__((section(".reset"), used)) static void (*const vector)(void) = reset;
