#include "runtime/arguments.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace srk {

void throw_invalid_argument(const char* message) { throw std::invalid_argument(message); }

Name::Name(const char* text) : text_{} {
  const std::size_t size = std::strlen(text);
  if (size >= sizeof text_) throw_invalid_argument("argument name is too long");
  std::memcpy(text_, text, size_ = size);
}

Name Name::operator/(const char* component) const {
  Name result = *this;
  const std::size_t size = std::strlen(component);
  if (size_ + 1 + size >= sizeof text_) throw_invalid_argument("argument name is too long");
  if (size_) result.text_[result.size_++] = '.';
  std::memcpy(result.text_ + result.size_, component, size);
  result.size_ += size;
  return result;
}

Name Name::operator/(Index index) const { return *this / std::to_string(index).c_str(); }

template <class T>
T ArgumentReader<T>::read_value(const Name& name) {
  if (index_ == count_ || std::strncmp(next_name_, name.c_str(), name.size()) != 0 || next_name_[name.size()] != ' ') {
    throw_mismatch(name.c_str());
  }
  next_name_ += name.size() + 1;
  return values_[index_++];
}

template <class T>
void ArgumentReader<T>::read_remaining_values(const Name& name, Index* destination) {
  *destination = read_value(name);
  std::copy(values_ + index_, values_ + count_, destination + 1);
  index_ = count_;
}

template <class T>
void ArgumentReader<T>::check_all_read() const {
  if (index_ < count_) throw_mismatch(nullptr);
}

template <class T>
void ArgumentReader<T>::throw_mismatch(const char* expected_name) const {
  const std::string kind = std::is_same_v<ArgumentReader, BufferReader> ? "tensor" : "integer";
  const std::string expected = expected_name ? kind + " '" + expected_name + "'" : "no " + kind;
  const std::string actual =
      index_ < count_ ? "'" + std::string(next_name_, std::strcspn(next_name_, " ")) + "'" : "no argument";
  throw std::invalid_argument(std::string(kernel_) + ": expected " + expected + " at index " + std::to_string(index_) +
                              ", got " + actual +
                              "; a kernel's reads must follow the op's signature, so if the CPU extension was built "
                              "from another version of sr_kernels, install it again");
}

template class ArgumentReader<std::uintptr_t>;
template class ArgumentReader<std::int64_t>;

}  // namespace srk
