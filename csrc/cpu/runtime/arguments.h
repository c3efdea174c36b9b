// The named arguments of a launch.
#pragma once

#include <cstdint>

#include "runtime/common.h"

namespace srk {

// A dotted argument name, such as "mlska.branches.0.gate.weight". `prefix / "weight"` appends a component without
// allocating. The default is the empty prefix.
class Name {
 public:
  Name(const char* text = "");

  Name operator/(const char* component) const;
  Name operator/(Index index) const;
  const char* c_str() const { return text_; }
  std::size_t size() const { return size_; }

 private:
  char text_[63];
  std::uint8_t size_ = 0;
};

// Reads the buffer addresses or the integers of one launch in order. Each read throws unless the name at its index is
// the expected one.
template <class T>
class ArgumentReader {
 public:
  ArgumentReader() = default;
  // `names` has one name for each value, each followed by a space. `kernel` is used in error messages.
  ArgumentReader(const char* kernel, const char* names, const T* values, std::size_t count)
      : kernel_(kernel), next_name_(names), values_(values), count_(count) {}

  T read_value(const Name& name);
  // Copies all unread values to `destination`. They share one name, which is the last.
  void read_remaining_values(const Name& name, Index* destination);
  Index count_remaining() const { return count_ - index_; }
  void check_all_read() const;

 private:
  // A null `expected_name` means that no further argument was expected.
  [[noreturn]] void throw_mismatch(const char* expected_name) const;

  const char *kernel_ = "", *next_name_ = "";
  const T* values_ = nullptr;
  Index count_ = 0, index_ = 0;
};

using BufferReader = ArgumentReader<std::uintptr_t>;
using IntegerReader = ArgumentReader<std::int64_t>;

}  // namespace srk
