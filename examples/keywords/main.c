/* Scores each clip in features.bin, and writes the scores to scores.bin. Both hold float32. */
#include <rushlight/rushlight.h>
#include <stdalign.h>
#include <stdio.h>

#include "board.h"

/* The model is used where it lies, in flash. */
__asm__(".section .rodata.model\n.balign 64\nmodel:\n.incbin \"" MODEL "\"\nmodel_end:\n.text");
extern const char model[], model_end[];

alignas(64) static char memory[88 * 1024];
static float features[49][10];

static void check(rushlight_status status) {
  if (status != RUSHLIGHT_OK) quit(rushlight_error());
}

int main(void) {
  rushlight_bare* spotter;
  size_t taken = sizeof memory;
  check(rushlight_bare_load(model, model_end - model, "forward", NULL, memory, &taken, &spotter));

  const rushlight_value input = {.dtype = RUSHLIGHT_FLOAT32, .rank = 4, .sizes = {1, 1, 49, 10}, .data = features};
  const int clips = open_to_read("features.bin");
  const int results = open_to_write("scores.bin");
  while (read_file(clips, features, sizeof features)) {
    rushlight_value scores;
    check(rushlight_bare_run(spotter, &input, 1, &scores, 1));
    if (!write_file(results, scores.data, rushlight_nbytes(&scores))) quit("scores.bin can't be written");
  }

  char line[64];
  snprintf(line, sizeof line, "%u bytes of memory, %u of stack\n", (unsigned)taken, (unsigned)stack_used());
  print(line);
  return 0;
}
