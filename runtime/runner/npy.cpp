#include "runtime/runner/npy.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "runtime/platform/replace_file.h"
#include "runtime/runner/unicode.h"

namespace rushlight::runner {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct Type {
  rushlight_dtype dtype;
  std::string_view code;
};

// NumPy writes ml_dtypes' bfloat16 as two opaque bytes.
constexpr Type kTypes[] = {
    {RUSHLIGHT_UINT8, "u1"},     {RUSHLIGHT_INT8, "i1"},        {RUSHLIGHT_INT16, "i2"},   {RUSHLIGHT_INT32, "i4"},
    {RUSHLIGHT_INT64, "i8"},     {RUSHLIGHT_FLOAT16, "f2"},     {RUSHLIGHT_FLOAT32, "f4"}, {RUSHLIGHT_FLOAT64, "f8"},
    {RUSHLIGHT_COMPLEX64, "c8"}, {RUSHLIGHT_COMPLEX128, "c16"}, {RUSHLIGHT_BOOL, "b1"},    {RUSHLIGHT_BFLOAT16, "V2"},
    {RUSHLIGHT_UINT16, "u2"},    {RUSHLIGHT_UINT32, "u4"},      {RUSHLIGHT_UINT64, "u8"},
};

std::string read_file(const std::string& path, std::string& content) {
  std::FILE* const file = open_to_read(path);
  if (file == nullptr) return std::strerror(errno);
  char block[1 << 16];
  for (size_t count = 0; (count = std::fread(block, 1, sizeof block, file)) > 0;) {
    content.append(block, count);
    if (content.compare(0, kMagic.size(), kMagic) != 0) break;  // It may be endless.
  }
  std::string failure = std::ferror(file) != 0 ? std::strerror(errno) : "";
  std::fclose(file);
  return failure;
}

// What follows a key in the header's Python dict, from after `opening` up to `closing`.
std::string field(const std::string& header, const char* key, char opening, char closing) {
  const size_t start = header.find(opening, header.find(':', header.find(key)));
  const size_t end = start == std::string::npos ? start : header.find(closing, start + 1);
  return end == std::string::npos ? "?" : header.substr(start + 1, end - start - 1);
}

std::string read_shape(const std::string& header, Array& array) {
  rushlight_value& tensor = array.tensor;
  const std::string shape = field(header, "'shape'", '(', ')');
  for (const char* next = shape.c_str(); *(next += std::strspn(next, ", ")) != '\0';) {
    if (tensor.rank == RUSHLIGHT_MAX_RANK) return "it has more than 16 axes";
    char* end = nullptr;
    tensor.sizes[tensor.rank++] = std::strtoll(next, &end, 10);
    if (end == next) return "its shape is damaged";
    next = end;
  }
  const bool is_empty = std::count(tensor.sizes, tensor.sizes + tensor.rank, 0) != 0;
  if (rushlight_numel(&tensor) == 0) return is_empty ? "" : std::string("its shape is damaged: ") + rushlight_error();
  if (field(header, "'fortran_order'", ':', ',').find("True") == std::string::npos) return "";
  for (int64_t axis = 0, stride = 1; axis < tensor.rank; stride *= tensor.sizes[axis++])
    array.strides.push_back(stride);
  return "";
}

void swap_bytes(Array& array) {
  const bool is_complex = array.tensor.dtype == RUSHLIGHT_COMPLEX64 || array.tensor.dtype == RUSHLIGHT_COMPLEX128;
  const size_t width = array.bytes.size() / std::max<size_t>(rushlight_numel(&array.tensor), 1) / (is_complex ? 2 : 1);
  for (char* item = array.bytes.data(); item < array.bytes.data() + array.bytes.size(); item += width) {
    std::reverse(item, item + width);
  }
}

template <class T>
T first_element(const std::string& bytes) {
  T element;
  std::memcpy(&element, bytes.data(), sizeof element);
  return element;
}

}  // namespace

