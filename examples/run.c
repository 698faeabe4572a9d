/* Runs a model that takes one float32 tensor, on ones:  run MODEL.pte */
#include <rushlight/rushlight.h>
#include <stdio.h>
#include <stdlib.h>

static void check(rushlight_status status) {
  if (status == RUSHLIGHT_OK) return;
  fprintf(stderr, "%s\n", rushlight_error());
  exit(1);
}

int main(int argc, char** argv) {
  rushlight_module* module;
  check(rushlight_load(argc > 1 ? argv[1] : "model.pte", NULL, &module));

  rushlight_value input;
  check(rushlight_describe_input(module, "forward", 0, &input));
  float* ones = malloc(rushlight_numel(&input) * sizeof(float));
  for (size_t i = 0; i < rushlight_numel(&input); ++i) ones[i] = 1;
  input.dtype = RUSHLIGHT_FLOAT32;
  input.data = ones;

  rushlight_outputs* outputs;
  check(rushlight_run(module, "forward", &input, 1, 0, &outputs));
  const rushlight_value* output = rushlight_output(outputs, 0);
  if (output == NULL || output->dtype != RUSHLIGHT_FLOAT32) return 1;
  for (size_t i = 0; i < rushlight_numel(output); ++i) printf("%g\n", ((const float*)output->data)[i]);

  rushlight_free_outputs(outputs);
  rushlight_free(module);
  free(ones);
  return 0;
}
