#pragma once

#include "runtime/compute/calibrated/byte_layer.h"

// The inner loop of convolutions of bytes, depthwise ones included.
namespace rushlight::compute {

struct ByteStrip {
  // `starts` has this many entries beyond the last pixel's, each the start of some patch.
  static constexpr int64_t kSpareStarts = 8;

  struct Repeat {
    int64_t count;
    int64_t stride;
  };

  Range pixels;    // Of the output.
  Range features;  // At most kStripPanels panels.
  const uint8_t* left = nullptr;
  const int64_t* starts = nullptr;  // Of each pixel's patch, in `left`.
  // A patch is `lines` of `runs` of that many words, each of which meets every feature. With no words the layer is
  // depthwise, and a run has a word for each feature.
  Repeat lines = {};
  Repeat runs = {};
  int64_t words = 0;
  const int8_t* panels = nullptr;
  int64_t panel_bytes = 0;
  const int8_t* upcoming = nullptr;  // Panels to fetch into the cache meanwhile, if not null.
};

// On the calling thread.
void run_microkernel(const ByteLayer& layer, const ByteStrip& strip);

}  // namespace rushlight::compute
