/* Runs .pte files from C. The ABI is stable: later releases add functions, and fields at the end of the options. */
#ifndef RUSHLIGHT_H
#define RUSHLIGHT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define RUSHLIGHT_API extern "C" __attribute__((visibility("default")))
#else
#define RUSHLIGHT_API __attribute__((visibility("default")))
#endif

#define RUSHLIGHT_MAX_RANK 16

/* ---- Errors ---- */

typedef enum rushlight_status {
  RUSHLIGHT_OK = 0,
  RUSHLIGHT_INTERNAL = 1,
  RUSHLIGHT_INVALID_STATE = 2,
  RUSHLIGHT_NOT_SUPPORTED = 3,
  RUSHLIGHT_INVALID_ARGUMENT = 4,
  RUSHLIGHT_OPERATOR_MISSING = 5,
  RUSHLIGHT_NOT_FOUND = 6,
  RUSHLIGHT_OUT_OF_MEMORY = 7,
  RUSHLIGHT_ACCESS_FAILED = 8,
  RUSHLIGHT_INVALID_PROGRAM = 9,
  RUSHLIGHT_INVALID_DATA_FILE = 10,
  RUSHLIGHT_TIMED_OUT = 11,
  RUSHLIGHT_NOT_FINITE = 12
} rushlight_status;

/* What went wrong in this thread's last call, if that failed. It lasts until the thread's next call. */
RUSHLIGHT_API const char* rushlight_error(void);

/* ---- Values ---- */

typedef enum rushlight_kind {
  RUSHLIGHT_TENSOR = 0,
  RUSHLIGHT_INTEGER = 1,
  RUSHLIGHT_REAL = 2,
  RUSHLIGHT_BOOLEAN = 3,
  RUSHLIGHT_STRING = 4,
  RUSHLIGHT_NONE = 5
} rushlight_kind;

typedef enum rushlight_dtype {
  RUSHLIGHT_UINT8 = 0,
  RUSHLIGHT_INT8 = 1,
  RUSHLIGHT_INT16 = 2,
  RUSHLIGHT_INT32 = 3,
  RUSHLIGHT_INT64 = 4,
  RUSHLIGHT_FLOAT16 = 5,
  RUSHLIGHT_FLOAT32 = 6,
  RUSHLIGHT_FLOAT64 = 7,
  RUSHLIGHT_COMPLEX64 = 9,
  RUSHLIGHT_COMPLEX128 = 10,
  RUSHLIGHT_BOOL = 11,
  RUSHLIGHT_BFLOAT16 = 15,
  RUSHLIGHT_UINT16 = 27,
  RUSHLIGHT_UINT32 = 28,
  RUSHLIGHT_UINT64 = 29
} rushlight_dtype;

/* An input, an output or a kernel's argument. It owns nothing. Leave the fields that its kind does not use zero. */
typedef struct rushlight_value {
  int32_t kind;  /* A rushlight_kind. */
  int32_t dtype; /* A rushlight_dtype. */
  int32_t rank;
  int64_t sizes[RUSHLIGHT_MAX_RANK];
  void* data;             /* A tensor's elements, or a string that ends in a zero. */
  const int64_t* strides; /* In elements; NULL for row-major order. */
  int64_t integer;        /* Also a boolean. In a number that comes from rushlight, both of these are set. */
  double real;
} rushlight_value;

/* A tensor's number of elements, and the bytes that they take in row-major order. 0 if it is not a sound tensor. */
RUSHLIGHT_API size_t rushlight_numel(const rushlight_value* tensor);
RUSHLIGHT_API size_t rushlight_nbytes(const rushlight_value* tensor);

/* ---- Kernels for an app's own operators ---- */

/* Gets the operator's arguments in its schema's order, with the outputs last. Every tensor is in row-major order.
 * Returns NULL, or a message that says what is wrong. It may not throw. */
typedef const char* (*rushlight_kernel_step)(rushlight_value* args, void* user);

typedef struct rushlight_kernel {
  const char* name; /* With its overload: "myapp::scale.out". It takes the place of a built-in one of that name. */
  /* A letter for each argument: T tensor, n number, s string, D up to 16 ints (as an int64 tensor), O output.
   * A ? after a letter allows None. */
  const char* signature;
  /* Checks the arguments, dtypes included, and sets each output's rank and sizes. Tensors have no data yet. */
  rushlight_kernel_step infer;
  rushlight_kernel_step run;
  void* user;
} rushlight_kernel;

