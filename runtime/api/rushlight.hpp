// Runs .pte files from C++. This wraps rushlight.h, so it has that stable ABI, and reports failures by throwing.
#pragma once

#include <complex>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "rushlight.h"

// The inline namespace keeps these names apart from the library's inner ones.
namespace rushlight {
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(rushlight_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  rushlight_status status() const { return status_; }

 private:
  rushlight_status status_;
};

inline void check(rushlight_status status) {
  if (status != RUSHLIGHT_OK) throw Error(status, rushlight_error());
}

// C++ has no float16 or bfloat16; for those, fill in a rushlight_value.
template <class T>
constexpr rushlight_dtype dtype_of() {
  if constexpr (std::is_same_v<T, bool>)
    return RUSHLIGHT_BOOL;
  else if constexpr (std::is_unsigned_v<T>)
    return sizeof(T) == 8   ? RUSHLIGHT_UINT64
           : sizeof(T) == 4 ? RUSHLIGHT_UINT32
           : sizeof(T) == 2 ? RUSHLIGHT_UINT16
                            : RUSHLIGHT_UINT8;
  else if constexpr (std::is_same_v<T, float>)
    return RUSHLIGHT_FLOAT32;
  else if constexpr (std::is_same_v<T, double>)
    return RUSHLIGHT_FLOAT64;
  else if constexpr (std::is_same_v<T, std::complex<float>>)
    return RUSHLIGHT_COMPLEX64;
  else if constexpr (std::is_same_v<T, std::complex<double>>)
    return RUSHLIGHT_COMPLEX128;
  else {
    static_assert(std::is_integral_v<T>, "no tensor has elements of this type");
    return sizeof(T) == 8   ? RUSHLIGHT_INT64
           : sizeof(T) == 4 ? RUSHLIGHT_INT32
           : sizeof(T) == 2 ? RUSHLIGHT_INT16
                            : RUSHLIGHT_INT8;
  }
}

// An input or an output. An input refers to the caller's memory; an output keeps its own alive.
class Value {
 public:
  // A tensor in row-major order. A model that changes its input in place writes to `data`.
  template <class T>
  Value(const T* data, const std::vector<int64_t>& sizes) {
    require(sizes.size() <= RUSHLIGHT_MAX_RANK, "a tensor has at most 16 axes");
    raw_.dtype = dtype_of<T>();
    for (const int64_t size : sizes) raw_.sizes[raw_.rank++] = size;
    raw_.data = const_cast<T*>(data);
  }
  template <class T>
  Value(const std::vector<T>& elements, const std::vector<int64_t>& sizes) : Value(elements.data(), sizes) {
    require(numel() == elements.size(), "the sizes do not match the vector's length");
  }
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Value(T number) {
    if constexpr (std::is_floating_point_v<T>) {
      raw_.kind = RUSHLIGHT_REAL;
      raw_.real = number;
    } else {
      raw_.kind = std::is_same_v<T, bool> ? RUSHLIGHT_BOOLEAN : RUSHLIGHT_INTEGER;
      raw_.integer = static_cast<int64_t>(number);
    }
  }
  Value(const rushlight_value& raw, std::shared_ptr<const void> owner = nullptr)
      : raw_(raw), owner_(std::move(owner)) {}

  std::vector<int64_t> sizes() const { return {raw_.sizes, raw_.sizes + raw_.rank}; }
  size_t numel() const { return rushlight_numel(&raw_); }
  // Throws unless this is a tensor of T.
  template <class T>
  const T* data() const {
    require(raw_.kind == RUSHLIGHT_TENSOR && raw_.dtype == dtype_of<T>(), "the value is not a tensor of that type");
    return static_cast<const T*>(raw_.data);
  }
  // For the kind, the dtype, and values that are not tensors.
  const rushlight_value& raw() const { return raw_; }
  static std::vector<rushlight_value> raw(const std::vector<Value>& values) {
    std::vector<rushlight_value> all;
    all.reserve(values.size());
    for (const Value& value : values) all.push_back(value.raw());
    return all;
  }

 private:
  static void require(bool condition, const char* message) {
    if (!condition) throw Error(RUSHLIGHT_INVALID_ARGUMENT, message);
  }

  rushlight_value raw_ = {};
  std::shared_ptr<const void> owner_;
};

struct Options : rushlight_options {
  Options() : rushlight_options RUSHLIGHT_DEFAULT_OPTIONS {}
};

// A model within an open file, as for rushlight_load_descriptor.
struct Descriptor {
  int number;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// A loaded program and its state. Any thread may use it; they take turns.
class Module {
 public:
  explicit Module(const std::string& path, const Options& options = {})
      : Module([&](rushlight_module** made) { return rushlight_load(path.c_str(), &options, made); }, nullptr) {}
  // Copies the bytes.
  Module(const void* bytes, size_t size, const Options& options = {})
      : Module([&](rushlight_module** made) { return rushlight_load_bytes(bytes, size, &options, made); }, nullptr) {}
  explicit Module(Descriptor file, const Options& options = {})
      : Module(
            [&](rushlight_module** made) {
              return rushlight_load_descriptor(file.number, file.offset, file.size, &options, made);
            },
            nullptr) {}

