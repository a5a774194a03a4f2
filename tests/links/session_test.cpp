#include <list>
#include <random>

#include "links/sessions.hpp"

namespace sennit::test {
namespace {

class Sessions : public testing::Test {
 protected:
  Wire& connect() { return wires.emplace_back(ends[0].session, ends[1].session, ++last_id); }

  // Runs both ends, and moves the bytes of `wire`, until nothing happens.
  void run(Wire& wire) {
    while (wire.move(0) + wire.move(1) + (ends[0].step() ? 1 : 0) + (ends[1].step() ? 1 : 0) > 0) {
    }
  }
  [[nodiscard]] std::uint64_t checksum_failures() const {
    return ends[1].session.paths().front().checksum_failures;
  }

  std::array<SessionEnd, 2> ends;
  std::list<Wire> wires;
  std::uint64_t last_id = 0;
};

TEST_F(Sessions, FindEveryAlteredByteBeforeItIsUsed) {
  const ByteVector payload = patterned(20);
  const std::size_t size = sizeof(network::Header) + payload.size();
  for (std::size_t place = 0; place < size; ++place) {
    Wire& wire = connect();
    run(wire);
    ASSERT_EQ(ends[1].payloads.size(), place);
    ASSERT_TRUE(ends[0].send(payload));
    ends[0].session.flush();
    ASSERT_EQ(wire.move(0, size, place), size);
    run(wire);
    ASSERT_EQ(ends[1].payloads.size(), place);
    ASSERT_EQ(checksum_failures(), place + 1);
  }
  run(connect());
  EXPECT_TRUE(ends[1].payloads == std::vector(size, payload));
  EXPECT_EQ(ends[0].session.reconnections(), size);
}

TEST_F(Sessions, DoNotShowAnAlteredPayloadToAnInlineCall) {
  Wire& wire = connect();
  ASSERT_TRUE(ends[0].send(patterned(20)));
  ends[0].session.flush();
  wire.move(0, 100, sizeof(network::Header) + 3);
  const Link::Front* front = ends[1].session.peek();
  ASSERT_NE(front, nullptr);
  EXPECT_EQ(front->payload, nullptr);
}

TEST_F(Sessions, SendAgainFromTheirOwnCopy) {
  const ByteVector original = patterned(300'000);
  ByteVector buffer = original;
  Wire& first = connect();
  ASSERT_TRUE(ends[0].send(buffer, 1));
  std::ranges::fill(buffer, std::byte{0});
  first.move(0, 50'000);
  first.cut();
  run(first);
  EXPECT_EQ(ends[0].session.delivered(), 0U);
  run(connect());
  EXPECT_TRUE(ends[1].payloads == std::vector<ByteVector>{original});
  EXPECT_EQ(ends[1].direct, 1);
  EXPECT_EQ(ends[0].session.delivered(), 1U);
}

TEST_F(Sessions, DoNotTakeAPayloadThatWasReusedAfterItArrivedForDamage) {
  ByteVector buffer = patterned(300'000);
  Wire& first = connect();
  ends[0].lends = true;
  ASSERT_TRUE(ends[0].send(buffer));
  run(first);
  buffer[5] = ~buffer[5];
  first.cut();
  run(first);
  run(connect());
  EXPECT_EQ(checksum_failures(), 0U);
  EXPECT_TRUE(ends[1].payloads == std::vector<ByteVector>{patterned(300'000)});
}

// The sender has given a connection up, and its last bytes still reach the receiver.
TEST_F(Sessions, LetNoLateCopyWriteToAReceivesBuffer) {
  const ByteVector payload = patterned(60'000);
  Wire& slow = connect();
  ASSERT_TRUE(ends[0].send(payload, 1));
  slow.move(0, 1000);
  while (ends[1].step()) {
  }
  ends[0].session.give_up(network::Session::GivenUp{1});
  run(connect());
  ASSERT_TRUE(ends[1].payloads == std::vector<ByteVector>{payload});
  const ByteVector buffer = ends[1].posted;
  slow.move(0, 100'000, 5);
  run(slow);
  EXPECT_EQ(checksum_failures(), 1U);
  EXPECT_EQ(ends[1].payloads.size(), 1U);
  EXPECT_TRUE(ends[1].posted == buffer);
}

TEST_F(Sessions, LearnOnOneConnectionThatAnotherWasDropped) {
  const ByteVector payload = patterned(100);
  connect();  // which moves nothing, not even the news of its end
  Wire& spare = connect();
  ASSERT_TRUE(ends[0].send(payload));
  ends[0].step();
  ends[1].session.give_up(network::Session::GivenUp{1});
  run(spare);
  EXPECT_TRUE(ends[1].payloads == std::vector<ByteVector>{payload});
  EXPECT_EQ(ends[0].session.sockets().size(), 1U);
}

TEST_F(Sessions, KeepNoMoreThanTheirWindow) {
  const ByteVector payload = patterned(kMaxPayload);
  Wire& wire = connect();
  std::size_t taken = 0;
  // No acknowledgement gets back.
  for (int step = 0; step < 2000; ++step) {
    taken += ends[0].send(payload) ? payload.size() : 0;
    wire.move(0);
    for (SessionEnd& end : ends) end.step();
  }
  EXPECT_LE(taken, network::kWindow);
  EXPECT_GE(taken, network::kWindow - payload.size());
  run(wire);
  EXPECT_EQ(ends[0].session.acknowledged(), ends[0].session.sent());
  EXPECT_TRUE(ends[0].send(payload));
}

TEST_F(Sessions, AcknowledgeShortFramesOnlyInBatchesOrOnRequest) {
  Wire& wire = connect();
  for (int frame = 0; frame < 300; ++frame) {
    ASSERT_TRUE(ends[0].send({}));
    run(wire);
  }
  EXPECT_EQ(ends[0].session.acknowledged(), 256U);
  ends[0].session.settle();
  EXPECT_FALSE(ends[0].session.is_settled());
  wire.cut();
  run(wire);
  run(connect());
  EXPECT_TRUE(ends[0].session.is_settled());
  EXPECT_EQ(ends[0].session.acknowledged(), 300U);
}

TEST(SessionsOnBadWires, DeliverEachFrameOnceAndInOrder) {
  std::uint64_t reconnections = 0;
  for (unsigned seed = 1; seed <= 12; ++seed) {
    std::mt19937 random(seed);
    std::array<SessionEnd, 2> ends;
    std::array<std::vector<ByteVector>, 2> frames;
    for (auto& list : frames) {
      while (list.size() < 150) {
        list.push_back(patterned(random() % (std::size_t{2} << random() % 19), random()));
      }
    }
    ends[0].lends = true;
    std::list<Wire> wires;
    std::array<std::size_t, 2> sent{};
    std::uint64_t last_id = 0;
    while (ends[0].payloads.size() + ends[1].payloads.size() < 300) {
      wires.remove_if(std::mem_fn(&Wire::is_cut));
      if (wires.size() <= seed % 4) wires.emplace_back(ends[0].session, ends[1].session, ++last_id);
      ASSERT_LT(last_id, 2000U) << "seed " << seed;
      const int side = static_cast<int>(random() % 2);
      SessionEnd& end = ends.at(side);
      std::size_t& next = sent.at(side);
      if (next < 150 && end.send(frames.at(side)[next], random())) ++next;
      for (auto steps = random() % 8; steps > 0; --steps) {
        const Link::Front* front = steps % 2 == 0 ? end.session.peek() : nullptr;
        if (front == nullptr || front->payload == nullptr) {
          end.step();
          continue;
        }
        end.payloads.emplace_back(front->payload, front->payload + front->frame.length);
        end.session.pop();
      }
      if (random() % 50 == 0) end.session.release_newest();
      Wire& wire = *std::next(wires.begin(), static_cast<int>(random() % wires.size()));
      const std::size_t most = 1 + random() % (std::size_t{64} << random() % 13);
      wire.move(side, most, random() % 100 == 0 ? random() % most : SIZE_MAX);
      if (random() % 200 == 0) wire.cut();
    }
    EXPECT_TRUE(ends[1].payloads == frames[0] && ends[0].payloads == frames[1]) << "seed " << seed;
    reconnections += ends[0].session.reconnections();
  }
  EXPECT_GT(reconnections, 50U);
}

TEST(RateMeter, IgnoresStallsBurstsAndIdleTime) {
  constexpr std::uint64_t kSample = network::RateMeter::kSampleBytes;
  network::RateMeter meter;
  Instant now{};
  std::uint64_t position = 0;
  for (const Duration time : std::vector<Duration>{1us, 10ms, 10ms, 900ms, 10ms, 900ms, 900ms}) {
    meter.update(position, true, now += 1min);
    meter.update(position += kSample, false, now += time);
  }
  EXPECT_DOUBLE_EQ(meter.rate(), 100.0 * kSample);
}

}  // namespace
}  // namespace sennit::test
