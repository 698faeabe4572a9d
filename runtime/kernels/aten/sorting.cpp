// Operators that put elements in order, or search those that are.

#include <algorithm>

#include "runtime/kernels/aten/shared/sort_key.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/lane.h"
#include "runtime/kernels/loops/map.h"
#include "runtime/kernels/loops/ordering.h"
#include "runtime/kernels/loops/strides.h"

namespace rushlight::kernels {
namespace {

struct Entry {
  int64_t key;
  int64_t place;
};

constexpr auto kByKey = [](const Entry& a, const Entry& b) { return a.key < b.key; };

// Leaves the `count` entries that come first in a heap, with the steps and so the ties of std::partial_sort, and then
// sorts them. Most elements need only be compared with the last of those so far.
template <class T>
bool keep_first_few(const Job& job, const T* x, int64_t n, int64_t count, bool descending, Entry* heap) {
  const int64_t reversal = descending ? ~int64_t{0} : 0;
  job.for_each_index(count, [&](int64_t i) { heap[i] = {sort_key(x[i]) ^ reversal, i}; });
  if (job.stopped_within(count)) return false;
  return put_in_order(job, n, kByKey, [&](auto precedes) {
    std::make_heap(heap, heap + count, precedes);
    T last = x[heap[0].place];
    job.for_each_index(n - count, [&](int64_t i) {
      if (__builtin_expect(descending ? x[count + i] <= last : x[count + i] >= last, 1)) return;
      heap[count] = {sort_key(x[count + i]) ^ reversal, count + i};
      if (precedes(heap[count], heap[0])) std::pop_heap(heap, heap + count + 1, precedes);
      last = x[heap[0].place];
    });
    std::sort_heap(heap, heap + count, precedes);
  });
}

// `arrange` moves the `count` entries that are wanted to the front of those that it is given, in order, and returns
// whether it got to the end. It is not needed if those are only a few.
Status arrange_lanes(const Job& job, int axis, int64_t count, bool descending,
                     FunctionRef<bool(Entry*, Entry*)> arrange) {
  const Tensor& x = job.tensor(0);
  Tensor& values = job.tensor(job.size() - 2);
  RL_TRY(check_dtype(x, kReals));
  const Dims sizes = x.rank() == 0 ? x.sizes() : with_size(x.sizes(), axis, count);
  RL_TRY(job.shape(values, x.dtype(), sizes));
  RL_TRY(job.shape(job.out(), DType::Int64, sizes));
  const DType computed = computed_as(x.dtype());
  const uint64_t spare = scratch_bytes(at_least_1d(x).size(axis), sizeof(Entry));
  const Lanes lanes{axis, {{x, computed}, {values, computed}, {job.out(), DType::Int64}}, spare, 32};
  return for_each_lane(job, lanes, [&](const Lane& lane) {
    dispatch<kComputedReals>(computed, [&](auto zero) {
      const auto* elements = lane.of<decltype(zero)>(0);
      auto* entries = static_cast<Entry*>(lane.spare);
      const int64_t n = lane.lengths[0];
      if (count <= n / 64) {
        if (!keep_first_few(job, elements, n, count, descending, entries)) return;
      } else {
        const int64_t reversal = descending ? ~int64_t{0} : 0;
        job.for_each_index(n, [&](int64_t i) { entries[i] = {sort_key(elements[i]) ^ reversal, i}; });
        if (job.stopped_within(n) || !arrange(entries, entries + n)) return;
      }
      job.for_each_index(lane.lengths[1], [&](int64_t i) {
        lane.of<decltype(zero)>(1)[i] = elements[entries[i].place];
        lane.of<int64_t>(2)[i] = entries[i].place;
      });
    });
  });
}

// Always stable. kDim is the position of that argument, which `descending` follows.
template <int kDim>
Status sort(Job& job) {
  const Tensor x = at_least_1d(job.tensor(0));
  RL_ASSIGN(const int axis, wrap_dim(job.integer(kDim), x.rank()));
  return arrange_lanes(job, axis, x.size(axis), job.boolean(kDim + 1), [&](Entry* begin, Entry* end) {
    const auto by_key = [](const Entry& a, const Entry& b) {
      return a.key < b.key || (a.key == b.key && a.place < b.place);
    };
    return put_in_order(job, end - begin, by_key, [&](auto precedes) { std::sort(begin, end, precedes); });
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
    return put_in_order(job, end - begin, kByKey, [&](auto precedes) {
      std::nth_element(begin, begin + k - 1, end, precedes);
      if (job.boolean(4)) std::sort(begin, begin + k - 1, precedes);
    });
  });
}

// How many of `n` sorted numbers belong before `x`. NaN goes last. It selects where it could branch, since a
// processor cannot predict a search.
template <bool kAfterEquals, class T>
int64_t place_of(T x, const T* sorted, int64_t n) {
  const auto precedes = [&](T y) { return kAfterEquals ? !(y > x) : !(y >= x); };
  int64_t first = 0;
  while (n > 0) {
    const int64_t passed = precedes(sorted[first + n / 2]) ? 1 : 0;
    first += passed * (n / 2 + 1);
    n = (n - passed) / 2;
  }
  return first;
}

// Each row of `sequence` serves one row of `wanted`, or its only row serves them all.
Status search(const Job& job, const Tensor& sequence, const Tensor& wanted, bool after_equals, const Tensor* sorter) {
  RL_TRY(check_dtype(sequence, kReals));
  RL_TRY(check_dtype(wanted, kReals));
  RL_TRY(check_rank(sequence, 1));
  const int last = sequence.rank() - 1;
  RL_CHECK(
      last == 0 || (wanted.rank() == last + 1 && slice(wanted.sizes(), 0, last) == slice(sequence.sizes(), 0, last)),
      "{} and {} may differ in their last dimension only", sequence, wanted);
  if (sorter != nullptr) RL_TRY(check_sizes(*sorter, sequence.sizes()));
  RL_TRY(job.shape(job.out(), job.boolean(2) ? DType::Int32 : DType::Int64, wanted.sizes()));
  if (job.is_shape_inference() || wanted.numel() == 0) return {};

  const Operand operands[] = {sequence, wanted};
  const DType computed = computed_as(result_type(operands));
  const int64_t length = sequence.size(last);
  RL_ASSIGN(Tensor sorted, job.converted(sequence, computed));
  RL_ASSIGN(const Tensor numbers, job.converted(wanted, computed));
  RL_ASSIGN(const Tensor places, job.temporary(DType::Int64, wanted.sizes()));
  if (sorter != nullptr) {
    RL_ASSIGN(const Tensor order, job.converted(*sorter, DType::Int64));
    const Tensor unsorted = sorted;
    RL_ASSIGN(sorted, job.temporary(computed, sequence.sizes()));
    const size_t width = element_size(computed);
    for (int64_t i = 0; i < order.numel(); ++i) {
      if (i % Job::kIndicesInStep == 0 && job.must_stop()) return {};
      const int64_t index = order.data<int64_t>()[i];
      RL_CHECK(0 <= index && index < length, "the sorter's index {} is outside [0, {})", index, length);
      std::copy_n(unsorted.data() + (i - i % length + index) * width, width, sorted.data() + i * width);
    }
  }
  const int64_t per_row = last == 0 ? wanted.numel() : wanted.size(last);
  dispatch<kComputedReals>(computed, [&](auto zero) {
    using T = decltype(zero);
    const auto find = after_equals ? place_of<true, T> : place_of<false, T>;
    job.parallel_for(wanted.numel(), 32, [&](int64_t begin, int64_t end, Worker&) {
      for (int64_t i = begin; i < end; ++i) {
        places.data<int64_t>()[i] = find(numbers.data<T>()[i], sorted.data<T>() + i / per_row * length, length);
      }
    });
  });
  copy(job, job.out(), places);
  return {};
}

Status search_sorted(Job& job) {
  const bool right = job.boolean(3);
  const std::string_view side = job.has(4) ? job.string(4) : (right ? "right" : "left");
  RL_CHECK(side == "right" || (side == "left" && !right),
           "side must be 'left' or 'right', and agree with `right`; got '{}'", side);
  return search(job, job.tensor(0), job.tensor(1), side == "right", job.optional_tensor(5));
}

Status bucketize(Job& job) {
  RL_TRY(check_rank(job.tensor(1), 1, 1));
  return search(job, job.tensor(1), job.tensor(0), job.boolean(3), nullptr);
}

constexpr Operator kRows[] = {
    op<bucketize>("aten::bucketize.Tensor_out", "TTnnO", kReals, temporaries<double, 0, 0, 1>),
    op<search_sorted>("aten::searchsorted.Tensor_out", "TTnns?T?O", kReals, temporaries<double, 0, 0, 0, 1, 1>),
    op<sort<1>>("aten::sort.values", "TnnOO", kReals, prepare_lanes<sizeof(Entry)>),
    op<sort<2>>("aten::sort.values_stable", "Tn?nnOO", kReals, prepare_lanes<sizeof(Entry)>),
    op<topk>("aten::topk.values", "TnnnnOO", kReals, prepare_lanes<sizeof(Entry)>),
};

}  // namespace

extern constexpr Span<const Operator> kSortingOps = selected<kRows>();

}  // namespace rushlight::kernels
