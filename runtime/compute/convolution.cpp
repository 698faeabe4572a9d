#include "runtime/compute/convolution.h"

#include "runtime/compute/direct.h"
#include "runtime/compute/matmul.h"
#include "runtime/compute/winograd.h"

namespace rushlight::compute {

Scratch convolution_scratch(const Geometry& geometry) {
  return product_scratch(geometry.out_pixels(), geometry.patch_size())
      .max(winograd_scratch(geometry))
      .max(direct_scratch(geometry));
}

Product as_product(const Geometry& geometry, const float* in, const Patches& patches, const Epilogue& epilogue,
                   float* out) {
  Product product;
  product.batches = geometry.groups;
  product.rows = geometry.out_pixels();
  product.depth = geometry.patch_size();
  product.columns = geometry.out_channels;
  if (geometry.depth.is_identity() && geometry.height.is_identity() && geometry.width.is_identity()) {
    product.left = {in, geometry.groups * geometry.in_channels, 1, geometry.in_channels};
  } else {
    product.left_source = &patches;
  }
  product.out = out;
  product.out_row_stride = geometry.groups * geometry.out_channels;
  product.out_batch_stride = geometry.out_channels;
  product.epilogue = epilogue;
  return product;
}

void convolve(const Geometry& geometry, const float* in, const float* panels, const Epilogue& epilogue, float* out,
              const Workspace& workspace) {
  if (suits_winograd(geometry) && convolve_winograd(geometry, in, panels, epilogue, out, workspace)) return;
  if (suits_direct(geometry)) return convolve_directly(geometry, in, panels, epilogue, out, workspace);
  const Patches patches(geometry, in);
  Product product = as_product(geometry, in, patches, epilogue, out);
  product.right_panels = panels;
  multiply(product, workspace);
}

Scratch transposed_scratch(const Geometry& geometry) {
  return product_scratch(geometry.out_pixels(), geometry.out_channels);
}

void convolve_transposed(const Geometry& geometry, const float* in, const float* weights, const float* bias,
                         float* patches, float* out, const Workspace& workspace) {
  Product product;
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
    sum_patches(geometry, patches, bias, out, workspace);
    product.left.data += product.rows * product.left.row_stride;
    out += geometry.in_pixels() / geometry.images * geometry.groups * geometry.in_channels;
  }
}

}  // namespace rushlight::compute
