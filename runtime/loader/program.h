#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "runtime/core/result.h"
#include "runtime/loader/data_file.h"
#include "runtime/loader/data_loader.h"
#include "runtime/loader/method_meta.h"

namespace rushlight {

namespace fb {
struct BackendDelegate;
struct Program;
namespace metadata {
struct Metadata;
}
}  // namespace fb

enum class HeaderStatus : uint8_t { CompatibleVersion, IncompatibleVersion, NotPresent, ShortData };

// ExecuTorch's two levels. Here both check everything, the checksum included.
enum class Verification : uint8_t { Minimal, InternalConsistency };

// A validated .pte file. It is immutable, cheap to copy and allocates nothing; its loaders must outlast it.
class Program {
 public:
  static constexpr size_t kHeaderSize = 64;
  // The newest metadata record, and so the newest rushlight:: operators, that this runtime knows.
  static constexpr uint32_t kMetadataVersion = 6;

  // Looks at a file's first kHeaderSize bytes.
  static HeaderStatus check_header(Bytes start);
  // `data` holds the weights of a program that was saved without them, and must outlast it.
  static Result<Program> load(DataLoader& loader, Verification verification = Verification::InternalConsistency,
                              Span<const DataFile> data = {});

  size_t num_methods() const;
  // These two fail with InvalidArgument if there is no such method.
  Result<MethodMeta> method_meta(size_t index) const;
  Result<MethodMeta> method_meta(std::string_view name) const;

  // The user's own strings, as keys and values.
  size_t num_user_entries() const;
  std::pair<std::string_view, std::string_view> user_entry(size_t index) const;
  // Whether it has our metadata. Its state is then in arenas of its own, after the first.
  bool is_ours() const { return metadata_ != nullptr; }
  // Whether all methods of an instance can use one block of memory for this arena.
  bool shares_arena(size_t index) const;

  Result<Bytes> load_segment(size_t index, SegmentKind kind) const;
  // Copies `size` bytes of initial state. Fails with NotFound if an index is out of range, and with InvalidArgument
  // if the bytes pass the end of their segment.
  Status load_mutable_subsegment_into(size_t list_index, size_t offset_index, size_t size, void* buffer) const;
  // Where in the file those bytes are, with the same failures.
  Result<uint64_t> locate_mutable_subsegment(size_t list_index, size_t offset_index, size_t size) const;
  Result<Bytes> constant(size_t index, size_t size) const;
  Result<Bytes> external_tensor(std::string_view key, const TensorInfo& expected) const;
  // Looks in the program, and then in its data files.
  Result<Bytes> named_data(std::string_view key) const;
  Result<Bytes> delegate_payload(const fb::BackendDelegate& delegate) const;
  // A hint that bytes from any of these will not be read for a long time.
  void release(Bytes bytes) const;

  const fb::Program& root() const { return *root_; }
  // Tells this program, with its weights, from any other. It reads all of a file that has no checksum.
  Result<uint64_t> fingerprint() const;

 private:
  Program(DataLoader& loader, Span<const DataFile> data) : loader_(&loader), data_(data) {}
  Status load_tables();
  Status load_constants();
  Status load_records();
  std::optional<size_t> named_segment(std::string_view key) const;
  Result<const DataFile*> file_with(std::string_view key) const;

  DataLoader* loader_;
  Span<const DataFile> data_;
  const fb::Program* root_ = nullptr;
  const fb::metadata::Metadata* metadata_ = nullptr;
  const fb::debug::DebugData* debug_ = nullptr;
  uint64_t segment_base_ = 0;
  uint32_t shared_arena_ = 0;  // A memory id, or 0.
  Bytes constants_;
};

}  // namespace rushlight
