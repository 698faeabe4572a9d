#include "runtime/loader/program.h"

#include <algorithm>

#include "runtime/loader/checksum.h"
#include "runtime/loader/file_kind.h"
#include "runtime/loader/flatbuffer.h"
#include "runtime/loader/validate.h"
#include "schema/debug_generated.h"
#include "schema/metadata_generated.h"
#include "schema/program_generated.h"

namespace rushlight {
namespace {

constexpr size_t kMinAlignment = 16;
constexpr uint32_t kMinExtendedHeader = 24;

Status require_header(Bytes start) {
  const HeaderStatus status = Program::check_header(start);
  if (status == HeaderStatus::CompatibleVersion) return {};
  RL_REQUIRE(status != HeaderStatus::IncompatibleVersion, InvalidProgram, "expected a .pte file of format ET12, got {}",
             tag_at(start, 4));
  const FileKind kind = kind_of_file(start);
  RL_REQUIRE(status != HeaderStatus::ShortData || (!kind.id.empty() && kind.id != "pte"), InvalidProgram,
             "expected a .pte file of at least {} bytes, got {} bytes", Program::kHeaderSize, start.size());
  return fail(Error::InvalidProgram, "expected a .pte file, which has ET12 at byte 4, got {}{}", kind.name,
              kind.advice);
}

// ExecuTorch's share_mutable_buffers gives every method a second arena, of one size, and leaves no other trace.
bool has_common_second_arena(const fb::Program& root) {
  std::optional<int64_t> common;
  for (const fb::ExecutionPlan& plan : items(root.execution_plan())) {
    const Span<const int64_t> sizes = items(plan.non_const_buffer_sizes());
    if (sizes.size() < 3) continue;
    if (sizes.size() > 3 || common.value_or(sizes[2]) != sizes[2]) return false;
    common = sizes[2];
  }
  return common.has_value();
}

Span<const uint64_t> constant_offsets(const fb::Program& root) {
  return items(root.constant_segment() == nullptr ? nullptr : root.constant_segment()->offsets());
}

}  // namespace

HeaderStatus Program::check_header(Bytes start) {
  if (start.size() < kHeaderSize) return HeaderStatus::ShortData;
  const std::string_view tag = tag_at(start, 4);
  if (tag == "ET12") return HeaderStatus::CompatibleVersion;
  return tag[0] == 'E' && tag[1] == 'T' ? HeaderStatus::IncompatibleVersion : HeaderStatus::NotPresent;
}

Result<Program> Program::load(DataLoader& loader, Verification /*verification*/, Span<const DataFile> data) {
  Program program(loader, data);
  RL_TRY(program.load_tables());
  // Before the rest, so that a newer file is refused for being newer.
  RL_TRY(program.load_records());
  RL_TRY(program.load_constants());
  RL_TRY(validate_methods(program));
  program.shared_arena_ = program.is_ours()                         ? program.metadata_->shared_arena()
                          : has_common_second_arena(program.root()) ? 2
                                                                    : 0;
  return program;
}

Status Program::load_tables() {
  const size_t file_size = loader_->size();
  RL_ASSIGN(const Bytes header, loader_->load(0, std::min(file_size, kHeaderSize), SegmentKind::Program));
  RL_TRY(require_header(header));
  RL_TRY(verify_checksum(*loader_, Error::InvalidProgram));
  uint64_t table_size = file_size;
  if (tag_at(header, 8) == "eh00") {
    RL_REQUIRE(number_at<uint32_t>(header, 12) >= kMinExtendedHeader, InvalidProgram,
               "expected a header of at least {} bytes, got {}", kMinExtendedHeader, number_at<uint32_t>(header, 12));
    table_size = number_at<uint64_t>(header, 16);
    segment_base_ = number_at<uint64_t>(header, 24);
  }
  RL_REQUIRE(table_size <= file_size, InvalidProgram, "the file is truncated: expected at least {} bytes, got {}",
             table_size, file_size);
  RL_ASSIGN(const Bytes tables, loader_->load(0, table_size, SegmentKind::Program));
  RL_REQUIRE(is_aligned(tables.data(), kMinAlignment), InvalidArgument, "a program's address must be a multiple of {}",
             kMinAlignment);
  root_ = verified_root<fb::Program>(tables, "ET12");
  RL_REQUIRE(root_ != nullptr, InvalidProgram,
             "the file is truncated or damaged: expected a sound FlatBuffer in its first {} bytes", table_size);
  RL_REQUIRE(root_->version() == 0, NotSupported, "expected a program of version 0, got {}", root_->version());

  uint64_t needed = 0;
  for (const fb::DataSegment& segment : items(root_->segments())) {
    if (segment.size() == 0) continue;
    RL_REQUIRE(segment_base_ >= table_size && fits(segment.offset(), segment.size(), UINT64_MAX - segment_base_),
               InvalidProgram, "a segment cannot take {} bytes from byte {} + {}", segment.size(), segment_base_,
               segment.offset());
    needed = std::max(needed, segment_base_ + segment.offset() + segment.size());
  }
  RL_REQUIRE(needed <= file_size, InvalidProgram, "the file is truncated: expected {} bytes, got {}", needed,
             file_size);
  for (const fb::NamedData& entry : items(root_->named_data())) {
    RL_REQUIRE(entry.segment_index() < items(root_->segments()).size(), InvalidProgram,
               "'{}' is in segment {}, but there are {}", text(entry.key()), entry.segment_index(),
               items(root_->segments()).size());
  }
  for (const fb::SubsegmentOffsets& list : items(root_->mutable_data_segments())) {
    RL_TRY(check_alignment(items(list.offsets())));
  }
  return check_alignment(constant_offsets(*root_));
}

Status Program::load_records() {
  if (const std::optional<size_t> segment = named_segment("rushlight/metadata")) {
    RL_ASSIGN(const Bytes bytes, load_segment(*segment, SegmentKind::Named));
    metadata_ = verified_root<fb::metadata::Metadata>(bytes, fb::metadata::MetadataIdentifier());
    RL_REQUIRE(metadata_ != nullptr, InvalidProgram, "the file's metadata is damaged");
    RL_REQUIRE(metadata_->version() <= kMetadataVersion, NotSupported,
               "the file needs rushlight {} or newer: its metadata has version {}, and this runtime reads up to {}",
               text(metadata_->release()), metadata_->version(), kMetadataVersion);
    RL_REQUIRE(items(metadata_->methods()).size() <= num_methods(), InvalidProgram,
               "the metadata describes {} methods, but there are {}", items(metadata_->methods()).size(),
               num_methods());
  }
  if (const std::optional<size_t> segment = named_segment("rushlight/debug")) {
    RL_ASSIGN(const Bytes bytes, load_segment(*segment, SegmentKind::Named));
    debug_ = verified_root<fb::debug::DebugData>(bytes, fb::debug::DebugDataIdentifier());
    RL_REQUIRE(debug_ != nullptr, InvalidProgram, "the file's debug data is damaged");
  }
  return {};
}

Status Program::load_constants() {
  // With only the dummy entry, the segment need not exist.
  if (constant_offsets(*root_).size() <= 1) return {};
  const size_t index = root_->constant_segment()->segment_index();
  RL_REQUIRE(index < items(root_->segments()).size(), InvalidProgram,
             "the constants are in segment {}, but there are {}", index, items(root_->segments()).size());
  RL_ASSIGN(constants_, load_segment(index, SegmentKind::Constant));
  return {};
}

size_t Program::num_methods() const { return items(root_->execution_plan()).size(); }

Result<MethodMeta> Program::method_meta(size_t index) const {
  RL_REQUIRE(index < num_methods(), InvalidArgument, "there is no method {}: the program has {}", index, num_methods());
  const fb::ExecutionPlan& plan = items(root_->execution_plan())[index];
  for (const fb::metadata::MethodRecord& record : items(metadata_ == nullptr ? nullptr : metadata_->methods())) {
    if (text(record.name()) == text(plan.name())) return MethodMeta(plan, &record, debug_);
  }
  return MethodMeta(plan, nullptr, debug_);
}

Result<MethodMeta> Program::method_meta(std::string_view name) const {
  const Tables<fb::ExecutionPlan> plans = items(root_->execution_plan());
  for (size_t i = 0; i < plans.size(); ++i) {
    if (text(plans[i].name()) == name) return method_meta(i);
  }
  Status failure = fail(Error::InvalidArgument, "there is no method '{}'; the program has", name);
  for (const fb::ExecutionPlan& plan : plans) failure = Message::append(failure, " '{}'", {text(plan.name())});
  return failure;
}

size_t Program::num_user_entries() const { return metadata_ == nullptr ? 0 : items(metadata_->entries()).size(); }

std::pair<std::string_view, std::string_view> Program::user_entry(size_t index) const {
  const fb::metadata::Entry& entry = items(metadata_->entries())[index];
  return {text(entry.key()), text(entry.value())};
}

bool Program::shares_arena(size_t index) const {
  // Our first arena holds nothing from one run to the next. In another exporter's file, any arena may.
  return (is_ours() && index == 0) || index + 1 == shared_arena_;
}

Result<Bytes> Program::load_segment(size_t index, SegmentKind kind) const {
  const Tables<fb::DataSegment> segments = items(root_->segments());
  RL_REQUIRE(index < segments.size(), NotFound, "there is no segment {}: the file has {}", index, segments.size());
  if (segments[index].size() == 0) return Bytes();
  return loader_->load(segment_base_ + segments[index].offset(), segments[index].size(), kind);
}

Status Program::load_mutable_subsegment_into(size_t list_index, size_t offset_index, size_t size, void* buffer) const {
  RL_ASSIGN(const uint64_t offset, locate_mutable_subsegment(list_index, offset_index, size));
  if (size == 0) return {};
  return loader_->load_into(offset, {static_cast<std::byte*>(buffer), size}, SegmentKind::Mutable);
}

Result<uint64_t> Program::locate_mutable_subsegment(size_t list_index, size_t offset_index, size_t size) const {
  const Tables<fb::SubsegmentOffsets> lists = items(root_->mutable_data_segments());
  RL_REQUIRE(list_index < lists.size(), NotFound, "there is no list {} of mutable data: the file has {}", list_index,
             lists.size());
  const Span<const uint64_t> offsets = items(lists[list_index].offsets());
  RL_REQUIRE(offset_index < offsets.size(), NotFound, "there is no mutable entry {}: the list has {}", offset_index,
             offsets.size());
  const Tables<fb::DataSegment> segments = items(root_->segments());
  const size_t index = lists[list_index].segment_index();
  RL_REQUIRE(index < segments.size(), NotFound, "there is no segment {}: the file has {}", index, segments.size());
  RL_REQUIRE(fits(offsets[offset_index], size, segments[index].size()), InvalidArgument,
             "{} bytes from byte {} are not within a mutable segment of {}", size, offsets[offset_index],
             segments[index].size());
  return segment_base_ + segments[index].offset() + offsets[offset_index];
}

Result<Bytes> Program::constant(size_t index, size_t size) const {
  const Span<const uint64_t> offsets = constant_offsets(*root_);
  const Tables<fb::Buffer> inline_buffers = items(root_->constant_buffer());
  const size_t count = offsets.empty() ? inline_buffers.size() : offsets.size();
  RL_REQUIRE(index < count, InvalidProgram, "there is no constant {}: the file has {}", index, count);
  const Bytes source = offsets.empty() ? bytes_of(inline_buffers[index].storage()) : constants_;
  const uint64_t offset = offsets.empty() ? 0 : offsets[index];
  RL_REQUIRE(fits(offset, size, source.size()), InvalidProgram,
             "constant {} needs {} bytes from byte {}, but there are {}", index, size, offset, source.size());
  return source.subspan(offset, size);
}

Result<Bytes> Program::external_tensor(std::string_view key, const TensorInfo& expected) const {
  RL_REQUIRE(!data_.empty(), InvalidExternalData,
             "the weight '{}' is in a separate .ptd file; pass that file as `data`", key);
  RL_ASSIGN(const DataFile* file, file_with(key));
  return file->tensor(key, expected);
}

Result<Bytes> Program::named_data(std::string_view key) const {
  if (const std::optional<size_t> segment = named_segment(key)) return load_segment(*segment, SegmentKind::Named);
  RL_REQUIRE(!data_.empty(), NotFound,
             "the program has no data named '{}'; if it was saved with a .ptd file, pass that as `data`", key);
  RL_ASSIGN(const DataFile* file, file_with(key));
  return file->blob(key);
}

// If none has the key, this gives one whose own failure will say so.
Result<const DataFile*> Program::file_with(std::string_view key) const {
  const DataFile* found = nullptr;
  for (const DataFile& file : data_) {
    if (data_.size() == 1 || !file.has(key)) continue;
    if (found == nullptr) found = &file;
    RL_ASSIGN(const Bytes first, found->blob(key));
    RL_ASSIGN(const Bytes other, file.blob(key));
    RL_REQUIRE(found == &file || std::equal(first.begin(), first.end(), other.begin(), other.end()),
               InvalidExternalData, "two of the data files have different values for '{}'", key);
  }
  return found == nullptr ? &data_[0] : found;
}

Result<uint64_t> Program::fingerprint() const {
  RL_ASSIGN(const uint64_t own, fingerprint_of(*loader_));
  uint32_t weights = 0;  // A sum, since the files may come in any order.
  for (const DataFile& file : data_) {
    RL_ASSIGN(const uint32_t one, fingerprint_of(file.loader()));
    weights += one;
  }
  return own << 32 | weights;
}

Result<Bytes> Program::delegate_payload(const fb::BackendDelegate& delegate) const {
  const size_t index = delegate.processed()->index();
  if (delegate.processed()->location() == fb::DataLocation::SEGMENT) return load_segment(index, SegmentKind::Backend);
  return bytes_of(items(root_->backend_delegate_data())[index].data());
}

void Program::release(Bytes bytes) const {
  loader_->release(bytes);
  for (const DataFile& file : data_) file.loader().release(bytes);
}

std::optional<size_t> Program::named_segment(std::string_view key) const {
  for (const fb::NamedData& entry : items(root_->named_data())) {
    if (text(entry.key()) == key) return entry.segment_index();
  }
  return std::nullopt;
}

}  // namespace rushlight
