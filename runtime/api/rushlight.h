/* Runs .pte files from C. The ABI is stable: later releases add functions, and fields at the end of a struct
 * that has a `size`. */
#ifndef RUSHLIGHT_H
#define RUSHLIGHT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define RUSHLIGHT_EXTERN extern "C"
#else
#define RUSHLIGHT_EXTERN
#endif

/* On Windows, define RUSHLIGHT_STATIC to link the static library; its CMake target does. Paths are UTF-8 there too. */
#if !defined(_WIN32)
#define RUSHLIGHT_API RUSHLIGHT_EXTERN __attribute__((visibility("default")))
#elif defined(RUSHLIGHT_STATIC)
#define RUSHLIGHT_API RUSHLIGHT_EXTERN
#else
#define RUSHLIGHT_API RUSHLIGHT_EXTERN __declspec(dllimport)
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
/* Has rushlight_error give a copy of this, for a library that is built on this one. */
RUSHLIGHT_API void rushlight_set_error(const char* message);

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
  size_t cache_tokens; /* How many tokens an engine's streams may hold together; 0 for the default. */
} rushlight_options;

#define RUSHLIGHT_DEFAULT_OPTIONS {sizeof(rushlight_options), 0, 0, NULL, NULL, 0, NULL, 0, 0}

/* A loaded program and its state. Any thread may use it; they take turns. */
typedef struct rushlight_module rushlight_module;
/* The results of one run. They belong to the caller, and may outlast the module. */
typedef struct rushlight_outputs rushlight_outputs;

RUSHLIGHT_API rushlight_status rushlight_load(const char* path, const rushlight_options* options,
                                              rushlight_module** module);
/* Copies the bytes. */
RUSHLIGHT_API rushlight_status rushlight_load_bytes(const void* bytes, size_t size, const rushlight_options* options,
                                                    rushlight_module** module);
/* Loads `size` bytes of an open file from `offset`, or with 0 all the rest, such as what Android's
 * AAsset_openFileDescriptor64 gives. The descriptor keeps its position, and may be closed afterwards. */
RUSHLIGHT_API rushlight_status rushlight_load_descriptor(int descriptor, uint64_t offset, uint64_t size,
                                                         const rushlight_options* options, rushlight_module** module);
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

/* ---- Generation ---- */

/* A language model with its key-value cache. It takes and gives token ids. Any thread may use it. It has no thread of
 * its own: whoever reads a stream computes the next tokens of all streams. */
typedef struct rushlight_engine rushlight_engine;

RUSHLIGHT_API rushlight_status rushlight_engine_load(const char* path, const rushlight_options* options,
                                                     rushlight_engine** engine);
/* Copies the bytes. */
RUSHLIGHT_API rushlight_status rushlight_engine_load_bytes(const void* bytes, size_t size,
                                                           const rushlight_options* options, rushlight_engine** engine);
/* As rushlight_load_descriptor. */
RUSHLIGHT_API rushlight_status rushlight_engine_load_descriptor(int descriptor, uint64_t offset, uint64_t size,
                                                                const rushlight_options* options,
                                                                rushlight_engine** engine);
RUSHLIGHT_API void rushlight_engine_free(rushlight_engine* engine);
/* As rushlight_metadata. The key "rushlight.tokenizer" has the model's tokenizer.json. */
RUSHLIGHT_API const char* rushlight_engine_metadata(const rushlight_engine* engine, const char* key);

/* Set `size` before the call that fills it in. */
typedef struct rushlight_engine_info {
  size_t size;                /* Of this struct. */
  size_t context;             /* The most tokens in a sequence. */
  size_t vocabulary;          /* How many ids the model takes; 0 if the file does not say. */
  const int32_t* stop_tokens; /* The model's own. They last as long as the engine. */
  size_t num_stop_tokens;
  int32_t has_encoder;
  /* The cache, now. */
  size_t cache_tokens;
  size_t running_streams;
  size_t waiting_streams;
  size_t used_bytes; /* By running streams. */
  size_t kept_bytes; /* For later prompts that start in the same way. */
} rushlight_engine_info;

RUSHLIGHT_API rushlight_status rushlight_engine_describe(rushlight_engine* engine, rushlight_engine_info* info);

/* A token with its bias, or its log-probability. */
typedef struct rushlight_score {
  int32_t token;
  float value;
} rushlight_score;

