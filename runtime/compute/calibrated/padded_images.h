#pragma once

#include "runtime/compute/calibrated/byte_layer.h"
#include "runtime/compute/quant/padding.h"

namespace rushlight::compute {

// A layer's input with its padding, in the shared scratch. A vector may be read from any byte of it.
class PaddedImages {
 public:
  // It takes padded_bytes(geometry, tile).
  PaddedImages(const ByteLayer& layer, int64_t tile, const Workspace& workspace);
  // The input as it is, if it needs no padding and is read in whole words.
  explicit PaddedImages(const ByteLayer& layer);

  const uint8_t* data() const { return data_; }
  int64_t pixel_bytes() const { return pixel_bytes_; }
  int64_t line_bytes() const { return width_ * pixel_bytes_; }
  int64_t offset_of(int64_t image, int64_t y, int64_t x) const {
    return ((image * height_ + y) * width_ + x) * pixel_bytes_;
  }

 private:
  void fill_line(const ByteLayer& layer, int64_t line, uint8_t* out) const;

  const uint8_t* data_;
  int64_t height_;
  int64_t width_;
  int64_t pixel_bytes_;
};

}  // namespace rushlight::compute
