#include "runtime/generation/scheduler.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "runtime/platform/clock.h"

namespace rushlight::generation {
namespace {

// With more rows than this a step is bound by arithmetic, and a guess costs as much as the token that it may save.
constexpr size_t kMostRowsWithGuesses = 8;
// A prompt waits one step for another that is about to compute so many of its tokens.
constexpr size_t kWorthWaitingFor = 16;

size_t pending(const Sequence& sequence) { return sequence.tokens.size() - sequence.computed; }

double seconds_since(int64_t start) { return static_cast<double>(monotonic_nanoseconds() - start) * 1e-9; }

bool computes_start_of(const Piece& piece, const Sequence& other) {
  const std::vector<Token>& own = piece.sequence->tokens;
  const size_t end = piece.start + kWorthWaitingFor;
  return piece.count >= kWorthWaitingFor && end < other.tokens.size() &&
         std::equal(own.data(), own.data() + end, other.tokens.data());
}

// Each guess that the sampler repeats makes the next row's logits good too.
void choose_tokens(Piece& piece, float* logits, size_t vocabulary) {
  for (size_t i = 0; piece.wants_logits && i <= piece.guesses.size(); ++i) {
    Choice choice;
    const Result<Finish> finish = piece.sequence->extend({logits + i * vocabulary, vocabulary}, choice);
    piece.failure = Failure(finish.status());
    if (!finish.ok()) return;
    piece.finish = *finish;
    piece.choices.push_back(std::move(choice));
    if (*finish != Finish::NotYet || (i < piece.guesses.size() && piece.guesses[i] != piece.choices[i].token)) return;
  }
}

}  // namespace

std::vector<std::shared_ptr<Sequence>> Scheduler::sweep() {
  const auto has_ended = [](const std::shared_ptr<Sequence>& own) { return own->is_over() || own->is_dropped; };
  std::vector<std::shared_ptr<Sequence>> ended;
  std::copy_if(sequences_.begin(), sequences_.end(), std::back_inserter(ended), has_ended);
  sequences_.erase(std::remove_if(sequences_.begin(), sequences_.end(), has_ended), sequences_.end());
  for (const std::shared_ptr<Sequence>& sequence : ended) release(*sequence);
  return ended;
}

CacheUsage Scheduler::usage() const {
  CacheUsage usage;
  usage.running_sequences = those(true).size();
  usage.waiting_sequences = those(false).size();
  cache_->report(usage);
  return usage;
}

Step Scheduler::plan() {
  Step step;
  ++steps_;
  for (const std::shared_ptr<Sequence>& sequence : sequences_) {
    if (sequence->must_switch_rope()) release(*sequence);
    if (!cache_->could_hold(sequence->tokens.size())) refuse(*sequence, lack_of_room(*sequence));
  }
  cache_->most_logit_rows() > 1 ? plan_together(step) : plan_alone(step);
  return step;
}

void Scheduler::plan_together(Step& step) {
  std::vector<Sequence*> running = those(true);
  const auto suspect = std::find_if(running.begin(), running.end(), [](Sequence* own) { return own->runs_alone; });
  if (suspect != running.end()) {
    (*suspect)->runs_alone = false;
    if (add_piece(step, **suspect, model_.chunk)) return;
    running = those(true);
  }
  bool is_full = false;
  for (size_t i = 0; i < running.size(); ++i) {
    Sequence& sequence = *running[i];
    // Each of the later ones gets a row at least.
    while (i < running.size() && !add_piece(step, sequence, model_.chunk - step.rows - (running.size() - i - 1)) &&
           !sequence.is_over()) {
      is_full = true;
      if (those(true).size() == 1) refuse(sequence, lack_of_room(sequence));
      release(*running.back());
      running.pop_back();
    }
  }
  if (!is_full) admit_waiting(step);
  add_guesses(step);
}

// Nothing is gained by running ahead, so those that are being read take turns. If they have no place, the oldest that
// has one runs until it frees that.
void Scheduler::plan_alone(Step& step) {
  std::vector<Sequence*> order;
  for (const std::shared_ptr<Sequence>& sequence : sequences_) {
    if (sequence->readers > 0 && !sequence->is_over()) order.push_back(sequence.get());
  }
  std::sort(order.begin(), order.end(),
            [](const Sequence* a, const Sequence* b) { return a->last_step < b->last_step; });
  for (Sequence* sequence : those(true)) order.push_back(sequence);
  const auto has_place = [&](Sequence* own) { return own->is_running || admit(*own) || own->is_over(); };
  const auto chosen = std::find_if(order.begin(), order.end(), has_place);
  if (order.empty()) return;
  Sequence& sequence = chosen == order.end() ? *order.front() : **chosen;
  const bool is_planned = sequence.is_running && add_piece(step, sequence, model_.chunk);
  if (!is_planned && !sequence.is_over()) refuse(sequence, lack_of_room(sequence));
}

// In order, so that a long prompt is not passed for ever. Those that are being read go first.
void Scheduler::admit_waiting(Step& step) {
  std::vector<Sequence*> waiting;
  for (const bool is_read : {true, false}) {
    for (Sequence* sequence : those(false)) {
      if ((sequence->readers > 0) == is_read) waiting.push_back(sequence);
    }
  }
  for (Sequence* sequence : waiting) {
    if (step.rows == model_.chunk || step.pieces.size() == cache_->most_logit_rows()) return;
    const auto helps = [&](const Piece& piece) { return computes_start_of(piece, *sequence); };
    if (std::any_of(step.pieces.begin(), step.pieces.end(), helps)) continue;
    if (admit(*sequence) && add_piece(step, *sequence, model_.chunk - step.rows)) continue;
    if (sequence->is_over()) continue;
    release(*sequence);
    if (!step.pieces.empty()) return;
    refuse(*sequence, lack_of_room(*sequence));
  }
}

void Scheduler::add_guesses(Step& step) {
  const size_t most_rows = std::min(kMostRowsWithGuesses, cache_->most_logit_rows());
  if (step.rows != step.pieces.size()) return;
  for (Piece& piece : step.pieces) {
    Sequence& sequence = *piece.sequence;
    if (step.rows >= most_rows) return;
    if (!sequence.request.speculates || !piece.wants_logits) continue;
    size_t most = std::min(most_rows - step.rows, sequence.room() - 1);
    while (!cache_->could_hold(sequence.tokens.size() + most)) --most;
    if (model_.rope_rule == RopeRule::Switches && !sequence.has_switched_rope) {
      most = std::min(most, model_.rope_threshold - sequence.tokens.size());
    }
    piece.guesses = sequence.guesser.guess(sequence.tokens, most, guess_cost_.least_chance(step.pieces.size()));
    const Result<bool> fits = cache_->grow(sequence, piece.start + piece.rows());
    if (!fits.ok() || !*fits) piece.guesses.clear();
    step.rows += piece.guesses.size();
    step.logit_rows += piece.guesses.size();
  }
}

bool Scheduler::admit(Sequence& sequence) {
  sequence.has_switched_rope = sequence.has_switched_rope || sequence.must_switch_rope();
  const Result<bool> fits = cache_->admit(sequence);
  if (!fits.ok()) refuse(sequence, fits.status());
  sequence.is_running = fits.ok() && *fits;
  if (sequence.is_running && sequence.last_step == 0) sequence.progress.reused_tokens = sequence.computed;
  return sequence.is_running;
}

bool Scheduler::add_piece(Step& step, Sequence& sequence, size_t most_rows) {
  Piece piece;
  piece.sequence = &sequence;
  piece.start = sequence.computed;
  piece.count = std::min(pending(sequence), most_rows);
  piece.wants_logits = piece.count == pending(sequence);
  const Result<bool> fits = cache_->grow(sequence, piece.start + piece.count);
  if (!fits.ok()) refuse(sequence, fits.status());
  if (!fits.ok() || !*fits) return false;
  sequence.last_step = steps_;
  step.rows += piece.count;
  step.logit_rows += piece.wants_logits ? 1 : 0;
  step.pieces.push_back(std::move(piece));
  return true;
}

Status Scheduler::run(Step& step, Watchdog& watchdog) {
  if (step.pieces.empty()) return {};
  const int64_t start = monotonic_nanoseconds();
  RL_ASSIGN(const Tensor logits, cache_->run(step.pieces, watchdog));
  step.model_seconds = seconds_since(start);
  auto* row = logits.data<float>();
  for (Piece& piece : step.pieces) {
    choose_tokens(piece, row, logits.size(1));
    if (piece.wants_logits) row += (1 + piece.guesses.size()) * logits.size(1);
  }
  step.seconds = seconds_since(start);
  return {};
}

void Scheduler::conclude(Step& step, Status outcome, bool was_interrupted) {
  size_t guesses = 0;
  for (Piece& piece : step.pieces) {
    Sequence& sequence = *piece.sequence;
    if (!outcome.ok()) {
      if (!cache_->recover(sequence, was_interrupted)) release(sequence);
      sequence.runs_alone = !was_interrupted || sequence.readers > 0;
      if (!was_interrupted && step.pieces.size() == 1) refuse(sequence, outcome);
      continue;
    }
    const size_t guessed = piece.choices.empty() ? 0 : piece.choices.size() - 1;
    guesses += piece.guesses.size();
    sequence.computed += piece.count + guessed;
    cache_->commit(sequence);
    // Its buffers may now hold a NaN, which must not reach a later sequence.
    if (piece.failure.error != Error::Ok) cache_->recover(sequence, false);
    Progress& progress = sequence.progress;
    (progress.chosen_tokens == 0 ? progress.prefill_seconds : progress.decode_seconds) += step.seconds;
    progress.chosen_tokens += piece.choices.size();
    progress.guessed_tokens += guessed;
    for (Choice& choice : piece.choices) sequence.unread.push_back(std::move(choice));
    sequence.finish = piece.finish;
    sequence.failure = std::move(piece.failure);
  }
  if (outcome.ok() && !step.pieces.empty() && step.rows == step.logit_rows) {
    guess_cost_.record(step.pieces.size(), guesses, step.model_seconds);
  }
}

void Scheduler::release(Sequence& sequence) {
  if (std::exchange(sequence.is_running, false)) cache_->release(sequence);
}

void Scheduler::refuse(Sequence& sequence, Status reason) {
  sequence.failure = Failure(reason);
  release(sequence);
}

Status Scheduler::lack_of_room(const Sequence& sequence) const {
  return fail(Error::OutOfMemory,
              "the sequence has {} tokens, but the cache holds {}: load the model with more cache_tokens, or a higher "
              "memory_limit",
              sequence.tokens.size(), usage().capacity_tokens);
}

std::vector<Sequence*> Scheduler::those(bool are_running) const {
  std::vector<Sequence*> found;
  for (const std::shared_ptr<Sequence>& sequence : sequences_) {
    if (sequence->is_running == are_running && !sequence->is_over()) found.push_back(sequence.get());
  }
  return found;
}

}  // namespace rushlight::generation
