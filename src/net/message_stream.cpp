#include "net/message_stream.hpp"

#include <algorithm>
#include <array>

#include "base/codec.hpp"

namespace sennit {

std::string MessageReader::frame(std::string_view message) {
  return concat(encode(static_cast<std::uint32_t>(message.size())), message);
}

std::optional<std::string> MessageReader::next(std::size_t limit) {
  const std::string_view rest = std::string_view(buffer_).substr(start_);
  const auto length = decode<std::uint32_t>(rest);
  if (length && *length > limit) throw Error(Cause::incompatible, "it sent an overlong message");
  if (!length || rest.size() - sizeof *length < *length) {
    buffer_.erase(0, std::exchange(start_, 0));
    return std::nullopt;
  }
  start_ += sizeof *length + *length;
  return std::string(rest.substr(sizeof *length, *length));
}

std::size_t MessageReader::missing() const {
  return sizeof(std::uint32_t) + decode<std::uint32_t>(buffer_).value_or(0) - buffer_.size();
}

int MessageStream::write() {
  if (output_.empty() && !stream_.has_unsent()) return 0;
  const ssize_t sent = stream_.write(std::array{iovec_of(output_)});
  if (sent < 0) return errno == EAGAIN || errno == EINTR ? 0 : errno;
  output_.erase(0, static_cast<std::size_t>(sent));
  return 0;
}

int MessageStream::read(std::size_t most) {
  std::array<char, kReadSize> bytes;  // NOLINT(*-member-init): recv fills it
  const ssize_t count = stream_.read(std::array{iovec{bytes.data(), std::min(most, bytes.size())}});
  if (count < 0) return errno == EINTR ? 0 : errno;
  reader.feed({bytes.data(), static_cast<std::size_t>(count)});
  return count == 0 ? kEndOfStream : 0;
}

}  // namespace sennit
