// What a TCP link does with a payload that does not fit in its socket.
#include "links/network/network_link.hpp"

#include <thread>

#include "links/sessions.hpp"

namespace sennit::test {
namespace {

class NarrowSocket : public SendingProcess {
 protected:
  NarrowSocket() { connect(1); }
  // Transfers must end before the buffers of this class do.
  void TearDown() override { channels.close(); }

  void connect(std::uint64_t id) {
    auto [near, far] = narrow_pair();
    link.session()->add(Stream(std::move(near)), id, {}, true);
    far_end.session.add(Stream(std::move(far)), id, {}, false);
  }

  // Reads what the socket holds, and lets the link write more. Returns false if it held nothing.
  bool read_some() {
    const bool has_read = far_end.step();
    link.poll();
    engine.flush();
    return has_read;
  }

  // Reads to the end, and returns the payload of each frame.
  std::vector<ByteVector> read_payloads() {
    while (read_some() || link.has_backlog() || far_end.step() || link.poll()) {
    }
    return far_end.payloads;
  }

  void overwrite_buffer() { std::ranges::fill(buffer, std::byte{0}); }

  const ByteVector large = patterned(300'000, 1);
  const ByteVector small = patterned(100, 2);
  ByteVector buffer = large;
  SessionEnd far_end;
  NetworkLink& link = attach(std::make_unique<NetworkLink>(peer, 1));
};

TEST_F(NarrowSocket, ReleasesAPayloadWithoutWaitingForItsAcknowledgement) {
  other_call.send(other_channel, small);
  call.send(channel, buffer);
  other_call.send(other_channel, small);
  EXPECT_EQ(other_call.transfers.sending, 0);
  ASSERT_TRUE(peer->awaits_release());
  while (call.transfers.sending > 0) read_some();
  EXPECT_EQ(link.session()->acknowledged(), 0U);
  overwrite_buffer();
  far_end.session.close();
  link.descriptor_is_ready();
  connect(2);
  EXPECT_TRUE(read_payloads() == (std::vector{small, large, small}));
  EXPECT_TRUE(channel.confirm_delivery());
}

TEST_F(NarrowSocket, CopiesThePayloadOfAnInlineSend) {
  ASSERT_TRUE(channel.try_send(FrameKind::data, 0, buffer));
  overwrite_buffer();
  EXPECT_FALSE(channel.confirm_delivery());
  EXPECT_TRUE(read_payloads() == std::vector<ByteVector>{large});
  EXPECT_TRUE(channel.confirm_delivery());
}

TEST_F(NarrowSocket, CreditsACallWithTheProgressOfItsFrame) {
  call.send(channel, buffer);
  channel.await_delivery(call.transfers);
  int moves = 0;
  while (call.transfers.sending > 0) {
    const std::uint64_t before = call.transfers.moves;
    read_some();
    moves += call.transfers.moves > before ? 1 : 0;
  }
  EXPECT_GT(moves, 5);
}

TEST_F(NarrowSocket, QueuesALargePayloadBehindAnUnwrittenOne) {
  const ByteVector second = patterned(50'000, 3);
  call.send(channel, buffer);
  other_call.send(other_channel, second);
  EXPECT_EQ(other_call.transfers.sending, 1);
  EXPECT_TRUE(read_payloads() == (std::vector{large, second}));
  EXPECT_EQ(call.transfers.sending + other_call.transfers.sending, 0);
}

TEST_F(NarrowSocket, SendsACancelledFrameIntact) {
  call.send(channel, buffer);
  other_call.send(other_channel, small);
  read_some();
  ASSERT_TRUE(peer->awaits_release());
  channel.close();
  overwrite_buffer();
  other_channel.await_delivery(other_call.transfers);
  other_call.send(other_channel, small);
  EXPECT_TRUE(read_payloads() == (std::vector{large, small, small}));
  EXPECT_EQ(other_call.transfers.sending, 0);
}

TEST_F(NarrowSocket, HoldsABlockUntilItIsAcknowledged) {
  const BlockRef block = arena.copy_of(large);
  channel.send(
      {.data = block.data(), .left = block.size(), .transfers = &call.transfers, .holder = block});
  channel.close();
  EXPECT_TRUE(read_payloads() == std::vector<ByteVector>{large});
  EXPECT_FALSE(block.is_writable());
  link.settle();
  while (!link.is_settled()) {
    link.descriptor_is_ready();
    read_some();
  }
  EXPECT_TRUE(block.is_writable());
}

TEST_F(NarrowSocket, CompletesNoCallUntilALostFrameHasGoneAgain) {
  call.send(channel, buffer);
  channel.await_delivery(call.transfers);
  far_end.session.close();
  while (link.poll()) {
  }
  EXPECT_FALSE(peer->closed);
  EXPECT_FALSE(router.reaches(kPeer));
  EXPECT_EQ(call.transfers.sending, 1);
  connect(2);
  EXPECT_TRUE(read_payloads() == std::vector<ByteVector>{large});
  EXPECT_EQ(call.transfers.sending, 0);
}

TEST_F(NarrowSocket, ReportsEachStallOnce) {
  int stalls = 0;
  router.on_stall = [&stalls](ProcessId /*peer*/) { ++stalls; };
  call.send(channel, buffer);
  channel.await_delivery(call.transfers);
  for (const int expected : {1, 2}) {
    for (int sleep = 0; sleep < 3; ++sleep) {
      link.prepare_to_sleep();
      std::this_thread::sleep_for(2ms);
    }
    EXPECT_EQ(stalls, expected);
    read_some();
  }
}

}  // namespace
}  // namespace sennit::test