  // `timeout` is in seconds; 0 for none.
  std::vector<Value> run(const std::string& method, const std::vector<Value>& inputs = {}, double timeout = 0) {
    const std::vector<rushlight_value> raw = Value::raw(inputs);
    rushlight_outputs* results = nullptr;
    check(rushlight_run(get(), method.c_str(), raw.data(), raw.size(), timeout, &results));
    return take(results);
  }
  std::vector<Value> run_named(const std::string& method, const std::map<std::string, Value>& inputs,
                               double timeout = 0) {
    std::vector<const char*> names;
    std::vector<rushlight_value> raw;
    for (const auto& [name, value] : inputs) {
      names.push_back(name.c_str());
      raw.push_back(value.raw());
    }
    rushlight_outputs* results = nullptr;
    check(rushlight_run_named(get(), method.c_str(), names.data(), raw.data(), raw.size(), timeout, &results));
    return take(results);
  }

  std::vector<std::string> methods() const {
    std::vector<std::string> names;
    while (const char* name = rushlight_method_name(get(), names.size())) names.emplace_back(name);
    return names;
  }
  // An input's kind and, for a tensor, its dtype and largest sizes. It has no data.
  Value describe_input(const std::string& method, size_t index) const {
    rushlight_value input;
    check(rushlight_describe_input(get(), method.c_str(), index, &input));
    return input;
  }
  // Both are empty if the file has no names.
  std::vector<std::string> input_names(const std::string& method) const { return names(rushlight_input_name, method); }
  std::vector<std::string> output_names(const std::string& method) const {
    return names(rushlight_output_name, method);
  }
  std::optional<std::string> metadata(const std::string& key) const {
    const char* value = rushlight_metadata(get(), key.c_str());
    return value == nullptr ? std::nullopt : std::optional<std::string>(value);
  }

  void seed(uint64_t number) { check(rushlight_seed(get(), number)); }
  void reset() { check(rushlight_reset(get())); }
  std::vector<uint8_t> snapshot() {
    std::vector<uint8_t> saved(rushlight_state_size(get()));
    check(rushlight_snapshot(get(), saved.data(), saved.size()));
    return saved;
  }
  void restore(const std::vector<uint8_t>& saved) { check(rushlight_restore(get(), saved.data(), saved.size())); }
  // Another module that shares the weights and can run at the same time. It has random numbers of its own.
  // Its state starts afresh, but a module that trains gives it a copy of its own.
  Module spawn() const {
    return {[&](rushlight_module** made) { return rushlight_spawn(get(), made); }, nullptr};
  }

  rushlight_module* get() const { return module_.get(); }

 private:
  template <class Make>
  Module(const Make& make, std::nullptr_t) {
    rushlight_module* made = nullptr;
    check(make(&made));
    module_.reset(made);
  }

  static std::vector<Value> take(rushlight_outputs* results) {
    const std::shared_ptr<rushlight_outputs> owner(results, rushlight_free_outputs);
    std::vector<Value> outputs;
    while (const rushlight_value* output = rushlight_output(results, outputs.size()))
      outputs.emplace_back(*output, owner);
    return outputs;
  }

  std::vector<std::string> names(decltype(rushlight_input_name) name_at, const std::string& method) const {
    std::vector<std::string> all;
    while (const char* name = name_at(get(), method.c_str(), all.size())) all.emplace_back(name);
    return all;
  }

  std::unique_ptr<rushlight_module, void (*)(rushlight_module*)> module_{nullptr, rushlight_free};
};

struct Request : rushlight_request {
  Request() : rushlight_request RUSHLIGHT_DEFAULT_REQUEST {}
};

// The answer to one prompt. It may outlast its engine. Destroying it frees what it holds of the cache.
class Stream {
 public:
  // The next token, a stop token included, or nothing after the last. `timeout` is in seconds for a step; 0 for none.
  std::optional<int32_t> next(double timeout = 0) {
    int32_t token = -1;
    check(rushlight_stream_next(get(), timeout, &token));
    return token < 0 ? std::nullopt : std::optional<int32_t>(token);
  }
  // All tokens that have not been read.
  std::vector<int32_t> rest(double timeout = 0) {
    std::vector<int32_t> tokens;
    while (const std::optional<int32_t> token = next(timeout)) tokens.push_back(*token);
    return tokens;
  }
  void stop() { rushlight_stream_stop(get()); }