rushlight_value Array::as(int32_t kind) {
  rushlight_value value = tensor;
  value.data = bytes.data();
  value.strides = strides.empty() ? nullptr : strides.data();
  if (kind == RUSHLIGHT_NONE && bytes.empty()) value.kind = RUSHLIGHT_NONE;
  if (kind == RUSHLIGHT_TENSOR || tensor.kind != RUSHLIGHT_TENSOR || tensor.rank != 0) return value;
  if (tensor.dtype == RUSHLIGHT_FLOAT64) {
    value.kind = RUSHLIGHT_REAL;
    value.real = first_element<double>(bytes);
  } else if (tensor.dtype == RUSHLIGHT_INT64 || tensor.dtype == RUSHLIGHT_BOOL) {
    value.kind = tensor.dtype == RUSHLIGHT_BOOL ? RUSHLIGHT_BOOLEAN : RUSHLIGHT_INTEGER;
    value.integer = tensor.dtype == RUSHLIGHT_BOOL ? bytes[0] : first_element<int64_t>(bytes);
  }
  return value;
}

std::string read_npy(const std::string& path, Array& array) {
  std::string& content = array.bytes;
  if (std::string failure = read_file(path, content); !failure.empty()) return failure;
  if (content.size() < 12 || content.compare(0, kMagic.size(), kMagic) != 0) return "expected a .npy file";
  const size_t header_start = content[6] == 1 ? 10 : 12;
  uint32_t header_size = 0;
  std::memcpy(&header_size, &content[8], header_start - 8);
  if (header_size > content.size() - header_start) return "its header is cut short";
  const std::string header = content.substr(header_start, header_size);
  content.erase(0, header_start + header_size);

  const std::string description = field(header, "'descr'", '\'', '\'');
  const std::string code = description.empty() ? "" : description.substr(1);
  if (code[0] == 'S') {
    array.tensor.kind = RUSHLIGHT_STRING;
    return "";
  }
  const Type* type =
      std::find_if(std::begin(kTypes), std::end(kTypes), [&](const Type& row) { return row.code == code; });
  if (type == std::end(kTypes)) return "no tensor has its dtype, " + description;
  array.tensor.dtype = type->dtype;
  if (std::string failure = read_shape(header, array); !failure.empty()) return failure;
  const size_t size = rushlight_nbytes(&array.tensor);
  if (content.size() != size) {
    return "expected " + std::to_string(size) + " bytes of elements, got " + std::to_string(content.size());
  }
  if (description[0] == '>') swap_bytes(array);
  return "";
}

std::string write_npy(const std::string& path, const rushlight_value& value) {
  std::string code = "f4";
  std::string shape = value.kind == RUSHLIGHT_NONE ? "0," : "";
  std::string_view elements;
  if (value.kind == RUSHLIGHT_TENSOR) {
    code = std::find_if(std::begin(kTypes), std::end(kTypes), [&](const Type& row) {
             return row.dtype == value.dtype;
           })->code;
    for (int axis = 0; axis < value.rank; ++axis) shape += std::to_string(value.sizes[axis]) + ",";
    elements = {static_cast<const char*>(value.data), rushlight_nbytes(&value)};
  } else if (value.kind == RUSHLIGHT_STRING) {
    const auto* text = static_cast<const char*>(value.data);
    elements = {text, std::max<size_t>(std::strlen(text), 1)};
    code = "S" + std::to_string(elements.size());
  } else if (value.kind == RUSHLIGHT_REAL) {
    code = "f8";
    elements = {reinterpret_cast<const char*>(&value.real), sizeof value.real};
  } else if (value.kind != RUSHLIGHT_NONE) {
    code = value.kind == RUSHLIGHT_BOOLEAN ? "b1" : "i8";
    elements = {reinterpret_cast<const char*>(&value.integer),
                value.kind == RUSHLIGHT_BOOLEAN ? 1 : sizeof value.integer};
  }
  std::string header = "{'descr': '<" + code + "', 'fortran_order': False, 'shape': (" + shape + "), }";
  header.append(63 - (10 + header.size()) % 64, ' ').push_back('\n');
  header.insert(
      0, std::string(kMagic) + '\1' + '\0' + static_cast<char>(header.size()) + static_cast<char>(header.size() >> 8));

  const auto bytes = [](std::string_view part) {
    return Span<const std::byte>(reinterpret_cast<const std::byte*>(part.data()), part.size());
  };
  const Span<const std::byte> chunks[] = {bytes(header), bytes(elements)};
  const Status status = replace_file({path.c_str(), chunks});
  return status.ok() ? "" : status.message();
}

}  // namespace rushlight::runner
