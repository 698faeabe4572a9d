/* Files and a console on the host, through a debugger or an emulator. A device has a microphone in their place. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

int open_to_read(const char* path);
int open_to_write(const char* path);
/* These two return whether they moved all of the bytes. */
bool read_file(int file, void* bytes, size_t size);
bool write_file(int file, const void* bytes, size_t size);

void print(const char* text);
_Noreturn void quit(const char* complaint); /* NULL for success. */

/* The most bytes that the stack has held. */
size_t stack_used(void);
