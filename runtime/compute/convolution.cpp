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

Scratch weight_gradient_scratch(const Geometry& geometry) {
  return product_scratch(geometry.out_channels, kGradientPixels);
}

void weight_gradient(const Geometry& geometry, const float* in, const float* out_gradient, float* patches,
                     float* gradient, const Workspace& workspace) {
  const Patches source(geometry, in);
  const int64_t size = geometry.patch_size();
  const int64_t pixel_size = geometry.groups * geometry.out_channels;
  Product product;
  product.batches = geometry.groups;
  product.rows = geometry.out_channels;
  product.columns = size;
  product.right = {patches, size, 1, kGradientPixels * size};
  product.out = gradient;
  product.out_row_stride = size;
  product.out_batch_stride = geometry.out_channels * size;
  const int64_t rounds = std::max<int64_t>(divide_up(geometry.out_pixels(), kGradientPixels), 1);
  for (int64_t round = 0; round < rounds; ++round) {
    const Range pixels = part_of(geometry.out_pixels(), rounds, round);
    const int parts = useful_workers(workspace, 16 * static_cast<double>(pixels.size() * geometry.groups * size));
    share_out(workspace, parts, geometry.groups * parts, [&](int64_t task, float*, int64_t&) {
      const int64_t group = task / parts;
      const Range rows = part_of(pixels.size(), parts, task % parts);
      source.gather(group, {pixels.begin + rows.begin, pixels.begin + rows.end}, {0, size},
                    patches + (group * kGradientPixels + rows.begin) * size, size);
    });
    product.depth = pixels.size();
    product.left = {out_gradient + pixels.begin * pixel_size, 1, pixel_size, geometry.out_channels};
    multiply(product, workspace);
    product.epilogue.residual = gradient;
  }
}

}  // namespace rushlight::compute
