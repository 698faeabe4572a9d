#include "runtime/training/tensor_file.h"

#include <vector>

#include "runtime/loader/checksum.h"
#include "runtime/platform/crc32.h"
#include "runtime/platform/replace_file.h"
#include "schema/flat_tensor_generated.h"

namespace rushlight {
namespace {

constexpr size_t kAlignment = 128;
constexpr std::byte kZeros[kAlignment] = {};

// It follows the FlatBuffer's root offset and identifier.
struct Header {
  char magic[4] = {'F', 'H', '0', '1'};
  uint32_t length = 40;
  uint64_t tables_offset = 48;
  uint64_t tables_size = 0;
  uint64_t segment_base = 0;
  uint64_t segments_size = 0;
  uint64_t padding = 0;
  Checksum checksum;
};
constexpr size_t kPrefixSize = 8;
static_assert(kPrefixSize + offsetof(Header, checksum) == Checksum::kStart);

size_t padding_after(size_t size) { return (kAlignment - size % kAlignment) % kAlignment; }

// Returns the bytes that the segments take.
uint64_t build_tables(flatbuffers::FlatBufferBuilder& builder, Span<const Weight> tensors) {
  std::vector<flatbuffers::Offset<fb::data::DataSegment>> segments;
  std::vector<flatbuffers::Offset<fb::data::NamedData>> entries;
  uint64_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    const Dims dim_order = tensor.dim_order();
    const std::vector<int32_t> sizes(tensor.sizes().begin(), tensor.sizes().end());
    const std::vector<uint8_t> order(dim_order.begin(), dim_order.end());
    const auto type = static_cast<fb::data::ScalarType>(tensor.dtype());
    const auto layout = fb::data::CreateTensorLayoutDirect(builder, type, &sizes, &order);
    entries.push_back(fb::data::CreateNamedData(builder, builder.CreateString(name), segments.size(), layout));
    end += padding_after(end);
    segments.push_back(fb::data::CreateDataSegment(builder, end, tensor.nbytes()));
    end += tensor.nbytes();
  }
  fb::data::FinishFlatTensorBuffer(builder, fb::data::CreateFlatTensorDirect(builder, 0, &segments, &entries));
  return end;
}

}  // namespace

Status write_tensor_file(const char* path, Span<const Weight> tensors) {
  flatbuffers::FlatBufferBuilder builder;
  Header header;
  header.segments_size = build_tables(builder, tensors);
  const size_t end = sizeof header + builder.GetSize();
  header.tables_size = end - header.tables_offset;
  header.segment_base = end + padding_after(end);
  // Only the root's offset counts from the start of the file.
  uint8_t* const start = builder.GetBufferPointer();
  flatbuffers::WriteScalar<uint32_t>(start, flatbuffers::ReadScalar<uint32_t>(start) + sizeof header);

  const Bytes tables(reinterpret_cast<const std::byte*>(start), builder.GetSize());
  std::vector<Bytes> chunks = {tables.subspan(0, kPrefixSize),
                               {reinterpret_cast<const std::byte*>(&header), sizeof header},
                               tables.subspan(kPrefixSize, tables.size() - kPrefixSize)};
  size_t last_size = end;
  for (const Weight& weight : tensors) {
    chunks.emplace_back(kZeros, padding_after(last_size));
    last_size = chunks.emplace_back(weight.tensor.data(), weight.tensor.nbytes()).size();
  }
  header.checksum.file_size = header.segment_base + header.segments_size;
  const size_t before = Checksum::kCrcStart - kPrefixSize;
  const size_t after = Checksum::kCrcEnd - kPrefixSize;
  uint32_t crc = crc32(chunks[1].subspan(0, before), crc32(chunks[0]));
  crc = crc32(chunks[1].subspan(after, sizeof header - after), crc);
  for (size_t i = 2; i < chunks.size(); ++i) crc = crc32(chunks[i], crc);
  header.checksum.crc = crc;
  return replace_file({path, chunks});
}

}  // namespace rushlight
