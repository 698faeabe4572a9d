/* Continues token ids greedily, with a file that `rushlight export` made:  generate MODEL.pte COUNT ID... */
#include <rushlight/rushlight.h>
#include <stdio.h>
#include <stdlib.h>

static void check(rushlight_status status) {
  if (status == RUSHLIGHT_OK) return;
  fprintf(stderr, "%s\n", rushlight_error());
  exit(1);
}

/* Adds a token to the cache, and returns the likeliest one to follow it. */
static int64_t step(rushlight_module* module, int64_t token, int64_t position) {
  const rushlight_value inputs[] = {{.dtype = RUSHLIGHT_INT64, .rank = 2, .sizes = {1, 1}, .data = &token},
                                    {.dtype = RUSHLIGHT_INT64, .data = &position}};
  rushlight_outputs* outputs;
  check(rushlight_run(module, "forward", inputs, 2, 0, &outputs));
  const float* logits = rushlight_output(outputs, 0)->data;
  const size_t count = rushlight_numel(rushlight_output(outputs, 0));
  size_t best = 0;
  for (size_t i = 1; i < count; ++i) best = logits[i] > logits[best] ? i : best;
  rushlight_free_outputs(outputs);
  return (int64_t)best;
}

int main(int argc, char** argv) {
  if (argc < 4) return fputs("usage: generate MODEL.pte COUNT ID...\n", stderr), 2;
  rushlight_module* module;
  check(rushlight_load(argv[1], NULL, &module));
  int64_t next = 0, position = 0;
  for (int i = 3; i < argc; ++i) next = step(module, atoll(argv[i]), position++);
  for (long long left = atoll(argv[2]); left > 0; --left) {
    printf("%lld\n", (long long)next);
    if (left > 1) next = step(module, next, position++);
  }
  rushlight_free(module);
  return 0;
}
