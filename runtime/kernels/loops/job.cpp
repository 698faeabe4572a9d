#include "runtime/kernels/loops/job.h"

#include <algorithm>

#include "runtime/kernels/loops/copy.h"

namespace rushlight::kernels {
namespace {

// A microsecond or two of work. Less is not worth handing to another thread, and more would have one thread fetch what
// the others have just written.
constexpr int64_t kTaskWeight = 8192;
// A few milliseconds of it.
constexpr int64_t kStepWeight = 1024 * kTaskWeight;

int64_t items_in_step(int64_t weight) { return std::max<int64_t>(kStepWeight / std::max<int64_t>(weight, 1), 1); }

}  // namespace

Status Job::shape(Tensor& output, DType dtype, const Dims& sizes) const {
  if (is_loading() && output.rank() == sizes.size()) return checked_numel(sizes).status();
  if (is_shape_inference()) return output.resize(dtype, sizes);
  RL_CHECK(output.dtype() == dtype && output.sizes() == sizes, "the result is {}{}, but the output is {}", dtype, sizes,
           output);
  return {};
}

Status Job::shape_by_data(Tensor& output, DType dtype, const Dims& sizes) const {
  const Status resized = output.resize(dtype, sizes);
  // The model may promise a lower bound than the arguments' sizes imply.
  return is_shape_inference() && output.dtype() == dtype ? Status() : resized;
}

Status Job::check_layout(const char* name, const Tensor& x, const Dims& dim_order) const {
  RL_CHECK(is_loading() || x.is_dense_in(dim_order), "{} must be dense in dim order {}, but {} has strides {}", name,
           dim_order, x, x.strides());
  return {};
}

Status Job::reserve(Scratch need) const {
  need.shared += used_;
  if (is_loading()) preparation_->reserve(need);
  return is_shape_inference() ? Status() : workspace(need).status();
}

Result<Tensor> Job::temporary(DType dtype, const Dims& sizes, const Dims& dim_order) const {
  RL_ASSIGN(const size_t nbytes, checked_nbytes(dtype, sizes));
  const uint64_t bytes = scratch_bytes(static_cast<int64_t>(nbytes), 1);
  RL_TRY(reserve({bytes, 0}));
  const uint64_t offset = std::exchange(used_, used_ + bytes);
  return Tensor::dense(dtype, sizes, dim_order, is_shape_inference() ? nullptr : workspace_->shared + offset, bytes);
}

Result<Tensor> Job::temporary(DType dtype, const Dims& sizes) const {
  return temporary(dtype, sizes, row_major(sizes.size()));
}

Result<Tensor> Job::stand_in(const Tensor& x, DType dtype, const Dims& dim_order) const {
  if (!is_loading() && x.dtype() == dtype && x.is_dense_in(dim_order)) return x;
  return temporary(dtype, x.sizes(), dim_order);
}

Result<Tensor> Job::converted(const Tensor& x, DType dtype, const Dims& dim_order) const {
  RL_ASSIGN(const Tensor result, stand_in(x, dtype, dim_order));
  deliver(result, x);
  return result;
}

Result<Tensor> Job::converted(const Tensor& x, DType dtype) const { return converted(x, dtype, row_major(x.rank())); }

void Job::deliver(const Tensor& output, const Tensor& stand_in) const {
  if (output.data() != stand_in.data()) copy(*this, output, stand_in);
}

Result<Tensor> Job::derived(const Tensor& weight, const Dims& sizes,
                            FunctionRef<void(const Job&, const Tensor&)> fill) {
  if (is_loading() && preparation_->is_constant(weight)) {
    RL_ASSIGN(const size_t bytes, checked_nbytes(DType::Float32, sizes));
    RL_ASSIGN(std::byte * memory,
              preparation_->allocator().allocate(scratch_bytes(static_cast<int64_t>(bytes), 1), Allocator::kAlignment));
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
  RL_ASSIGN(const Tensor result, temporary(DType::Float32, sizes));
  if (!is_shape_inference()) fill(*this, result);
  return result;
}

void Job::parallel_for(int64_t count, int64_t weight, FunctionRef<void(int64_t, int64_t, Worker&)> body) const {
  if (is_shape_inference() || count <= 0) return;
  const int64_t grain = divide_up(kTaskWeight, std::max<int64_t>(weight, 1));
  const int64_t tasks = std::clamp<int64_t>(count / grain, 1, workspace_->workers == 1 ? 1 : 4 * workspace_->workers);
  const int64_t share = std::min(divide_up(count, tasks), items_in_step(weight));
  workspace_->parallel_for(divide_up(count, share), [=](int64_t task, Worker& worker) {
    body(task * share, std::min(count, (task + 1) * share), worker);
  });
}

void Job::in_steps(int64_t begin, int64_t end, int64_t weight, FunctionRef<void(int64_t, int64_t)> body) const {
  const int64_t step = items_in_step(weight);
  for (; begin < end && !must_stop(); begin += step) body(begin, std::min(end, begin + step));
}

Status infer_shapes(Kernel kernel, Call& call) {
  Job job(call, nullptr);
  return kernel(job);
}

Status perform(Kernel kernel, Call& call) {
  RL_ASSIGN(const Workspace* workspace, call.workspace());
  Job job(call, workspace);
  return kernel(job);
}

Status infer_at_load(Kernel kernel, Call& call, Preparation& preparation) {
  Job job(call, nullptr, &preparation);
  RL_TRY(kernel(job));
  call.state = job.state;
  return {};
}

Dims channels_last(int rank) {
  Dims order = row_major(rank);
  order.erase(1);
  order.push_back(1);
  return order;
}

DType accumulated_dtype(const Tensor& out, const Value& requested, DType input) {
  if (!out.is_unsized()) return out.dtype();
  if (requested.is_number() && kAllDTypes.has_code(requested.to_int())) return static_cast<DType>(requested.to_int());
  return kIntegrals.has(input) ? DType::Int64 : input;
}

Status check_dtype(const Tensor& tensor, DTypeSet allowed) {
  RL_CHECK(allowed.has(tensor.dtype()), "{} is not a dtype that this argument can have, got {}", tensor.dtype(),
           tensor);
  return {};
}

Status check_same_dtype(const Tensor& a, const Tensor& b) {
  RL_CHECK(a.dtype() == b.dtype(), "expected the same dtype, got {} and {}", a, b);
  return {};
}

Status check_rank(const Tensor& tensor, int least, int most) {
  if (least <= tensor.rank() && tensor.rank() <= most) return {};
  RL_CHECK(least != most, "expected {} dimensions, got {}", least, tensor);
  return fail(Error::InvalidArgument, "expected {} to {} dimensions, got {}", least, most, tensor);
}

Status check_sizes(const Tensor& tensor, const Dims& sizes) {
  RL_CHECK(tensor.sizes() == sizes, "expected sizes {}, got {}", sizes, tensor);
  return {};
}

Result<int> wrap_dim(int64_t dim, int rank) {
  const int limit = std::max(rank, 1);
  RL_CHECK(-limit <= dim && dim < limit, "dim {} is outside [{}, {}]", dim, -limit, limit - 1);
  return static_cast<int>(dim < 0 ? dim + limit : dim);
}

Result<int> axis_of(const Tensor& x, int64_t dim) {
  RL_TRY(check_rank(x, 1));
  return wrap_dim(dim, x.rank());
}

Result<Axes> wrap_dims(const Dims& dims, int rank) {
  Axes axes;
  for (const int64_t dim : dims) {
    RL_ASSIGN(const int axis, wrap_dim(dim, rank));
    RL_CHECK(!axes[axis], "dim {} appears twice in {}", axis, dims);
    axes[axis] = true;
  }
  return axes;
}

Result<Dims> broadcast(const Dims& a, const Dims& b) {
  Dims sizes = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (int axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = sizes[sizes.size() - shorter.size() + axis];
    if (size == 1) size = shorter[axis];
    RL_CHECK(shorter[axis] == size || shorter[axis] == 1, "sizes {} and {} do not broadcast", a, b);
  }
  return sizes;
}

Status check_broadcasts_to(const Tensor& tensor, const Dims& sizes) {
  const Result<Dims> both = broadcast(tensor.sizes(), sizes);
  RL_CHECK(both.ok() && *both == sizes, "{} does not broadcast to {}", tensor, sizes);
  return {};
}

Status check_range(const char* name, const Dims& values, int64_t least, int64_t most) {
  for (const int64_t value : values) {
    RL_CHECK(least <= value && value <= most, "{} must be within [{}, {}], got {}", name, least, most, value);
  }
  return {};
}

uint64_t scratch_bytes(int64_t count, size_t item_size) {
  constexpr uint64_t kAbsurd = UINT64_MAX / 1024;
  const auto items = static_cast<uint64_t>(count);
  const uint64_t bytes = items > kAbsurd / item_size ? kAbsurd : items * item_size;
  return round_up(static_cast<int64_t>(bytes), Allocator::kAlignment);
}

}  // namespace rushlight::kernels
