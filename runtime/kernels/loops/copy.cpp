#include "runtime/kernels/loops/copy.h"

#include <cmath>
#include <cstring>

#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/walk.h"

namespace rushlight::kernels {
namespace {

// Long enough for memmove to reach its pace, and short enough to share among threads.
constexpr int64_t kTileElements = 16384;

// Copies `count` positions of a tensor, from `first` on, to a row.
void read_flat(const Walk& source, int64_t first, Plane to, int64_t count) {
  if (count == 0) return;
  const Extent whole_row{1, source.columns()};
  const int64_t end = first + count;
  source.visit(whole_row, first / source.columns(), divide_up(end, source.columns()), [&](const Tile& row) {
    const int64_t start = std::max(first, row.first);
    const int64_t columns = std::min(end, row.first + row.extent.columns) - start;
    convert(to.from_column(start - first), row.planes[0].from_column(start - row.first), {1, columns});
  });
}

}  // namespace

Number::Number(const Value& value) {
  const auto hold = [&](auto number) {
    std::memcpy(bytes_, &number, sizeof(number));
    tensor_ = Tensor::contiguous(kDTypeOf<decltype(number)>, {}, bytes_);
  };
  if (value.kind() == Value::Kind::Double) {
    hold(value.to_double());
  } else if (value.kind() == Value::Kind::Bool) {
    hold(Bool(value.to_bool()));
  } else {
    hold(value.to_int());
  }
}

Number::Number(const Value& value, DType dtype) : tensor_(Tensor::contiguous(dtype, {}, bytes_)) {
  const Number exact(value);
  convert({bytes_, dtype, 1, 1}, {exact.tensor_.data(), exact.tensor_.dtype(), 1, 1}, {1, 1});
}

void copy(const Job& job, const Tensor& to, const Tensor& from) {
  if (job.is_shape_inference()) return;
  const Walk walk(to.sizes(), {&to, &from}, Walk::Order::Memory);
  walk.visit(job, walk.tile_size(kTileElements), 1,
             [](const Tile& tile, Worker&) { convert(tile.planes[0], tile.planes[1], tile.extent); });
}

void copy_flat(const Job& job, const Tensor& to, const Tensor& from, int64_t first) {
  if (job.is_shape_inference() || to.numel() == 0) return;
  if (first == 0 && to.numel() == from.numel()) {
    if (const std::optional<Tensor> target = reshape(to, from.sizes())) return copy(job, *target, from);
    if (const std::optional<Tensor> source = reshape(from, to.sizes())) return copy(job, to, *source);
  }
  const Walk writes(to.sizes(), {&to}, Walk::Order::Logical);
  const Walk reads(from.sizes(), {&from}, Walk::Order::Logical);
  writes.visit(job, {1, std::min(writes.columns(), kTileElements)}, 1, [&](const Tile& row, Worker&) {
    const int64_t start = (row.first + first) % from.numel();
    const int64_t before_end = std::min(row.extent.columns, from.numel() - start);
    read_flat(reads, start, row.planes[0], before_end);
    read_flat(reads, 0, row.planes[0].from_column(before_end), row.extent.columns - before_end);
  });
}

void fill(const Job& job, const Tensor& to, const Value& number) {
  if (!job.is_shape_inference() && to.numel() > 0) copy(job, to, Number(number, to.dtype()).tensor());
}

void fill_zeros(const Job& job, const Tensor& to) {
  Complex zero;  // Zero in any dtype.
  copy(job, to, Tensor::strided(to.dtype(), {}, {}, &zero));
}

Status copy_out(const Job& job, Tensor& out, const Tensor& x) {
  RL_TRY(job.shape(out, x.dtype(), x.sizes()));
  if (out.data() != x.data() || out.strides() != x.strides()) copy(job, out, x);
  return {};
}

Status check_fits(const Value& number, DType dtype) {
  const double value = number.to_double();
  bool fits = true;
  dispatch<kIntegers>(dtype, [&](auto zero) {
    using Limits = std::numeric_limits<decltype(zero)>;
    // A negative integer may wrap around to an unsigned one.
    const bool wraps = !Limits::is_signed && number.kind() == Value::Kind::Int;
    fits = (wraps ? -static_cast<double>(Limits::max()) : static_cast<double>(Limits::lowest())) <= value &&
           value <= static_cast<double>(Limits::max());
  });
  RL_CHECK(fits, "{} does not fit in {}", value, dtype);
  return {};
}

}  // namespace rushlight::kernels