/* ---- Modules ---- */

/* Start from RUSHLIGHT_DEFAULT_OPTIONS, or pass NULL. */
typedef struct rushlight_options {
  size_t size;                     /* Of this struct, which tells a later release which fields the caller knows. */
  int32_t threads;                 /* The most that a run uses; 0 for the cores that the process may use. */
  size_t memory_limit;             /* In bytes, apart from the files themselves; 0 for none. */
  const char* data_path;           /* The .ptd file of a program that was saved without its weights. */
  const rushlight_kernel* kernels; /* These must outlast the module. */
  size_t num_kernels;
  const char* const* data_paths; /* More .ptd files, if the weights are in several. */
  size_t num_data_paths;
} rushlight_options;

#define RUSHLIGHT_DEFAULT_OPTIONS {sizeof(rushlight_options), 0, 0, NULL, NULL, 0, NULL, 0}

/* A loaded program and its state. Any thread may use it; they take turns. */
typedef struct rushlight_module rushlight_module;
/* The results of one run. They belong to the caller, and may outlast the module. */
typedef struct rushlight_outputs rushlight_outputs;

RUSHLIGHT_API rushlight_status rushlight_load(const char* path, const rushlight_options* options,
                                              rushlight_module** module);
/* Copies the bytes. */
RUSHLIGHT_API rushlight_status rushlight_load_bytes(const void* bytes, size_t size, const rushlight_options* options,
                                                    rushlight_module** module);
/* Another module that shares the weights and can run at the same time. It has random numbers of its own.
 * Its state starts afresh, but a module that trains gives it a copy of its own. */
RUSHLIGHT_API rushlight_status rushlight_spawn(const rushlight_module* module, rushlight_module** other);
RUSHLIGHT_API void rushlight_free(rushlight_module* module);

/* These two return NULL past the last method, and for a key that `export` was not given. */
RUSHLIGHT_API const char* rushlight_method_name(const rushlight_module* module, size_t index);
RUSHLIGHT_API const char* rushlight_metadata(const rushlight_module* module, const char* key);
/* An input's kind and, for a tensor, its dtype and largest sizes. Fails past the last input. */
RUSHLIGHT_API rushlight_status rushlight_describe_input(const rushlight_module* module, const char* method,
                                                        size_t index, rushlight_value* input);
/* NULL past the last one, and where the file has no name: a stripped file has none for its inputs, and an output has
 * one only if the model returns it under a key. */
RUSHLIGHT_API const char* rushlight_input_name(const rushlight_module* module, const char* method, size_t index);
RUSHLIGHT_API const char* rushlight_output_name(const rushlight_module* module, const char* method, size_t index);

/* Inputs are only read, unless the model changes them in place; such a one may overlap no other. ExecuTorch's files
 * also return its new value, ahead of their results. `timeout` is in seconds; 0 for none. */
RUSHLIGHT_API rushlight_status rushlight_run(rushlight_module* module, const char* method,
                                             const rushlight_value* inputs, size_t num_inputs, double timeout,
                                             rushlight_outputs** outputs);
/* The same, with the inputs in any order: `names` has the name of each. */
RUSHLIGHT_API rushlight_status rushlight_run_named(rushlight_module* module, const char* method,
                                                   const char* const* names, const rushlight_value* inputs,
                                                   size_t num_inputs, double timeout, rushlight_outputs** outputs);
RUSHLIGHT_API size_t rushlight_num_outputs(const rushlight_outputs* outputs);
/* NULL past the last one. A tensor is in row-major order. */
RUSHLIGHT_API const rushlight_value* rushlight_output(const rushlight_outputs* outputs, size_t index);
RUSHLIGHT_API void rushlight_free_outputs(rushlight_outputs* outputs);

/* The state is what the model keeps from one run to the next. A snapshot takes exactly rushlight_state_size() bytes.
 * After a run that failed once it had begun to write the state, runs fail until a reset or a restore. */
RUSHLIGHT_API rushlight_status rushlight_reset(rushlight_module* module);
RUSHLIGHT_API size_t rushlight_state_size(const rushlight_module* module);
RUSHLIGHT_API rushlight_status rushlight_snapshot(rushlight_module* module, void* buffer, size_t size);
RUSHLIGHT_API rushlight_status rushlight_restore(rushlight_module* module, const void* buffer, size_t size);
/* Starts the model's random numbers as torch.manual_seed does. Until then the system seeds them. */
RUSHLIGHT_API rushlight_status rushlight_seed(rushlight_module* module, uint64_t seed);

