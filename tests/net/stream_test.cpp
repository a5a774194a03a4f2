// Messages and descriptors over a pair of sockets.
#include <poll.h>
#include <unistd.h>

#include "net/message_stream.hpp"
#include "net/socket.hpp"
#include "support/expectations.hpp"

namespace sennit::test {
namespace {

std::pair<Descriptor, Descriptor> socket_pair() {
  const Descriptor::OpenGuard guard;
  std::array ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data());
  return {Descriptor(ends[0], guard), Descriptor(ends[1], guard)};
}

bool is_readable(const Descriptor& socket) {
  pollfd interest{socket.get(), POLLIN, 0};
  return poll(&interest, 1, 0) == 1;
}

TEST(MessageReader, CutsAStreamAndRefusesAnOverlongLength) {
  MessageReader reader;
  std::vector<std::string> messages;
  for (const char byte : MessageReader::frame("one") + MessageReader::frame("")) {
    reader.feed({&byte, 1});
    while (const auto message = reader.next()) messages.push_back(*message);
  }
  EXPECT_THAT(messages, testing::ElementsAre("one", ""));
  reader.feed("\xff\xff\xff\xff");
  EXPECT_THROW(reader.next(), Error);
}

TEST(MessageStream, ExactReadsLeaveTheNextMessageInTheSocket) {
  auto ends = socket_pair();
  MessageStream sender(std::move(ends.first));
  MessageStream receiver(std::move(ends.second));
  std::string longer_than_the_socket_holds;
  for (int i = 0; i < 200'000; ++i) longer_than_the_socket_holds += concat(i);
  sender.queue(longer_than_the_socket_holds);
  sender.queue("next");
  std::optional<std::string> message;
  while (!(message = receiver.reader.next())) {
    ASSERT_EQ(sender.write(), 0);
    ASSERT_EQ(receiver.read(receiver.reader.missing()), 0);
  }
  EXPECT_TRUE(message == longer_than_the_socket_holds);
  ASSERT_EQ(sender.write(), 0);
  EXPECT_TRUE(is_readable(receiver.socket()));
  EXPECT_EQ(receiver.read(), 0);
  EXPECT_THROW(receiver.reader.next(3), Error);
  EXPECT_EQ(receiver.reader.next(4), "next");
  EXPECT_EQ(receiver.read(), EAGAIN);
}

TEST(DescriptorPassing, DescriptorsArriveInOrderAndOutlastLaterBytes) {
  const auto ends = socket_pair();
  const auto passed = socket_pair();
  const std::array numbers{passed.first.get(), passed.second.get()};
  ASSERT_EQ(send_with_descriptors(ends.first, "a", numbers), 1);
  ASSERT_EQ(send_with_descriptors(ends.first, "b", {}), 1);
  std::string byte(1, ' ');
  std::vector<Descriptor> received;
  for (const char* expected : {"a", "b"}) {
    EXPECT_EQ(receive_with_descriptors(ends.second, byte, received), 1);
    EXPECT_EQ(byte, expected);
    ASSERT_EQ(received.size(), 2U);
  }
  EXPECT_EQ(receive_with_descriptors(ends.second, byte, received), -1);
  EXPECT_EQ(errno, EAGAIN);
  ASSERT_EQ(write(received[0].get(), "c", 1), 1);
  EXPECT_TRUE(is_readable(passed.second));
  EXPECT_FALSE(is_readable(passed.first));
}

}  // namespace
}  // namespace sennit::test
