#include "runtime/generation/cache.h"

namespace rushlight::generation {

Cache::Cache(const Description& description, const InstanceOptions& options)
    : model_(description),
      own_operators_(kernels::kSequenceOps.begin(), kernels::kSequenceOps.end()),
      options_(options) {
  for (Operator& row : own_operators_) row.context = static_cast<kernels::Batch*>(this);
  tables_.emplace_back(own_operators_);
  tables_.insert(tables_.end(), options.operators.begin(), options.operators.end());
  options_.operators = tables_;
}

void Cache::lay_out(Span<const Piece> pieces) {
  for (std::vector<int64_t>* numbers : {&ids_, &positions_, &lengths_, &wanted_rows_}) numbers->clear();
  for (const Piece& piece : pieces) {
    for (size_t row = 0; row < piece.rows(); ++row) {
      if (piece.wants_logits && row + 1 >= piece.count) wanted_rows_.push_back(static_cast<int64_t>(ids_.size()));
      ids_.push_back(piece.token(row));
      positions_.push_back(static_cast<int64_t>(piece.start + row));
      lengths_.push_back(static_cast<int64_t>(piece.sequence->rope_length(piece.start + row)));
    }
  }
  if (wanted_rows_.empty()) wanted_rows_.push_back(0);  // The model takes no fewer.
  positions = positions_;
  lengths = lengths_;
  wanted_rows = wanted_rows_;
}

Result<Tensor> Cache::run(Span<const Piece> pieces, Watchdog& watchdog) {
  RL_ASSIGN(Entry entry, enter(pieces, watchdog));
  lay_out(pieces);
  RL_ASSIGN(const Turn turn, Turn::take(*entry.instance, watchdog));
  RL_ASSIGN(Method* const forward, entry.instance->method("forward"));
  Tensor ids = Tensor::contiguous(DType::Int64, {1, static_cast<int64_t>(ids_.size())}, ids_.data());
  Tensor start = Tensor::contiguous(DType::Int64, {}, &entry.start);
  const Value inputs[] = {Value::of_tensor(&ids), Value::of_tensor(&start)};
  RL_TRY(forward->set_inputs(inputs));
  RL_TRY(forward->execute(nullptr, &watchdog));

  const auto rows = static_cast<int64_t>(wanted_rows_.size());
  const bool has_tensor = forward->meta().num_outputs() > 0 && forward->output(0).is_tensor();
  const Tensor result = has_tensor ? forward->output(0).tensor() : Tensor();
  RL_REQUIRE(result.dtype() == DType::Float32 && result.rank() > 0 && result.numel() > 0 &&
                 result.numel() == rows * result.sizes().back(),
             InvalidProgram, "the file's forward method returns no logits");
  RL_TRY(entry.instance->check_outputs(*forward, 1));
  // The sampler writes to them, and they might be a constant or a view.
  logits_.resize(result.numel());
  copy_elements(Tensor::contiguous(DType::Float32, result.sizes(), logits_.data()), result);
  return Tensor::contiguous(DType::Float32, {rows, result.sizes().back()}, logits_.data());
}

}  // namespace rushlight::generation
