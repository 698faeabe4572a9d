// Operators that put elements in order, or search those that are.

#include <algorithm>

#include "runtime/kernels/loops/lane.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/ops/tables.h"

namespace rushlight::kernels {
namespace {

// An integer that sorts as the number does, with NaN last, so that one sort serves every dtype.
template <class T>
int64_t key_of(T x) {
  if constexpr (kIsFloat<T>) {
    const auto magnitude = bit_cast<int64_t>(std::abs(static_cast<double>(x)));
    return is_nan(x) ? kTop<int64_t> : (x < 0 ? -magnitude : magnitude);
  } else {
    return x;
  }
}

struct Entry {
  int64_t key;
  int64_t place;
};

// `arrange` moves the `count` entries that are wanted to the front of those that it is given, in order.
Status arrange_lanes(const Job& job, int axis, int64_t count, bool descending,
                     FunctionRef<void(Entry*, Entry*)> arrange) {
  const Tensor& x = job.tensor(0);
  Tensor& values = job.tensor(job.size() - 2);
  RL_TRY(check_dtype(x, kReals));
  const Dims sizes = x.rank() == 0 ? x.sizes() : with_size(x.sizes(), axis, count);
  RL_TRY(job.shape(values, x.dtype(), sizes));
  RL_TRY(job.shape(job.out(), DType::Int64, sizes));
  const DType computed = computed_as(x.dtype());
  const size_t spare = scratch_bytes(at_least_1d(x).size(axis), sizeof(Entry));
  const Lanes lanes{axis, {{x, computed}, {values, computed}, {job.out(), DType::Int64}}, spare, 32};
  return for_each_lane(job, lanes, [&](const Lane& lane) {
    dispatch<kComputedReals>(computed, [&](auto zero) {
      const auto* elements = lane.of<decltype(zero)>(0);
      auto* entries = static_cast<Entry*>(lane.spare);
      for (int64_t i = 0; i < lane.lengths[0]; ++i)
        entries[i] = {descending ? ~key_of(elements[i]) : key_of(elements[i]), i};
      arrange(entries, entries + lane.lengths[0]);
      for (int64_t i = 0; i < lane.lengths[1]; ++i) {
        lane.of<decltype(zero)>(1)[i] = elements[entries[i].place];
        lane.of<int64_t>(2)[i] = entries[i].place;
      }
    });
  });
}

// Always stable. kDim is the position of that argument, which `descending` follows.
template <int kDim>
Status sort(Job& job) {
  const Tensor x = at_least_1d(job.tensor(0));
  RL_ASSIGN(const int axis, wrap_dim(job.integer(kDim), x.rank()));
  return arrange_lanes(job, axis, x.size(axis), job.boolean(kDim + 1), [](Entry* begin, Entry* end) {
    std::sort(begin, end,
              [](const Entry& a, const Entry& b) { return a.key != b.key ? a.key < b.key : a.place < b.place; });
  });
}

// PyTorch leaves the order of ties, and of an unsorted result, to the standard algorithms. The same choice of
// algorithm gives the same order.
Status topk(Job& job) {
  const Tensor x = at_least_1d(job.tensor(0));
  const int64_t k = job.integer(1);
  RL_ASSIGN(const int axis, wrap_dim(job.integer(2), x.rank()));
  RL_TRY(check_range("k", {k}, 0, x.size(axis)));
  return arrange_lanes(job, axis, k, job.boolean(3), [&](Entry* begin, Entry* end) {
    const auto precedes = [](const Entry& a, const Entry& b) { return a.key < b.key; };
    if (k == 0) return;
    if (k <= (end - begin) / 64) return std::partial_sort(begin, begin + k, end, precedes);
    std::nth_element(begin, begin + k - 1, end, precedes);
    if (job.boolean(4)) std::sort(begin, begin + k - 1, precedes);
  });
}

constexpr Operator kRows[] = {
    op<sort<1>>("aten::sort.values", "TnnOO", kReals, prepare_lanes<sizeof(Entry)>),
    op<sort<2>>("aten::sort.values_stable", "Tn?nnOO", kReals, prepare_lanes<sizeof(Entry)>),
    op<topk>("aten::topk.values", "TnnnnOO", kReals, prepare_lanes<sizeof(Entry)>),
};

}  // namespace

const Span<const Operator> kSortingOps = selected<kRows>();

}  // namespace rushlight::kernels
