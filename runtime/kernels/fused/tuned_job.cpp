#include "runtime/kernels/fused/tuned_job.h"

#include <numeric>

#include "runtime/kernels/loops/copy.h"

namespace rushlight::kernels {

Status TunedJob::size_output(Tensor& output, DType dtype, const Dims& sizes) const {
  if (preparation_ == nullptr) return shape(output, dtype, sizes);
  RL_TRY(checked_numel(sizes));
  return output.rank() == sizes.size() ? Status() : shape(output, dtype, sizes);
}

Status TunedJob::check_layout(const char* name, const Tensor& x, const Dims& dim_order) const {
  RL_CHECK(preparation_ != nullptr || x.is_dense_in(dim_order),
           "{} must be dense in dim order {}, but {} has strides {}", name, dim_order, x, x.strides());
  return {};
}

Result<const Workspace*> TunedJob::threads(Scratch need) {
  need_ = need_.max(need);
  if (is_shape_inference()) return static_cast<const Workspace*>(nullptr);
  return workspace(need_);
}

Result<Tensor> TunedJob::temporary(DType dtype, const Dims& sizes, const Dims& dim_order) {
  RL_ASSIGN(const int64_t numel, checked_numel(sizes));
  const size_t offset = need_.shared;
  const size_t bytes = scratch_bytes(numel, element_size(dtype));
  RL_ASSIGN(const Workspace* workspace, threads({offset + bytes, 0}));
  return Tensor::dense(dtype, sizes, dim_order, workspace != nullptr ? workspace->shared + offset : nullptr, bytes);
}

Result<Tensor> TunedJob::stand_in(const Tensor& x, DType dtype, const Dims& dim_order) {
  if (preparation_ == nullptr && x.dtype() == dtype && x.is_dense_in(dim_order)) return x;
  return temporary(dtype, x.sizes(), dim_order);
}

Result<Tensor> TunedJob::converted(const Tensor& x, DType dtype, const Dims& dim_order) {
  RL_ASSIGN(const Tensor result, stand_in(x, dtype, dim_order));
  deliver(result, x);
  return result;
}

void TunedJob::deliver(const Tensor& output, const Tensor& stand_in) const {
  if (output.data() != stand_in.data()) copy(*this, output, stand_in);
}

Result<Tensor> TunedJob::derived(const Tensor& weight, const Dims& sizes,
                                 FunctionRef<void(const Job&, const Tensor&)> fill) {
  if (preparation_ != nullptr && preparation_->is_constant(weight)) {
    RL_ASSIGN(const int64_t numel, checked_numel(sizes));
    RL_ASSIGN(std::byte * memory,
              preparation_->allocator().allocate(scratch_bytes(numel, sizeof(float)), Allocator::kAlignment));
    RL_ASSIGN(const Span<Tensor> kept, preparation_->allocator().make_array<Tensor>(1));
    kept[0] = Tensor::contiguous(DType::Float32, sizes, memory);
    const Workspace this_thread;
    fill(Job(*this, &this_thread), kept[0]);
    preparation_->release(weight);
    state = kept.data();
  }
  if (state != nullptr) {
    const Tensor& kept = *static_cast<const Tensor*>(state);
    RL_CHECK(kept.sizes() == sizes, "the weight was packed as {}, but this call needs {}", kept.sizes(), sizes);
    return kept;
  }
  RL_ASSIGN(const Tensor result, temporary(DType::Float32, sizes, row_major(sizes.size())));
  if (!is_shape_inference()) fill(*this, result);
  return result;
}

Status prepare_tuned(TunedKernel kernel, Call& call, Preparation& preparation) {
  TunedJob job(call, nullptr, &preparation);
  RL_TRY(kernel(job));
  preparation.reserve(job.need());
  call.state = job.state;
  return {};
}

Status infer_tuned(TunedKernel kernel, Call& call) {
  TunedJob job(call, nullptr, nullptr);
  return kernel(job);
}

Status run_tuned(TunedKernel kernel, Call& call) {
  RL_ASSIGN(const Workspace* workspace, call.workspace());
  TunedJob job(call, workspace, nullptr);
  return kernel(job);
}

Dims row_major(int rank) {
  Dims order = Dims::filled(rank, 0);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Dims channels_last(int rank) {
  Dims order = row_major(rank);
  order.erase(1);
  order.push_back(1);
  return order;
}

}  // namespace rushlight::kernels