  // Of the token that was read last. Both throw unless the request asked for `logprobs`.
  float logprob() const {
    float value = 0;
    check(rushlight_stream_logprobs(get(), &value, nullptr, nullptr));
    return value;
  }
  std::vector<rushlight_score> likeliest() const {
    const rushlight_score* scores = nullptr;
    size_t count = 0;
    check(rushlight_stream_logprobs(get(), nullptr, &scores, &count));
    return {scores, scores + count};
  }
  rushlight_progress progress() const {
    rushlight_progress now = {};
    now.size = sizeof now;
    check(rushlight_stream_progress(get(), &now));
    return now;
  }

  rushlight_stream* get() const { return stream_.get(); }

 private:
  friend class Engine;
  explicit Stream(rushlight_stream* stream) : stream_(stream, rushlight_stream_free) {}

  std::unique_ptr<rushlight_stream, void (*)(rushlight_stream*)> stream_;
};

// A language model with its key-value cache. Any thread may use it, and its streams are computed together.
class Engine {
 public:
  explicit Engine(const std::string& path, const Options& options = {}) {
    rushlight_engine* made = nullptr;
    check(rushlight_engine_load(path.c_str(), &options, &made));
    engine_.reset(made);
  }
  // Copies the bytes.
  Engine(const void* bytes, size_t size, const Options& options = {}) {
    rushlight_engine* made = nullptr;
    check(rushlight_engine_load_bytes(bytes, size, &options, &made));
    engine_.reset(made);
  }
  explicit Engine(Descriptor file, const Options& options = {}) {
    rushlight_engine* made = nullptr;
    check(rushlight_engine_load_descriptor(file.number, file.offset, file.size, &options, &made));
    engine_.reset(made);
  }

  // Computes nothing until a stream is read.
  Stream start(const std::vector<int32_t>& prompt, const Request& request = {}) {
    rushlight_stream* made = nullptr;
    check(rushlight_engine_start(get(), prompt.data(), prompt.size(), &request, &made));
    return Stream(made);
  }

  rushlight_engine_info describe() const {
    rushlight_engine_info now = {};
    now.size = sizeof now;
    check(rushlight_engine_describe(get(), &now));
    return now;
  }
  std::optional<std::string> metadata(const std::string& key) const {
    const char* value = rushlight_engine_metadata(get(), key.c_str());
    return value == nullptr ? std::nullopt : std::optional<std::string>(value);
  }

  rushlight_engine* get() const { return engine_.get(); }

 private:
  std::unique_ptr<rushlight_engine, void (*)(rushlight_engine*)> engine_{nullptr, rushlight_engine_free};
};

struct SGD : rushlight_optimizer {
  explicit SGD(double rate = 1e-3) : rushlight_optimizer RUSHLIGHT_DEFAULT_SGD { lr = rate; }
};

struct AdamW : rushlight_optimizer {
  explicit AdamW(double rate = 1e-3) : rushlight_optimizer RUSHLIGHT_DEFAULT_ADAMW { lr = rate; }
};

// Trains a module's `forward` in place, so that its other methods see each update at once. It may outlast the module.
class Trainer {
 public:
  Trainer(const Module& module, const rushlight_optimizer& optimizer) {
    rushlight_trainer* made = nullptr;
    check(rushlight_trainer_create(module.get(), &optimizer, &made));
    trainer_.reset(made);
  }

  // Returns the loss from before the update. A step that throws changes no weight.
  double step(const std::vector<Value>& batch, double timeout = 0) {
    const std::vector<rushlight_value> raw = Value::raw(batch);
    double loss = 0;
    check(rushlight_trainer_step(get(), raw.data(), raw.size(), timeout, &loss));
    return loss;
  }

  void set_lr(double lr) { check(rushlight_trainer_set_lr(get(), lr)); }
  struct Progress {
    int64_t steps;
    double lr;
    double grad_norm;  // Of the last step, before clipping.
  };
  Progress progress() const {
    Progress now = {};
    check(rushlight_trainer_progress(get(), &now.steps, &now.lr, &now.grad_norm));
    return now;
  }

  void save(const std::string& path) const { check(rushlight_trainer_save(get(), path.c_str())); }
  // With `weights_only` the optimizer starts afresh, and keeps its own settings.
  void restore(const std::string& path, bool weights_only = false) {
    check(rushlight_trainer_restore(get(), path.c_str(), weights_only ? 1 : 0));
  }

  rushlight_trainer* get() const { return trainer_.get(); }

 private:
  std::unique_ptr<rushlight_trainer, void (*)(rushlight_trainer*)> trainer_{nullptr, rushlight_trainer_free};
};

}  // namespace v1
}  // namespace rushlight
