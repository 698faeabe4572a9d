#include "runtime/loader/data_file.h"

#include <algorithm>

#include "runtime/loader/checksum.h"
#include "runtime/loader/file_kind.h"
#include "runtime/loader/flatbuffer.h"
#include "schema/flat_tensor_generated.h"

namespace rushlight {
namespace {

constexpr size_t kHeaderSize = 48;

template <class T>
bool same_numbers(Span<const T> numbers, const Dims& dims) {
  return std::equal(numbers.begin(), numbers.end(), dims.begin(), dims.end());
}

template <class T>
Dims leading_dims(Span<const T> numbers) {
  Dims dims;
  for (size_t i = 0; i < std::min<size_t>(numbers.size(), kMaxRank); ++i) dims.push_back(numbers[i]);
  return dims;
}

}  // namespace

Result<DataFile> DataFile::load(DataLoader& loader, bool only_tables) {
  const size_t file_size = loader.size();
  RL_ASSIGN(const Bytes header, loader.load(0, std::min<size_t>(file_size, 64), SegmentKind::Program));
  if (file_size < kHeaderSize || tag_at(header, 4) != "FT01" || tag_at(header, 8) != "FH01") {
    const FileKind kind = kind_of_file(header);
    RL_REQUIRE(!kind.id.empty() || file_size >= kHeaderSize, InvalidExternalData,
               "expected a .ptd file, got only {} bytes", file_size);
    RL_REQUIRE(kind.id != "ptd", InvalidExternalData, "the file's header is truncated or damaged");
    return fail(Error::InvalidExternalData, "expected a .ptd file, which has FT01FH01 at byte 4, got {}{}", kind.name,
                kind.advice);
  }
  if (!only_tables) RL_TRY(verify_checksum(loader, Error::InvalidExternalData));
  const auto table_offset = number_at<uint64_t>(header, 16);
  const auto table_size = number_at<uint64_t>(header, 24);
  const auto segment_base = number_at<uint64_t>(header, 32);
  RL_REQUIRE(fits(table_offset, table_size, file_size), InvalidExternalData,
             "the file is truncated: its tables take {} bytes from byte {}, but it has {}", table_size, table_offset,
             file_size);
  RL_ASSIGN(const Bytes tables, loader.load(0, table_offset + table_size, SegmentKind::Program));
  const auto* root = verified_root<fb::data::FlatTensor>(tables, "FT01");
  RL_REQUIRE(root != nullptr, InvalidExternalData, "the file is damaged: its tables are not a sound FlatBuffer");
  RL_REQUIRE(root->version() == 0, NotSupported, "expected a .ptd file of version 0, got {}", root->version());

  for (const fb::data::DataSegment& segment : items(root->segments())) {
    RL_REQUIRE(segment.size() == 0 ||
                   (segment_base <= file_size && fits(segment.offset(), segment.size(), file_size - segment_base)),
               InvalidExternalData, "the file is truncated: a segment takes {} bytes from byte {} + {}, but it has {}",
               segment.size(), segment_base, segment.offset(), file_size);
  }
  for (const fb::data::NamedData& entry : items(root->named_data())) {
    RL_REQUIRE(entry.segment_index() < items(root->segments()).size(), InvalidExternalData,
               "'{}' is in segment {}, but there are {}", text(entry.key()), entry.segment_index(),
               items(root->segments()).size());
  }
  return DataFile(loader, *root, segment_base);
}

Result<Bytes> DataFile::blob(std::string_view key) const {
  RL_ASSIGN(const fb::data::NamedData* entry, find(key));
  return load_entry(*entry);
}

Result<Bytes> DataFile::tensor(std::string_view key, const TensorInfo& expected) const {
  RL_ASSIGN(const fb::data::NamedData* entry, find(key));
  const fb::data::TensorLayout* layout = entry->tensor_layout();
  RL_REQUIRE(layout != nullptr, InvalidExternalData, "'{}' is not a tensor in the data file", key);
  const auto dtype = static_cast<DType>(layout->scalar_type());
  const Span<const int32_t> sizes = items(layout->sizes());
  const Span<const uint8_t> order = items(layout->dim_order());
  RL_REQUIRE(dtype == expected.dtype && same_numbers(sizes, expected.sizes) && same_numbers(order, expected.dim_order),
             InvalidExternalData, "'{}' should be {}{} in dim order {}, but the data file has {}{} in {}", key,
             expected.dtype, expected.sizes, expected.dim_order, dtype, leading_dims(sizes), leading_dims(order));
  RL_ASSIGN(const Bytes bytes, load_entry(*entry));
  RL_REQUIRE(bytes.size() >= expected.nbytes, InvalidExternalData, "'{}' needs {} bytes, but the data file has {}", key,
             expected.nbytes, bytes.size());
  RL_REQUIRE(is_aligned(bytes.data(), element_size(dtype)), InvalidExternalData, "'{}' is misaligned", key);
  return bytes.subspan(0, expected.nbytes);
}

Result<const fb::data::NamedData*> DataFile::find(std::string_view key) const {
  for (const fb::data::NamedData& entry : items(root_->named_data())) {
    if (text(entry.key()) == key) return &entry;
  }
  return fail(Error::NotFound, "the data file has no entry '{}'; was it saved with this program?", key);
}

Result<Bytes> DataFile::load_entry(const fb::data::NamedData& entry) const {
  const fb::data::DataSegment& segment = items(root_->segments())[entry.segment_index()];
  if (segment.size() == 0) return Bytes();
  return loader_->load(segment_base_ + segment.offset(), segment.size(), SegmentKind::Named);
}

}  // namespace rushlight
