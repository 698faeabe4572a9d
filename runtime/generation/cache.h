#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/executor/instance.h"
#include "runtime/generation/sequence.h"
#include "runtime/kernels/fused/sequences.h"

namespace rushlight::generation {

// Where sequences keep what the model remembers of them, and how a run of the model finds that.
class Cache : protected kernels::Batch {
 public:
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;
  virtual ~Cache() = default;

  // The most rows of logits that a run gives. With only one, a run has one sequence and no guesses.
  virtual size_t most_logit_rows() const = 0;
  // Whether a sequence of that many tokens would fit if it were alone.
  virtual bool could_hold(size_t count) const = 0;
  // Gives a sequence a place, and sets `computed` to what it can reuse. Returns false if there is no room now.
  virtual Result<bool> admit(Sequence& sequence) = 0;
  // Makes room for its first `count` tokens, or returns false.
  virtual Result<bool> grow(Sequence& sequence, size_t count) = 0;
  // Is told that `computed` has grown.
  virtual void commit(Sequence& sequence) = 0;
  // Is told that a run of the sequence failed. Returns whether what it had computed before still holds.
  virtual bool recover(Sequence& sequence, bool was_interrupted) = 0;
  // What the sequence has computed may be kept for others.
  virtual void release(Sequence& sequence) = 0;
  // Sets the capacity and the bytes.
  virtual void report(CacheUsage& usage) const = 0;

  // Runs the model, and returns [rows, vocabulary]: a row for each piece that wants logits, and for each guess.
  // Only `report` may be called meanwhile.
  Result<Tensor> run(Span<const Piece> pieces, Watchdog& watchdog);

 protected:
  // Default capacities are so many contexts, and what is kept for reuse alone so many.
  static constexpr size_t kUsualContexts = 16;
  static constexpr size_t kKeptContexts = 2;

  struct Entry {
    Instance* instance;
    int64_t start;  // The argument of `forward`.
  };

  Cache(const Description& description, const InstanceOptions& options);

  // The caller's, with this as the batch of the operators that take one.
  const InstanceOptions& options() const { return options_; }
  // Gets a run ready. It holds no lock of the instance.
  virtual Result<Entry> enter(Span<const Piece> pieces, Watchdog& watchdog) = 0;

  const Description& model_;

 private:
  void lay_out(Span<const Piece> pieces);

  std::vector<Operator> own_operators_;
  std::vector<Span<const Operator>> tables_;
  InstanceOptions options_;
  std::vector<int64_t> ids_, positions_, lengths_, wanted_rows_;
  std::vector<float> logits_;
};

}  // namespace rushlight::generation
