/* Prints the COUNT likeliest next tokens of a language model, one after another:  generate MODEL.pte COUNT ID... */
#include <math.h>
#include <rushlight/rushlight.h>
#include <stdio.h>
#include <stdlib.h>

static void fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(rushlight_status status) {
  if (status != RUSHLIGHT_OK) fail(rushlight_error());
}

static int64_t number(const char* text) {
  char* end;
  const long long value = strtoll(text, &end, 10);
  if (end == text || *end || value < 0) fail("expected the count and each token id to be a whole number");
  return value;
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
  for (size_t i = 0; i < count; ++i) {
    if (isnan(logits[i])) fail("the model gave a logit that is not a number");
    if (logits[i] > logits[best]) best = i;
  }
  rushlight_free_outputs(outputs);
  return (int64_t)best;
}

int main(int argc, char** argv) {
  if (argc < 4) return fputs("usage: generate MODEL.pte COUNT ID...\n", stderr), 2;
  rushlight_module* module;
  check(rushlight_load(argv[1], NULL, &module));
  int64_t next = 0, position = 0;
  for (int i = 3; i < argc; ++i) next = step(module, number(argv[i]), position++);
  for (int64_t left = number(argv[2]); left > 0; --left) {
    printf("%lld\n", (long long)next);
    if (left > 1) next = step(module, next, position++);
  }
  rushlight_free(module);
  return 0;
}
