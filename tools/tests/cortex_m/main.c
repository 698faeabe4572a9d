/* Runs the program in request.bin on the inputs that follow it, and writes results.bin. test_programs.py has both. */
#include <rushlight/rushlight.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>

#include "board.h"

enum { MOST_VALUES = 64 };

/* Its bytes follow. */
struct value {
  int64_t kind, dtype, rank, sizes[RUSHLIGHT_MAX_RANK], integer;
  double real;
  int64_t size;
};

alignas(64) static char memory[3 << 20];
static size_t used;
static int request, results;

static void check(rushlight_status status) {
  if (status != RUSHLIGHT_OK) quit(rushlight_error());
}

static void* read_bytes(size_t size) {
  void* bytes = memory + used;
  used += (size + 63) / 64 * 64;
  if (used > sizeof memory || !read_file(request, bytes, size)) quit("the request is too long or too short");
  return bytes;
}

static rushlight_value read_value(void) {
  const struct value* stored = read_bytes(sizeof *stored);
  rushlight_value value = {.kind = stored->kind, .dtype = stored->dtype, .rank = stored->rank};
  memcpy(value.sizes, stored->sizes, sizeof value.sizes);
  value.integer = stored->integer;
  value.real = stored->real;
  value.data = stored->size != 0 ? read_bytes(stored->size) : NULL;
  return value;
}

static void write_value(const rushlight_value* value) {
  struct value stored = {value->kind, value->dtype, value->rank, {0}, value->integer, value->real, 0};
  memcpy(stored.sizes, value->sizes, sizeof stored.sizes);
  stored.size = value->kind == RUSHLIGHT_STRING ? strlen(value->data) : rushlight_nbytes(value);
  if (!write_file(results, &stored, sizeof stored)) quit("results.bin can't be written");
  if (value->kind != RUSHLIGHT_TENSOR || value->strides == NULL) {
    write_file(results, value->data, stored.size);
    return;
  }
  const int64_t count = rushlight_numel(value);
  for (int64_t element = 0; element < count; ++element) {
    int64_t offset = 0, rest = element;
    for (int axis = value->rank - 1; axis >= 0; rest /= value->sizes[axis--]) {
      offset += rest % value->sizes[axis] * value->strides[axis];
    }
    write_file(results, (const char*)value->data + offset * (stored.size / count), stored.size / count);
  }
}

int main(void) {
  request = open_to_read("request.bin");
  results = open_to_write("results.bin");
  const rushlight_value program = read_value(), method = read_value();
  const size_t runs = read_value().integer, num_inputs = read_value().integer, num_outputs = read_value().integer;
  static rushlight_value inputs[MOST_VALUES], outputs[MOST_VALUES];
  if (num_inputs > MOST_VALUES || num_outputs > MOST_VALUES) quit("there are too many values");

  rushlight_bare* loaded;
  size_t taken = sizeof memory - used;
  check(
      rushlight_bare_load(program.data, rushlight_nbytes(&program), method.data, NULL, memory + used, &taken, &loaded));
  used += (taken + 63) / 64 * 64;
  for (size_t run = 0; run < runs; ++run) {
    for (size_t i = 0; i < num_inputs; ++i) inputs[i] = read_value();
    check(rushlight_bare_run(loaded, inputs, num_inputs, outputs, num_outputs));
    for (size_t i = 0; i < num_outputs; ++i) write_value(&outputs[i]);
  }

  char line[64];
  snprintf(line, sizeof line, "%u bytes of memory, %u of stack\n", (unsigned)taken, (unsigned)stack_used());
  print(line);
  return 0;
}
