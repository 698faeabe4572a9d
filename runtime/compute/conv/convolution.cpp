#include "runtime/compute/conv/convolution.h"

#include "runtime/compute/conv/direct.h"
#include "runtime/compute/conv/winograd.h"
#include "runtime/compute/conv/winograd_strided.h"
#include "runtime/compute/gemm/gemm.h"

namespace rushlight::compute {

Scratch convolution_scratch(const Geometry& geometry) {
  return gemm_scratch(geometry.out_pixels(), geometry.patch_size())
      .max(winograd_scratch(geometry))
      .max(direct_scratch(geometry));
}

Gemm as_product(const Geometry& geometry, const float* in, const Im2col& patches, const Epilogue& epilogue,
                float* out) {
  Gemm product;
  product.batches = geometry.groups;
  product.rows = geometry.out_pixels();
  product.depth = geometry.patch_size();
  product.columns = geometry.out_channels;
  if (geometry.depth.is_identity() && geometry.height.is_identity() && geometry.width.is_identity()) {
    product.left = {in, geometry.in_stride(), 1, geometry.in_channels};
  } else {
    product.left_source = &patches;
  }
  product.out = out;
  product.out_row_stride = geometry.out_stride();
  product.out_batch_stride = geometry.out_channels;
  product.epilogue = epilogue;
  return product;
}

void convolve(const Geometry& geometry, const float* in, const Weights& panels, const Epilogue& epilogue, float* out,
              const Workspace& workspace) {
  const auto plainly = [&](int64_t first, int64_t images) {
    Geometry part = geometry;
    part.images = first;
    const float* from = in + part.in_pixels() * part.in_stride();
    const int64_t offset = part.out_pixels() * part.out_stride();
    part.images = images;
    if (suits_direct(part))
      return convolve_directly(part, from, panels, epilogue.at(0, offset), out + offset, workspace);
    const Im2col patches(part, from);
    Gemm product = as_product(part, from, patches, epilogue.at(0, offset), out + offset);
    product.right_panels = panels;
    multiply(product, workspace);
  };
  if (!suits_winograd(geometry) && !suits_strided_winograd(geometry)) return plainly(0, geometry.images);
  convolve_winograd(geometry, in, panels, epilogue, out, workspace, [&](int64_t image) { plainly(image, 1); });
}

Scratch transposed_scratch(const Geometry& geometry) {
  return gemm_scratch(geometry.out_pixels(), geometry.out_channels);
}

void convolve_transposed(const Geometry& geometry, const float* in, const float* weights, const float* bias,
                         float* patches, float* out, const Workspace& workspace) {
  Gemm product;
  product.batches = geometry.groups;
  product.rows = geometry.depth.out * geometry.height.out * geometry.width.out;
  product.depth = geometry.out_channels;
  product.columns = geometry.patch_size();
  product.left = {in, geometry.groups * product.depth, 1, product.depth};
  product.right = {weights, product.columns, 1, product.depth * product.columns};
  product.out = patches;
  product.out_row_stride = geometry.groups * product.columns;
  product.out_batch_stride = product.columns;
  for (int64_t image = 0; image < geometry.images; ++image) {
    multiply(product, workspace);
    col2im(geometry, patches, bias, out, workspace);
    product.left.data += product.rows * product.left.row_stride;
    out += geometry.in_pixels() / geometry.images * geometry.groups * geometry.in_channels;
  }
}

}  // namespace rushlight::compute
