#pragma once

#include "runtime/training/trainer.h"

namespace rushlight {

// A .ptd file with all that a trainer needs to go on bit for bit. docs/training.md lists its entries.
class Checkpoint {
 public:
  static Status save(const Trainer& trainer, const char* path);
  // Changes nothing if it fails. With `weights_only`, the optimizer may be another, and starts afresh.
  static Status restore(Trainer& trainer, const char* path, bool weights_only);
  static Status restore_from(Trainer& trainer, const DataFile& file, bool weights_only);

 private:
  struct Progress;

  static Status check_frozen_weights(const Trainer& trainer, const DataFile& file);
  static std::vector<Weight> slots(const Trainer& trainer);
};

}  // namespace rushlight
