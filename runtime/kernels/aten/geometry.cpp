// Distances between points, and overlaps between boxes.

#include <algorithm>
#include <cmath>
#include <tuple>

#include "runtime/kernels/aten/shared/matrices.h"
#include "runtime/kernels/aten/shared/sort_key.h"
#include "runtime/kernels/loops/copy.h"
#include "runtime/kernels/loops/ordering.h"
#include "runtime/kernels/loops/strides.h"
#include "runtime/kernels/loops/vectorized.h"

namespace rushlight::kernels {
namespace {

// The p-distances from one point to `count` others. Those are stored one coordinate after another, `apart` apart.
template <class T>
void distances(const T* point, const T* others, int64_t apart, int64_t coordinates, int64_t count, T p, T* out) {
  std::fill_n(out, count, 0);
  const auto gather = [&](auto step) {
    vectorized([=] {
      for (int64_t k = 0; k < coordinates; ++k) {
        const T own = point[k];
        const T* row = others + k * apart;
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) out[i] = step(out[i], std::abs(own - row[i]));
      }
    });
  };
  if (p == 0) return gather([](T total, T gap) { return total + (gap > 0 ? 1 : gap); });
  if (p == 1) return gather([](T total, T gap) { return total + gap; });
  if (p == kTop<T>) return gather([](T total, T gap) { return larger(total, gap); });
  if (p == 2) {
    gather([](T total, T gap) { return total + gap * gap; });
    return vectorized([=] {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = std::sqrt(out[i]);
    });
  }
  gather([p](T total, T gap) { return total + std::pow(gap, p); });
  for (int64_t i = 0; i < count; ++i) out[i] = std::pow(out[i], 1 / p);
}

// From each row of `a` to each row of `b`, or to the later rows only.
Status measure_distances(const Job& job, const Tensor& a, const Tensor& b, double p, bool later_only) {
  RL_CHECK(p >= 0, "p cannot be negative, got {}", p);
  if (job.is_shape_inference() || job.out().numel() == 0) return {};
  const DType computed = computed_as(a.dtype());
  RL_ASSIGN(const Tensor points, job.converted(a, computed));
  RL_ASSIGN(const Tensor others, job.converted(transposed(b), computed));
  RL_ASSIGN(const Tensor out, job.stand_in(job.out(), computed, row_major(job.out().rank())));
  const int64_t rows = a.size(a.rank() - 2);
  const int64_t columns = others.sizes().back();
  const int64_t coordinates = a.sizes().back();
  // One point against many can be long too.
  const int64_t run = std::max<int64_t>(8 * Job::kIndicesInStep / (coordinates + 1), 1024);
  dispatch<kComputedFloats>(computed, [&](auto zero) {
    using T = decltype(zero);
    const int64_t count = later_only ? rows : out.numel() / columns;
    job.parallel_for(count, times(columns, coordinates), [&](int64_t begin, int64_t end, Worker&) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t skipped = later_only ? row + 1 : 0;
        const T* point = points.data<T>() + matrix_offset(points, out.sizes(), row / rows) + row % rows * coordinates;
        const T* first = others.data<T>() + matrix_offset(others, out.sizes(), row / rows);
        T* results = out.data<T>() + row * columns - row * skipped / 2;
        for (int64_t column = skipped; column < columns && (column == skipped || !job.must_stop()); column += run) {
          distances(point, first + column, columns, coordinates, std::min(run, columns - column), static_cast<T>(p),
                    results + column - skipped);
        }
      }
    });
  });
  job.deliver(job.out(), out);
  return {};
}

Status cross_distances(Job& job) {
  const Tensor& a = job.tensor(0);
  const Tensor& b = job.tensor(1);
  RL_TRY(check_dtype(a, kFloats));
  RL_TRY(check_same_dtype(a, b));
  RL_CHECK(a.rank() >= 2 && b.rank() >= 2 && a.sizes().back() == b.sizes().back(),
           "{} and {} are not rows of one length", a, b);
  RL_ASSIGN(Dims sizes, broadcast(batch_sizes(a.sizes()), batch_sizes(b.sizes())));
  sizes.push_back(a.size(a.rank() - 2));
  sizes.push_back(b.size(b.rank() - 2));
  RL_TRY(job.shape(job.out(), a.dtype(), sizes));
  return measure_distances(job, a, b, job.real(2), false);
}

Status pair_distances(Job& job) {
  const Tensor& x = job.tensor(0);
  RL_TRY(check_dtype(x, kFloats));
  RL_TRY(check_rank(x, 2, 2));
  RL_TRY(check_range("the number of rows", {x.size(0)}, 0));
  RL_TRY(job.shape(job.out(), x.dtype(), {x.size(0) * (x.size(0) - 1) / 2}));
  return measure_distances(job, x, x, job.real(1), true);
}

