// Constants as kernels take them. What has to be rearranged or widened is, once, and its source can then leave memory.

#include <algorithm>

#include "runtime/backends/xnnpack/expander.h"
#include "runtime/compute/gemm/microkernel.h"

namespace rushlight::xnnpack {

using compute::kPanel;

Result<Slot*> Expander::constant(const Operand& operand) {
  const Dims sizes = operand.sizes.empty() ? Dims{1} : operand.sizes;
  if (const float* elements = operand.constant->floats()) {
    return builder_.given(Tensor::contiguous(DType::Float32, sizes, const_cast<float*>(elements)));
  }
  RL_ASSIGN(const int64_t numel, checked_numel(sizes));
  return derive(operand, sizes, [&](float* out) { operand.constant->read({0, 1, 0, numel, 1}, out, 0); });
}

Result<Slot*> Expander::panels(const Operand& filter, Block block, int64_t groups, int64_t group_stride) {
  const Dims sizes{groups, (block.columns + kPanel - 1) / kPanel, block.rows, kPanel};
  const Dims recipe{groups, group_stride, block.rows, block.row_stride, block.columns, block.column_stride};
  Forms& forms = forms_of(filter);
  if (forms.recipe == recipe) return forms.panels;
  const auto pack = [&](float* out) {
    for (int64_t group = 0; group < groups; ++group) {
      for (int64_t column = 0; column < block.columns; column += kPanel, out += block.rows * kPanel) {
        Block panel = block;
        panel.first += group * group_stride + column * block.column_stride;
        panel.columns = std::min(kPanel, block.columns - column);
        filter.constant->read(panel, out, kPanel);
      }
    }
  };
  RL_ASSIGN(forms.panels, derive(filter, sizes, pack));
  forms.recipe = recipe;
  return forms.panels;
}

Result<Slot*> Expander::new_constant(DType dtype, const Dims& sizes) {
  RL_ASSIGN(const int64_t numel, checked_numel(sizes));
  RL_ASSIGN(std::byte * memory, builder_.allocator().allocate(numel * element_size(dtype), Allocator::kAlignment));
  return builder_.given(Tensor::contiguous(dtype, sizes, memory));
}

Result<Slot*> Expander::derive(const Operand& source, const Dims& sizes, kernels::FunctionRef<void(float*)> fill) {
  RL_ASSIGN(Slot * derived, new_constant(DType::Float32, sizes));
  if (reads_weights_) {
    fill(derived->tensor.data<float>());
    program_.release(source.constant->bytes());
  }
  return derived;
}

}  // namespace rushlight::xnnpack