/* ---- Training ---- */

typedef enum rushlight_optimizer_kind { RUSHLIGHT_SGD = 0, RUSHLIGHT_ADAMW = 1 } rushlight_optimizer_kind;

/* torch.optim's arguments. Start from RUSHLIGHT_DEFAULT_SGD or RUSHLIGHT_DEFAULT_ADAMW, which have its defaults. */
typedef struct rushlight_optimizer {
  size_t size;  /* Of this struct. */
  int32_t kind; /* A rushlight_optimizer_kind. */
  int32_t maximize;
  double lr;
  double weight_decay;
  double max_grad_norm; /* Clips as torch.nn.utils.clip_grad_norm_ does; 0 for no clipping. */
  /* SGD's own. */
  double momentum;
  double dampening;
  int32_t nesterov;
  /* AdamW's own. */
  int32_t amsgrad;
  double beta1;
  double beta2;
  double eps;
} rushlight_optimizer;

#define RUSHLIGHT_DEFAULT_SGD {sizeof(rushlight_optimizer), RUSHLIGHT_SGD, 0, 1e-3, 0, 0, 0, 0, 0, 0, 0, 0, 0}
#define RUSHLIGHT_DEFAULT_ADAMW \
  {sizeof(rushlight_optimizer), RUSHLIGHT_ADAMW, 0, 1e-3, 1e-2, 0, 0, 0, 0, 0, 0.9, 0.999, 1e-8}

/* Trains a module's `forward`, from export_training, in place: the module's other methods see each update at once.
 * Any thread may use it, and it may outlast the module. */
typedef struct rushlight_trainer rushlight_trainer;

RUSHLIGHT_API rushlight_status rushlight_trainer_create(rushlight_module* module, const rushlight_optimizer* optimizer,
                                                        rushlight_trainer** trainer);
RUSHLIGHT_API void rushlight_trainer_free(rushlight_trainer* trainer);
/* Gives the loss from before the update. A step that fails changes no weight; it fails with RUSHLIGHT_NOT_FINITE if
 * it meets or would make a NaN or an infinity. `timeout` is in seconds; 0 for none. */
RUSHLIGHT_API rushlight_status rushlight_trainer_step(rushlight_trainer* trainer, const rushlight_value* inputs,
                                                      size_t num_inputs, double timeout, double* loss);
RUSHLIGHT_API rushlight_status rushlight_trainer_set_lr(rushlight_trainer* trainer, double lr);
/* Any of the three may be NULL. `grad_norm` is that of the last step, before clipping. */
RUSHLIGHT_API rushlight_status rushlight_trainer_progress(rushlight_trainer* trainer, int64_t* steps, double* lr,
                                                          double* grad_norm);
/* Writes a checkpoint in one step, so that a failure leaves the old file whole. */
RUSHLIGHT_API rushlight_status rushlight_trainer_save(rushlight_trainer* trainer, const char* path);
/* Goes on from a checkpoint bit for bit, with its settings. With `weights_only` the optimizer starts afresh instead. */
RUSHLIGHT_API rushlight_status rushlight_trainer_restore(rushlight_trainer* trainer, const char* path,
                                                         int weights_only);

/* ---- With no heap, threads or file system ---- */

/* One method, which lives in the caller's memory and needs no freeing. It serves one thread at a time. */
typedef struct rushlight_bare rushlight_bare;

/* Uses `bytes` where they are, on a multiple of 16 (64 is faster). They and `memory` must outlast the method.
 * `*memory_size` is how much there is, and becomes how much was taken. Of the options, only the kernels apply. */
RUSHLIGHT_API rushlight_status rushlight_bare_load(const void* bytes, size_t size, const char* method,
                                                   const rushlight_options* options, void* memory, size_t* memory_size,
                                                   rushlight_bare** bare);
/* Tensors among the outputs point into the method's memory until its next run, so copy one to make it an input.
 * After a run that failed once it had begun to write the state, load the method again. */
RUSHLIGHT_API rushlight_status rushlight_bare_run(rushlight_bare* bare, const rushlight_value* inputs,
                                                  size_t num_inputs, rushlight_value* outputs, size_t num_outputs);
/* As rushlight_seed. */
RUSHLIGHT_API rushlight_status rushlight_bare_seed(rushlight_bare* bare, uint64_t seed);

#endif
