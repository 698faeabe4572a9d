#include "runtime/compute/quant/integer_gemm.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "runtime/compute/conv/convolution.h"
#include "runtime/compute/gemm/tiling.h"
#include "runtime/compute/quant/integer_im2col.h"
#include "runtime/compute/quant/integer_microkernel.h"
#include "runtime/compute/quant/padding.h"

namespace rushlight::compute {
namespace {

// A block's integers stay in L2 with two strips of weights, and the floats that are gathered for them in L1.
constexpr int64_t kBlockRows = 256;
constexpr int64_t kBlockBytes = int64_t{400} * 1024;
constexpr int64_t kGatheredFloats = int64_t{8} * 1024;
// In the time of one float32 multiply-add.
constexpr double kIntegerMultiplyAdds = 3;

// Threads round the rows together and share them, if they take no more than this, and are enough to be worth a wait.
constexpr int64_t kSharedBytes = int64_t{2} << 20;
constexpr int64_t kFewestSharedRows = 16;
constexpr int64_t kRoundedTogether = 8;
// With this many rows a thread can read all the weights for itself, and its results are at hand for its next layer.
constexpr int64_t kFewestOwnRows = 48;

// Up to this many rows take less time than their weights' journey from memory, or little more.
constexpr int64_t kMostStreamedRows = 12;
// A few microseconds of reading.
constexpr int64_t kStreamedBytes = int64_t{128} * 1024;

// What the microkernel needs before its own prefetches arrive.
void prefetch_start(const QuantizedWeights& weights) {
  constexpr int64_t kLine = 64;
  const int64_t bytes = std::min<int64_t>(weights.panel_bytes(), 4096);
  for (int64_t i = 0; i < weights.panel_scale_bytes() && i < bytes; i += kLine) __builtin_prefetch(weights.scales + i);
  for (int64_t i = 0; i < bytes; i += kLine) __builtin_prefetch(weights.panels + i);
}

// Where the integers of some rows lie, in floats.
struct Rounded {
  // An odd number of cache lines, so that rows do not compete for one set of the cache.
  static int64_t words_in_row(const QuantizedWeights& weights) {
    const int64_t term_bytes = weights.widens_rows() ? 2 : weights.format->activation_bytes;
    return round_up(weights.steps() * weights.step_depth() * term_bytes / 4, kPanel) | kPanel;
  }
  static int64_t rows_within(int64_t bytes, const QuantizedWeights& weights) {
    return bytes / 4 / words_in_row(weights);
  }

  Rounded(const QuantizedWeights& weights, int64_t count)
      : row_words(words_in_row(weights)),
        rows(count),
        scales(rows * row_words + kPanel),
        offsets(scales + rows * weights.groups()),
        end(round_up(offsets + rows * divide_up(weights.depth, kGroupUnit), kPanel)) {}

  IntegerRows in(float* scratch) const {
    return {reinterpret_cast<std::byte*>(scratch), row_words * 4, scratch + scales,
            reinterpret_cast<int32_t*>(scratch + offsets), rows};
  }

  int64_t row_words;
  int64_t rows;
  int64_t scales;  // The integers come before them, with a line to spare.
  int64_t offsets;
  int64_t end;
};

// A thread's scratch, in floats.
struct Layout {
  Layout(const QuantizedWeights& weights, int64_t all_rows)
      : block(weights,
              std::clamp<int64_t>(std::min(all_rows, Rounded::rows_within(kBlockBytes, weights)), 1, kBlockRows)),
        gathered_stride(round_up(weights.depth, kPanel)),
        gathered_rows(std::clamp<int64_t>(kGatheredFloats / gathered_stride, 1, block.rows)),
        end(block.end + gathered_rows * gathered_stride) {}

