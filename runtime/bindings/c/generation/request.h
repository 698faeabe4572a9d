#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/api/rushlight.h"
#include "runtime/generation/description.h"
#include "runtime/generation/request.h"

namespace rushlight::c {

// A request's callbacks. Another thread's step can outlast the stream, and `user` need not.
class Callbacks {
 public:
  explicit Callbacks(const rushlight_request& request)
      : mask_(request.mask), accept_(request.accept), user_(request.user) {}

  // As a Guide's.
  Result<bool> restrict(Span<uint32_t> allowed);
  bool accept(generation::Token token);
  // Waits for a call that is under way, and makes no more.
  void close();

 private:
  std::mutex mutex_;
  decltype(rushlight_request::mask) mask_;
  decltype(rushlight_request::accept) accept_;
  void* user_;
};

struct ReadRequest {
  generation::Request request;
  std::vector<int64_t> source_ids;       // The memory of a source that was given as the prompt.
  std::shared_ptr<Callbacks> callbacks;  // Null if there are none.
};

// The model's own settings, with the caller's in their place.
Result<ReadRequest> read_request(const generation::Description& model, Span<const int32_t> prompt,
                                 const rushlight_request* request);

}  // namespace rushlight::c
