/* Uses no C library, so that it builds without Microsoft's headers. It ends with 42, or with the step that failed. */
#include <rushlight/rushlight.h>

#ifdef __cplusplus
extern "C" {
#endif

/* MSVC's objects ask the C library for this. */
int _fltused = 0;

static float x[2] = {1.5f, -4};
static rushlight_options options = RUSHLIGHT_DEFAULT_OPTIONS;
static rushlight_value input = {RUSHLIGHT_TENSOR, RUSHLIGHT_FLOAT32, 1, {2}, x, NULL, 0, 0};

int start(void) {
  rushlight_module* module;
  rushlight_outputs* outputs;
  const float* y;
  options.threads = 1;
  /* The name in the code page 1252, and then in UTF-8. */
  if (rushlight_load("m\366del.pte", &options, &module) != RUSHLIGHT_INVALID_ARGUMENT) return 1;
  if (rushlight_load("m\303\266del.pte", &options, &module) != RUSHLIGHT_OK) return 2;
  if (rushlight_run(module, "forward", &input, 1, 60.0, &outputs) != RUSHLIGHT_OK) return 3;
  y = (const float*)rushlight_output(outputs, 0)->data;
  if (y[0] != 3 || y[1] != -8) return 4;
  rushlight_free_outputs(outputs);
  rushlight_free(module);
  return 42;
}

#ifdef __cplusplus
}
#endif