  Rounded block;  // The largest. The gathered floats follow it.
  int64_t gathered_stride;
  int64_t gathered_rows;
  int64_t end;
};

class IntegerMultiplication {
 public:
  // `images` stands in for the product's left side, if it is not null.
  IntegerMultiplication(const Gemm& product, const QuantizedLayer& layer, const IntegerIm2col* images, int workers)
      : product_(product),
        layer_(layer),
        images_(images),
        layout_(layer.weights, product.rows),
        tiling_(product, std::min(layout_.block.rows, std::max(divide_up(product.rows, workers), kFewestOwnRows)),
                workers) {}

  int64_t tasks() const { return tiling_.tasks(); }

  // Whether each thread would otherwise round rows that another does too, or would to help it.
  bool can_share_rows() const {
    return images_ == nullptr && product_.batches == 1 && product_.rows >= kFewestSharedRows &&
           product_.rows <= Rounded::rows_within(kSharedBytes, layer_.weights);
  }

  void share_rows(double work, const Workspace& workspace) {
    shared_ = Rounded(layer_.weights, product_.rows).in(reinterpret_cast<float*>(workspace.shared));
    const int64_t parts = divide_up(product_.rows, kRoundedTogether);
    workspace.parallel_for(parts, work, [&](int64_t part, Worker& worker) {
      const Range rows = part_of(product_.rows, parts, part);
      quantize_block(0, rows, shared_.from_row(rows.begin), worker.floats());
    });
  }

  bool can_stream() const {
    return product_.batches == 1 && product_.rows <= std::min(kMostStreamedRows, layout_.block.rows);
  }

  // Few rows gain nothing from strips. They stream through long runs of panels, and pause as seldom as they can.
  void stream(double work, const Workspace& workspace) const {
    const int64_t panels = divide_up(product_.columns, kPanel);
    const int64_t runs = divide_up(panels * layer_.weights.panel_bytes(), kStreamedBytes);
    const int64_t tasks = std::min(round_up(runs, workspace.useful_workers(work)), panels);
    workspace.parallel_for(tasks, work, [&](int64_t task, Worker& worker) {
      const Range own = part_of(panels, tasks, task);
      const QuantizedWeights weights = layer_.weights.from_panel(own.begin);
      const IntegerRows left = layout_.block.in(worker.floats());
      if (std::exchange(worker.memo, 0) != 0) {
        prefetch_start(weights);
        quantize_block(0, {0, product_.rows}, left, worker.floats());
      }
      const int64_t first = own.begin * kPanel;
      const int64_t columns = std::min(own.end * kPanel, product_.columns) - first;
      const Epilogue epilogue = product_.epilogue.at(first, first);
      IntegerStrip strip{product_.rows,           columns,  left, weights, product_.out + first,
                         product_.out_row_stride, epilogue, {}};
      strip.is_streamed = true;
      run_microkernel(strip);
    });
  }

  void run(int64_t task, float* scratch, int64_t& quantized_block) const {
    const Range rows = tiling_.rows_of(task);
    const IntegerRows left = shared_.data != nullptr ? shared_.from_row(rows.begin) : layout_.block.in(scratch);
    if (shared_.data == nullptr && quantized_block != tiling_.block_of(task)) {
      quantize_block(tiling_.batch_of(task), rows, left, scratch);
      quantized_block = tiling_.block_of(task);
    }
    run_microkernel(IntegerStrip{rows.size(), tiling_.columns_of(task).size(), left, weights_of(task),
                                 product_.out + tiling_.offset_of(task), product_.out_row_stride,
                                 tiling_.epilogue_of(task), weights_of(std::min(task + 1, tasks() - 1)),
                                 tiling_.is_far(task)});
  }

 private:
  QuantizedWeights weights_of(int64_t task) const { return layer_.weights.from_panel(tiling_.first_panel_of(task)); }

