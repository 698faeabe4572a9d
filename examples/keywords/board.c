/* Starts a Cortex-M4, and reaches the host by Arm's semihosting. */
#include "board.h"

#include <stdint.h>
#include <string.h>

extern char stack_start[], stack_end[], data_start[], data_end[], data_in_flash[], bss_start[], bss_end[];
int main(void);

enum { OPEN = 0x01, PRINT = 0x04, WRITE = 0x05, READ = 0x06, EXIT = 0x18 };
enum { READ_BINARY = 1, WRITE_BINARY = 5 };
enum { SUCCESS = 0x20026, FAILURE = 0x20023 };
enum { UNTOUCHED = 0x5A };

static int ask_host(int operation, const void* argument) {
  register int r0 __asm__("r0") = operation;
  register const void* r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

static int open_file(const char* path, uintptr_t mode) {
  const int file = ask_host(OPEN, (uintptr_t[]){(uintptr_t)path, mode, strlen(path)});
  if (file >= 0) return file;
  print(path);
  quit(" can't be opened");
}

int open_to_read(const char* path) { return open_file(path, READ_BINARY); }
int open_to_write(const char* path) { return open_file(path, WRITE_BINARY); }

bool read_file(int file, void* bytes, size_t size) {
  return ask_host(READ, (uintptr_t[]){file, (uintptr_t)bytes, size}) == 0;
}

bool write_file(int file, const void* bytes, size_t size) {
  return ask_host(WRITE, (uintptr_t[]){file, (uintptr_t)bytes, size}) == 0;
}

void print(const char* text) { ask_host(PRINT, text); }

void quit(const char* complaint) {
  if (complaint != NULL) {
    print(complaint);
    print("\n");
  }
  for (;;) ask_host(EXIT, (void*)(complaint == NULL ? SUCCESS : FAILURE));
}

size_t stack_used(void) {
  const char* deepest = stack_start;
  while (*deepest == UNTOUCHED) ++deepest;
  return stack_end - deepest;
}

/* newlib's malloc would call this. */
void* _sbrk(ptrdiff_t bytes) {
  (void)bytes;
  quit("there is no heap");
}

void reset(void) {
  *(volatile uint32_t*)0xE000ED88 |= 0xF << 20; /* Switches the floating-point unit on. */
  __asm__ volatile("dsb\nisb");
  memcpy(data_start, data_in_flash, data_end - data_start);
  memset(bss_start, 0, bss_end - bss_start);
  memset(stack_start, UNTOUCHED, stack_end - stack_start - 256); /* All but what is in use. */
  quit(main() == 0 ? NULL : "main failed");
}

__attribute__((used)) static void report_fault(void) { quit("the processor faulted"); }

/* With a new stack, since the old one may be the cause. */
__attribute__((naked)) static void fault(void) { __asm__("ldr r0, =stack_end\nmov sp, r0\nb report_fault"); }

__attribute__((section(".vectors"), used)) static const struct {
  void* stack;
  void (*handlers[3])(void);
} vectors = {stack_end, {reset, fault, fault}};
