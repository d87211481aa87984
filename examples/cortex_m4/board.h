/* Starts the board, calls run(), and sends numbers to the emulator's host by semihosting. */
#include <stdint.h>
#include <string.h>

enum { WRITE_TEXT = 0x04, EXIT = 0x18, SUCCESS = 0x20026, FAILURE = 0x20023 };

__attribute__((noinline)) static int run(void);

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

static void reset(void)
{
    /* Switch the floating-point unit on. */
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;
    __asm__ volatile("dsb\n isb");
    host(EXIT, run() ? FAILURE : SUCCESS);
}

__attribute__((section(".reset"), used)) static void (*const vector)(void) = reset;
