#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/generation/cache.h"
#include "runtime/generation/sequence.h"
#include "runtime/generation/speculation.h"

namespace rushlight::generation {

// One run of the model, and the choice of tokens from its logits.
struct Step {
  std::vector<Piece> pieces;
  size_t rows = 0;
  size_t logit_rows = 0;
  double model_seconds = 0;
  double seconds = 0;
};

// Decides who is in each step. Every running sequence gets its next token, and prompts fill the rest of a chunk.
// When the cache is full, the youngest sequence gives up its place, and is later computed again.
class Scheduler {
 public:
  Scheduler(const Description& description, std::unique_ptr<Cache> cache)
      : model_(description), cache_(std::move(cache)) {}

  void add(std::shared_ptr<Sequence> sequence) { sequences_.push_back(std::move(sequence)); }
  // Lets go of the sequences that are over or were dropped, and returns them. Not during a step.
  std::vector<std::shared_ptr<Sequence>> sweep();
  CacheUsage usage() const;

  // A step is these three, in turn. Only `run` takes long, and only `add` and `usage` may be called meanwhile.
  Step plan();
  Status run(Step& step, Watchdog& watchdog);
  void conclude(Step& step, Status outcome, bool was_interrupted);

 private:
  void plan_together(Step& step);
  void plan_alone(Step& step);
  void admit_waiting(Step& step);
  void add_guesses(Step& step);
  bool admit(Sequence& sequence);
  bool add_piece(Step& step, Sequence& sequence, size_t most_rows);
  void release(Sequence& sequence);
  void refuse(Sequence& sequence, Status reason);
  Status lack_of_room(const Sequence& sequence) const;
  std::vector<Sequence*> those(bool are_running) const;

  const Description& model_;
  std::vector<std::shared_ptr<Sequence>> sequences_;  // Oldest first.
  std::unique_ptr<Cache> cache_;
  GuessCost guess_cost_;
  uint64_t steps_ = 0;
};

}  // namespace rushlight::generation
