#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "runtime/executor/instance.h"
#include "runtime/generation/description.h"
#include "runtime/generation/request.h"

namespace rushlight::generation {

class Engine;
struct Sequence;

// The answer to one request. Destroying it frees what it holds of the cache. It keeps its engine alive.
class Stream {
 public:
  Stream(Stream&&) noexcept = default;
  Stream& operator=(Stream&&) = delete;
  ~Stream();

  // The next token, a stop token included, or nothing after the last. Unless one is ready, this runs steps of the
  // engine, or waits for the thread that does. It fails if a step takes over `timeout` seconds, or if `watchdog` does;
  // the stream can then be read again. After any other failure it can't.
  Result<std::optional<Choice>> next(double timeout, Watchdog* watchdog = nullptr);
  Progress progress() const;

 private:
  friend class Engine;
  Stream(std::shared_ptr<Engine> engine, std::shared_ptr<Sequence> sequence);

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<Sequence> sequence_;
};

// Generates tokens for any number of sequences. Any thread may use it. It has no thread of its own: whoever reads a
// stream runs the steps, for all sequences.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  // `cache_tokens` is how many tokens all sequences may hold together; 0 for the default.
  static Result<std::shared_ptr<Engine>> load(std::shared_ptr<const ProgramFile> file, const InstanceOptions& options,
                                              size_t cache_tokens = 0);
  ~Engine();

  const Program& program() const;
  const Description& description() const;
  // Checks the request, and computes nothing.
  Result<Stream> start(Request request);
  CacheUsage usage();
};

}  // namespace rushlight::generation
