// What src/worker/runtime.ts calls besides the C API.

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <string>

#include "runtime/bindings/c/module.h"
#include "runtime/platform/wasm/host.h"

#define RL_EXPORT extern "C" __attribute__((visibility("default")))

#ifdef __wasm32__
// JavaScript reads and writes these structs by their offsets, in src/worker/layout.ts.
static_assert(sizeof(rushlight_value) == 168 && offsetof(rushlight_value, data) == 144);
static_assert(offsetof(rushlight_options, cache_tokens) == 32 && offsetof(rushlight_progress, reused_tokens) == 8);
static_assert(offsetof(rushlight_request, speculate) == 88 && offsetof(rushlight_request, num_stop_tokens) == 124);
static_assert(offsetof(rushlight_engine_info, has_encoder) == 20);
#endif

namespace rushlight {
namespace {

// JSON, with no more structure than arrays.
class Arrays {
 public:
  void add(int64_t number) { text_ += std::to_string(number) + ","; }

  void add(std::string_view string) {
    constexpr char kDigits[] = "0123456789abcdef";
    text_ += '"';
    for (const unsigned char c : string) {
      if (c >= ' ' && c != '"' && c != '\\') {
        text_ += static_cast<char>(c);
      } else {
        text_ += {'\\', 'u', '0', '0', kDigits[c >> 4], kDigits[c & 15]};
      }
    }
    text_ += "\",";
  }

  void add(const Dims& dims) {
    add_each(dims.size(), [&](size_t i) { add(dims[static_cast<int>(i)]); });
  }

  // One array, of whatever `fill` adds.
  template <class Fill>
  void nest(const Fill& fill) {
    text_ += '[';
    fill();
    if (text_.back() == ',') text_.pop_back();
    text_ += "],";
  }

  template <class AddItem>
  void add_each(size_t count, const AddItem& add_item) {
    nest([&] {
      for (size_t i = 0; i < count; ++i) add_item(i);
    });
  }

  // For the caller to free.
  char* release() const { return strndup(text_.data(), text_.size() - 1); }

 private:
  std::string text_;
};

// The name, the rushlight_kind, the rushlight_dtype and the largest sizes.
void add_value(Arrays& json, std::string_view name, Value::Kind kind, const Result<TensorInfo>& tensor) {
  const Result<rushlight_kind> code = c::to_c(kind);
  json.add(name);
  json.add(code.ok() ? *code : -1);
  json.add(tensor.ok() ? static_cast<int64_t>(tensor->dtype) : -1);
  json.add(tensor.ok() ? tensor->sizes : Dims());
}

void add_method(Arrays& json, const Method& method) {
  const MethodMeta& meta = method.meta();
  json.add(meta.name());
  json.add_each(meta.num_inputs(), [&](size_t i) {
    json.nest([&] {
      add_value(json, meta.input_name(i), *meta.input_kind(i), meta.input_tensor(i));
      json.add(method.input_range(i).first);
      json.add(method.input_range(i).second);
    });
  });
  const size_t first = meta.changed_inputs().size();
  json.add_each(meta.num_outputs() - first, [&](size_t i) {
    json.nest(
        [&] { add_value(json, meta.result_name(i), *meta.output_kind(first + i), meta.output_tensor(first + i)); });
  });
  const Span<const size_t> changed = method.changed_inputs();
  json.add_each(changed.size(), [&](size_t i) { json.add(static_cast<int64_t>(changed[i])); });
}

}  // namespace

// JSON of the methods and of the metadata's entries, which the caller frees.
RL_EXPORT char* rushlight_js_describe(const rushlight_module* module) {
  const Span<Method> methods = module->instance->methods();
  const Program& program = module->instance->program();
  Arrays json;
  json.nest([&] {
    json.add_each(methods.size(), [&](size_t i) { json.nest([&] { add_method(json, methods[i]); }); });
    json.add_each(program.num_user_entries(), [&](size_t i) {
      json.nest([&] {
        json.add(program.user_entry(i).first);
        json.add(program.user_entry(i).second);
      });
    });
  });
  return json.release();
}

RL_EXPORT rushlight_status rushlight_js_create_file(const char* path, size_t size, std::byte** content) {
  const Result<std::byte*> made = create_file(path, size);
  if (made.ok()) *content = *made;
  return c::to_c(made.status());
}

RL_EXPORT void rushlight_js_expect_thread() { expect_thread(); }

RL_EXPORT void rushlight_js_serve_as_thread() { serve_as_thread(); }

}  // namespace rushlight
