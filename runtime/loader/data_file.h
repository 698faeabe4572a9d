#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/core/result.h"
#include "runtime/loader/data_loader.h"
#include "runtime/loader/method_meta.h"

namespace rushlight {

namespace fb::data {
struct FlatTensor;
struct NamedData;
}  // namespace fb::data

// A validated .ptd file: weights that a program names but does not hold. The loader must outlast it.
class DataFile {
 public:
  // With `only_tables` the checksum is not checked, so only the names are to be read.
  static Result<DataFile> load(DataLoader& loader, bool only_tables = false);

  bool has(std::string_view key) const { return find(key).ok(); }
  bool is_checkpoint() const { return has("rushlight/checkpoint"); }
  // Both fail with NotFound if there is no such key.
  Result<Bytes> blob(std::string_view key) const;
  // Fails unless the entry has the dtype, sizes and dim order of `expected`.
  Result<Bytes> tensor(std::string_view key, const TensorInfo& expected) const;

  DataLoader& loader() const { return *loader_; }

 private:
  DataFile(DataLoader& loader, const fb::data::FlatTensor& root, uint64_t segment_base)
      : loader_(&loader), root_(&root), segment_base_(segment_base) {}
  Result<const fb::data::NamedData*> find(std::string_view key) const;
  Result<Bytes> load_entry(const fb::data::NamedData& entry) const;

  DataLoader* loader_;
  const fb::data::FlatTensor* root_;
  uint64_t segment_base_;
};

}  // namespace rushlight
