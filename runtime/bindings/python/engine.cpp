#include "runtime/generation/engine.h"

#include <pybind11/stl.h>

#include <limits>
#include <memory>
#include <vector>

#include "runtime/bindings/python/bindings.h"
#include "runtime/bindings/python/guide.h"
#include "runtime/bindings/python/interrupts.h"
#include "runtime/bindings/python/loading.h"

namespace rushlight::python {
namespace {

using generation::Engine;
using generation::Stream;
using generation::Token;

// A stream that any thread may close, even while another reads it.
class Reader {
 public:
  explicit Reader(Stream stream) : stream_(new Stream(std::move(stream)), drop) {}

  // Nothing is returned, since Ctrl-C could come between the return and the use of the token.
  void read(py::list into, double timeout) const {
    const std::shared_ptr<Stream> stream = stream_;
    if (stream == nullptr) return into.append("closed");
    Interrupts interrupts(std::numeric_limits<double>::infinity());
    const auto next = without_gil([&] { return stream->next(timeout, &interrupts); });
    if (next.ok()) {
      std::optional<py::error_scope> kept;
      if (PyErr_Occurred() != nullptr) kept.emplace();
      into.append(*next ? to_tuple(**next) : reason_of(*stream));
    }
    check(next.status());
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  }

  void step(double timeout) const {
    const std::shared_ptr<Stream> stream = stream_;
    if (stream == nullptr) return;
    Interrupts interrupts(std::numeric_limits<double>::infinity());
    check(without_gil([&] { return stream->step(timeout, &interrupts); }));
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  }

  // It keeps the GIL, which nobody asks for while holding the engine's mutex.
  bool is_ready() const { return stream_ == nullptr || stream_->is_ready(); }

  py::tuple progress() const {
    const std::shared_ptr<Stream> stream = stream_;
    const generation::Progress now = stream == nullptr ? last_ : progress_of(*stream);
    return py::make_tuple(now.reused_tokens, now.chosen_tokens, now.guessed_tokens, now.prefill_seconds,
                          now.decode_seconds);
  }

  void close() {
    const std::shared_ptr<Stream> stream = std::move(stream_);
    if (stream == nullptr) return;
    last_ = without_gil([&] {
      stream->close();
      return stream->progress();
    });
  }

 private:
  // The pointer is only ever copied or let go with the GIL.
  static void drop(Stream* stream) {
    without_gil([&] {
      delete stream;
      return true;
    });
  }

  static generation::Progress progress_of(const Stream& stream) {
    return without_gil([&] { return stream.progress(); });
  }

  static py::object reason_of(const Stream& stream) {
    const generation::Finish finish = progress_of(stream).finish;
    if (finish == generation::Finish::NotYet) return py::str("closed");
    if (finish == generation::Finish::Stop) return py::str("stop");
    return py::str(finish == generation::Finish::Context ? "context" : "max_tokens");
  }

  static py::object to_tuple(const generation::Choice& choice) {
    py::dict likeliest;
    for (const auto& [token, logprob] : choice.likeliest) likeliest[py::int_(token)] = logprob;
    return py::make_tuple(choice.token, choice.logprob, likeliest);
  }

  std::shared_ptr<Stream> stream_;
  generation::Progress last_;
};

generation::Sampling overridden(generation::Sampling sampling, const py::dict& given) {
  const auto take = [&](const char* name, auto& setting) {
    if (given.contains(name)) setting = py::cast<std::decay_t<decltype(setting)>>(given[name]);
  };
  take("max_tokens", sampling.max_new_tokens);
  take("temperature", sampling.temperature);
  take("top_k", sampling.top_k);
  take("top_p", sampling.top_p);
  take("min_p", sampling.min_p);
  take("seed", sampling.seed);
  take("repetition_penalty", sampling.repetition_penalty);
  take("presence_penalty", sampling.presence_penalty);
  take("frequency_penalty", sampling.frequency_penalty);
  take("logit_bias", sampling.logit_bias);
  take("logprobs", sampling.logprobs);
  return sampling;
}

std::unique_ptr<Reader> start_stream(Engine& engine, std::vector<Token> prompt, py::handle source,
                                     const py::dict& sampling, std::vector<Token> stops, const py::object& guide,
                                     bool speculates) {
  generation::Request request;
  request.prompt = std::move(prompt);
  if (!source.is_none()) {
    const std::optional<Value> value = to_value(source, request.source.emplace());
    if (!value || !value->is_tensor()) throw py::type_error("expected an array as the source");
  }
  request.sampling = overridden(engine.description().sampling, sampling);
  request.max_tokens = check(token_limit(request.sampling, request.prompt.size()));
  request.stop_tokens = std::move(stops);
  if (!guide.is_none()) request.guide = std::make_unique<PythonGuide>(guide);
  request.speculates = speculates;
  return std::make_unique<Reader>(check(without_gil([&] { return engine.start(std::move(request)); })));
}

py::object describe_source(const Engine& engine) {
  if (engine.description().decoder_start.empty()) return py::none();
  const TensorInfo most =
      check(check(engine.program().method_meta("encode"), "LoadError").input_tensor(0), "LoadError");
  return py::make_tuple(numpy_dtype(most.dtype), std::vector<int64_t>(most.sizes.begin(), most.sizes.end()));
}

py::tuple cache_usage(Engine& engine) {
  const generation::CacheUsage usage = without_gil([&] { return engine.usage(); });
  return py::make_tuple(usage.capacity_tokens, usage.running_sequences, usage.waiting_sequences, usage.used_bytes,
                        usage.kept_bytes);
}

std::shared_ptr<Engine> load_engine(const Files& files, int threads, size_t memory_limit, size_t cache_tokens) {
  const InstanceOptions options = builtin_options(threads, memory_limit);
  return check(without_gil([&] { return Engine::load(files.file, options, cache_tokens); }), "LoadError");
}

}  // namespace

void bind_engine(py::module_& module) {
  py::class_<Reader>(module, "Stream")
      .def("read", &Reader::read)
      .def("step", &Reader::step)
      .def("is_ready", &Reader::is_ready)
      .def("progress", &Reader::progress)
      .def("close", &Reader::close);
  py::class_<Engine, std::shared_ptr<Engine>>(module, "Engine")
      .def("metadata", [](const Engine& engine) { return user_metadata(engine.program()); })
      .def("source", describe_source)
      .def("usage", cache_usage)
      .def("start", start_stream);
  module.def("load_engine", load_engine);
}

}  // namespace rushlight::python