// Whether its intersection over union with any of `count` others is above the threshold. A box is x1, y1, x2, y2. The
// others are stored one coordinate after another, `apart` apart.
template <class T>
bool overlaps_any(const T* box, const T* others, int64_t apart, int64_t count, double threshold) {
  constexpr int64_t kTogether = 128;
  int found = 0;
  vectorized([=, &found, left = box[0], top = box[1], right = box[2], bottom = box[3]] {
    const auto common = [](T low, T high, T own_low, T own_high) {
      const T length = (own_high < high ? own_high : high) - (low < own_low ? own_low : low);
      return length > 0 ? length : 0;
    };
    int any = 0;
    for (int64_t first = 0; first < count && any == 0; first += kTogether) {
      const int64_t end = std::min(first + kTogether, count);
#pragma omp simd reduction(| : any)
      for (int64_t i = first; i < end; ++i) {
        const T x1 = others[i];
        const T y1 = others[apart + i];
        const T x2 = others[2 * apart + i];
        const T y2 = others[3 * apart + i];
        const T both = common(x1, x2, left, right) * common(y1, y2, top, bottom);
        any |= int{both / ((x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - both) > threshold};
      }
    }
    found = any;
  });
  return found != 0;
}

// Moves each class's boxes along the diagonal, by more than the largest coordinate.
template <class T>
void move_apart(T* boxes, const int64_t* classes, int64_t count) {
  T largest = kBottom<T>;
  for (int64_t i = 0; i < 4 * count; ++i) largest = larger(largest, boxes[i]);
  for (int64_t i = 0; i < count; ++i) {
    for (int corner = 0; corner < 4; ++corner) boxes[4 * i + corner] += static_cast<T>(classes[i]) * (largest + 1);
  }
}

struct Candidate {
  int64_t group;
  int64_t rank;  // Less for a better score.
  int64_t index;
};

// By what `key` gives for each.
template <class Key>
bool sort_candidates(const Job& job, Candidate* candidates, int64_t count, Key key) {
  const auto by_key = [key](const Candidate& a, const Candidate& b) { return key(a) < key(b); };
  return put_in_order(job, count, by_key, [&](auto precedes) { std::sort(candidates, candidates + count, precedes); });
}

// Keeps each box, best first, unless it overlaps one of its class that is already kept. The classes of up to
// `most_moved` boxes are told apart as torchvision does it, by moving them, which rounds.
Status suppress(const Job& job, const Tensor* given_classes, double threshold, int64_t most_moved) {
  const Tensor given = job.tensor(0);
  RL_TRY(check_dtype(given, kFloats));
  RL_TRY(check_dtype(job.tensor(1), kFloats));
  RL_CHECK(given.rank() == 2 && given.size(1) == 4, "expected boxes of sizes [N, 4], got {}", given);
  const int64_t count = given.size(0);
  RL_TRY(check_sizes(job.tensor(1), {count}));
  if (given_classes != nullptr) {
    RL_TRY(check_dtype(*given_classes, {DType::Int64}));
    RL_TRY(check_sizes(*given_classes, {count}));
  }
  if (job.is_shape_inference()) return job.shape_by_data(job.out(), DType::Int64, {count});
  RL_ASSIGN(const Tensor boxes, job.temporary(computed_as(given.dtype()), given.sizes()));
  RL_ASSIGN(const Tensor winners, job.temporary(boxes.dtype(), {4, count}));
  RL_ASSIGN(const Tensor table, job.temporary(DType::Int64, {count, 3}));
  RL_ASSIGN(const Tensor scores, job.converted(job.tensor(1), DType::Float64));
  RL_ASSIGN(const Tensor classes,
            given_classes != nullptr ? job.converted(*given_classes, DType::Int64) : Result<Tensor>(table));
  copy(job, boxes, given);
  const bool has_groups = given_classes != nullptr && count > most_moved;
  auto* candidates = table.data<Candidate>();
  for (int64_t i = 0; i < count; ++i) {
    candidates[i] = {has_groups ? classes.data<int64_t>()[i] : 0, -sort_key(scores.data<double>()[i]), i};
  }
  if (!sort_candidates(job, candidates, count, [](const Candidate& c) { return std::tie(c.group, c.rank, c.index); })) {
    return {};
  }
  int64_t kept = 0;
  dispatch<kComputedFloats>(boxes.dtype(), [&](auto zero) {
    using T = decltype(zero);
    if (given_classes != nullptr && !has_groups) move_apart(boxes.data<T>(), classes.data<int64_t>(), count);
    int64_t rivals = 0;
    int64_t group = 0;
    for (int64_t i = 0; i < count && !job.must_stop(); ++i) {
      if (std::exchange(group, candidates[i].group) != candidates[i].group) rivals = 0;
      const T* box = boxes.data<T>() + 4 * candidates[i].index;
      if (overlaps_any(box, winners.data<T>(), count, rivals, threshold)) continue;
      for (int corner = 0; corner < 4; ++corner) winners.data<T>()[corner * count + rivals] = box[corner];
      ++rivals;
      candidates[kept++] = candidates[i];
    }
  });
  // PyTorch's last sort is std::sort, which is not stable. From the same start, equal scores end in the same order.
  if (has_groups && !(sort_candidates(job, candidates, kept, [](const Candidate& c) { return c.index; }) &&
                      sort_candidates(job, candidates, kept, [](const Candidate& c) { return c.rank; }))) {
    return {};
  }
  RL_TRY(job.shape_by_data(job.out(), DType::Int64, {kept}));
  copy(job, job.out(), restride(table, {kept}, {3}, 2));
  return {};
}

Status suppress_non_maxima(Job& job) { return suppress(job, nullptr, job.real(2), 0); }
Status suppress_in_classes(Job& job) { return suppress(job, &job.tensor(2), job.real(3), job.integer(4)); }

constexpr Operator kRows[] = {
    op<cross_distances>("aten::_cdist_forward.out", "TTnn?O", kFloats, temporaries<double, 0, 1, 4>),
    op<pair_distances>("aten::_pdist_forward.out", "TnO", kFloats, temporaries<double, 0, 0, 2>),
    op<suppress_in_classes>("rushlight::batched_nms.out", "TTTnnO", kFloats, temporaries<double, 0, 0, 0, 1, 2>),
    op<suppress_non_maxima>("torchvision::nms.out", "TTnO", kFloats, temporaries<double, 0, 0, 0, 1>),
};

}  // namespace

extern constexpr Span<const Operator> kGeometryOps = selected<kRows>();

}  // namespace rushlight::kernels