  void quantize_block(int64_t batch, Range rows, const IntegerRows& out, float* scratch) const {
    const RowSource* source = product_.left_source;
    if (images_ != nullptr) {
      images_->gather(rows, out);
      sum_rows(layer_.weights, rows.size(), out);
    } else if (source == nullptr) {
      quantize(batch, product_.left.at(batch, rows.begin, 0), product_.left.row_stride, rows.size(), out);
    } else {
      for (int64_t row = rows.begin; row < rows.end; row += layout_.gathered_rows) {
        const Range some{row, std::min(row + layout_.gathered_rows, rows.end)};
        source->gather(batch, some, {0, product_.depth}, scratch + layout_.block.end, layout_.gathered_stride);
        quantize(batch, scratch + layout_.block.end, layout_.gathered_stride, some.size(),
                 out.from_row(row - rows.begin));
      }
    }
  }

  void quantize(int64_t batch, const float* x, int64_t stride, int64_t rows, const IntegerRows& out) const {
    const auto& [multipliers, zero_point] = layer_.calibration;
    if (multipliers == nullptr) return quantize_rows(layer_.weights, x, stride, rows, out);
    const int64_t depth = product_.depth;
    const bool are_finite =
        round_rows({multipliers + batch * depth, zero_point}, x, stride, rows, depth, out.data, out.stride);
    sum_rows(layer_.weights, rows, out);
    if (are_finite) return;
    for (int64_t row = 0; row < rows; ++row, x += stride) {
      if (std::all_of(x, x + depth, [](float value) { return std::isfinite(value); })) continue;
      out.scales[row] = std::numeric_limits<float>::quiet_NaN();
    }
  }

  const Gemm& product_;
  const QuantizedLayer& layer_;
  const IntegerIm2col* images_;
  Layout layout_;
  Tiling tiling_;
  IntegerRows shared_;
};

void multiply(const Gemm& product, const QuantizedLayer& layer, const IntegerIm2col* images,
              const Workspace& workspace) {
  if (product.rows == 0) return;
  // With few rows, the time goes on reading the weights.
  const double work = static_cast<double>(product.batches * product.columns) * static_cast<double>(product.depth) *
                      static_cast<double>(product.rows + 16) / kIntegerMultiplyAdds;
  const int workers = workspace.useful_workers(work);
  IntegerMultiplication multiplication(product, layer, images, workers);
  if (multiplication.can_stream()) return multiplication.stream(work, workspace);
  if (workers > 1 && multiplication.can_share_rows()) multiplication.share_rows(work, workspace);
  workspace.parallel_for(multiplication.tasks(), work,
                         [&](int64_t task, Worker& worker) { multiplication.run(task, worker.floats(), worker.memo); });
}

bool rounds_images(const Geometry& geometry, const QuantizedLayer& layer) {
  return layer.calibration.multipliers != nullptr && geometry.taps() > 1 && geometry.groups == 1 &&
         geometry.width.dilation == 1;
}

}  // namespace

Scratch gemm_scratch(const QuantizedLayer& layer, int64_t rows) {
  const int64_t shared_rows = std::min(rows, Rounded::rows_within(kSharedBytes, layer.weights));
  return {float_bytes(Rounded(layer.weights, shared_rows).end), float_bytes(Layout(layer.weights, rows).end)};
}

void multiply(const Gemm& product, const QuantizedLayer& layer, const Workspace& workspace) {
  multiply(product, layer, nullptr, workspace);
}

Scratch convolution_scratch(const Geometry& geometry, const QuantizedLayer& layer) {
  return gemm_scratch(layer, geometry.out_pixels())
      .max({rounds_images(geometry, layer) ? padded_bytes(geometry) : 0, 0});
}

void convolve(const Geometry& geometry, const float* in, const QuantizedLayer& layer, const Epilogue& epilogue,
              float* out, const Workspace& workspace) {
  const Im2col patches(geometry, in);
  const Gemm product = as_product(geometry, in, patches, epilogue, out);
  if (!rounds_images(geometry, layer)) return multiply(product, layer, workspace);
  const IntegerIm2col images(geometry, in, layer.calibration, workspace);
  // Patches that are rounded one by one show which of them hold a NaN or an infinity.
  multiply(product, layer, images.are_finite() ? &images : nullptr, workspace);
}

}  // namespace rushlight::compute
