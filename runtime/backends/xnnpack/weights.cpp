// Constants as kernels take them. What has to be rearranged or widened is, once, and its source can then leave memory.

#include "runtime/backends/xnnpack/expander.h"
#include "runtime/compute/gemm/gemm.h"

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
  const Dims sizes{groups, divide_up(block.columns, kPanel), block.rows, kPanel};
  const Dims recipe{groups, group_stride, block.rows, block.row_stride, block.columns, block.column_stride};
  Forms& forms = forms_of(filter);
  if (forms.recipe == recipe) return forms.panels;
  const auto pack = [&](float* out) {
    for (int64_t group = 0; group < groups; ++group, out += compute::packed_size(block.rows, block.columns)) {
      compute::pack_panels(block.rows, block.columns, out, [&](Range own, float* panel) {
        const int64_t first = block.first + group * group_stride + own.begin * block.column_stride;
        filter.constant->read({first, block.rows, block.row_stride, own.size(), block.column_stride}, panel, kPanel);
      });
    }
  };
  RL_ASSIGN(forms.panels, derive(filter, sizes, pack));
  forms.recipe = recipe;
  return forms.panels;
}

Result<Slot*> Expander::new_constant(DType dtype, const Dims& sizes) {
  RL_ASSIGN(const size_t bytes, checked_nbytes(dtype, sizes));
  RL_ASSIGN(std::byte * memory, builder_.allocator().allocate(bytes, Allocator::kAlignment));
  return builder_.given(Tensor::contiguous(dtype, sizes, memory));
}

Result<Slot*> Expander::derive(const Operand& source, const Dims& sizes, FunctionRef<void(float*)> fill) {
  RL_ASSIGN(Slot * derived, new_constant(DType::Float32, sizes));
  if (reads_weights_) {
    fill(derived->tensor.data<float>());
    program_.release(source.constant->bytes());
  }
  return derived;
}

}  // namespace rushlight::xnnpack