/* Start from RUSHLIGHT_DEFAULT_REQUEST, or pass NULL. Fields mean what the arguments of Python's `generate` do. One
 * that is RUSHLIGHT_UNSET has the model's own setting, if there is one. Arrays and the source are copied. */
typedef struct rushlight_request {
  size_t size; /* Of this struct. */
  /* These start as RUSHLIGHT_UNSET. */
  int64_t max_tokens;
  int64_t min_tokens; /* The model's own stop tokens can't come before so many. */
  double temperature;
  int64_t top_k; /* 0 for all. */
  double top_p;
  double min_p;
  double repetition_penalty;
  int64_t no_repeat_ngram_size;
  int64_t seed;
  int64_t logprobs; /* How many of the likeliest tokens rushlight_stream_logprobs lists. */
  /* This starts as 1. Whether to guess tokens from the sequence's own n-grams, which changes the speed alone. */
  int32_t speculate;
  /* The rest start as 0. */
  double presence_penalty;
  double frequency_penalty;
  const rushlight_score* logit_bias;
  size_t num_logit_bias;
  const int32_t* stop_tokens; /* Besides the model's own. */
  size_t num_stop_tokens;
  const rushlight_value* source; /* An encoder's input, such as Whisper's features. */
  /* For a grammar. `mask` clears the bits of the tokens that may not come next: token t is bit t % 32 of word t / 32.
   * It returns NULL, or a message that ends this stream alone. `accept` is told each token but a stop token, and
   * returns whether the answer ends with it. Any thread that reads one of the engine's streams calls them, one call
   * at a time, until this stream is stopped or freed. They may not throw, or use the engine or its streams. */
  const char* (*mask)(uint32_t* allowed, size_t num_words, void* user);
  int (*accept)(int32_t token, void* user);
  void* user;
} rushlight_request;

#define RUSHLIGHT_UNSET (-1)
#define RUSHLIGHT_DEFAULT_REQUEST \
  {sizeof(rushlight_request), -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, 1, 0, 0, NULL, 0, NULL, 0, NULL, NULL, NULL, NULL}

/* The answer to one prompt. It serves one thread at a time, and may outlast the engine. */
typedef struct rushlight_stream rushlight_stream;

/* Checks the request, and computes nothing. A model with an encoder takes the prompt as that one's input. If the
 * request has a source, the prompt is instead how the answer begins, and may be empty. */
RUSHLIGHT_API rushlight_status rushlight_engine_start(rushlight_engine* engine, const int32_t* prompt, size_t length,
                                                      const rushlight_request* request, rushlight_stream** stream);
/* Gives the next token, a stop token included, or -1 after the last. `timeout` is the most seconds for one step of the
 * engine; 0 for none. The stream can be read again after RUSHLIGHT_TIMED_OUT, and after no other failure of a step. */
RUSHLIGHT_API rushlight_status rushlight_stream_next(rushlight_stream* stream, double timeout, int32_t* token);
/* The model's own log-probability of the token that was read last, and the likeliest tokens in its place, best first.
 * They last until the next is read. Any of the three may be NULL. Fails unless the request asked for them. */
RUSHLIGHT_API rushlight_status rushlight_stream_logprobs(const rushlight_stream* stream, float* logprob,
                                                         const rushlight_score** likeliest, size_t* count);
/* Both end the answer, and free what it holds of the cache. After the first, its progress says RUSHLIGHT_STOPPED. */
RUSHLIGHT_API void rushlight_stream_stop(rushlight_stream* stream);
RUSHLIGHT_API void rushlight_stream_free(rushlight_stream* stream);

typedef enum rushlight_finish {
  RUSHLIGHT_UNFINISHED = 0,
  RUSHLIGHT_STOPPED = 1,
  RUSHLIGHT_AT_MAX_TOKENS = 2,
  RUSHLIGHT_AT_END_OF_CONTEXT = 3
} rushlight_finish;

/* Set `size` before the call that fills it in. */
typedef struct rushlight_progress {
  size_t size;           /* Of this struct. */
  int32_t finish;        /* A rushlight_finish. */
  size_t reused_tokens;  /* Those of the prompt that were in the cache. */
  size_t chosen_tokens;  /* Read or not. */
  size_t guessed_tokens; /* Those among them that speculation spared a step. */
  /* The time of the steps that the stream was in, up to its first token and after that. */
  double prefill_seconds;
  double decode_seconds;
} rushlight_progress;

RUSHLIGHT_API rushlight_status rushlight_stream_progress(const rushlight_stream* stream, rushlight_progress* progress);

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
