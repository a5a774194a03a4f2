// A TCP link's bytes, on their way to a group that has a call of each kind pending.
#include <sys/socket.h>

#include "fuzz/fuzz.hpp"
#include "links/group_channels.hpp"
#include "links/network/network_link.hpp"

namespace sennit::fuzz {
namespace {

constexpr ProcessId kPeer = 2;
constexpr std::uint64_t kLabel = 5;
constexpr std::size_t kLength = 40;

struct IdleJob final : Job {
  void resume() override {}
};

// Hardly any input would get past the checksums. This puts the right one in
// the place of each that is zero.
std::string with_checksums(std::string bytes, std::uint32_t connection_id) {
  const std::span all = std::as_writable_bytes(std::span(bytes));
  for (std::size_t at = 1; at + sizeof(network::Header) <= all.size();) {
    network::Header header;
    std::memcpy(&header, &all[at], sizeof header);
    const ConstBytes rest = all.subspan(at + sizeof header);
    if (header.payload_sum == 0 && header.frame.length <= rest.size()) {
      header.payload_sum = crc32c(rest.first(header.frame.length));
    }
    if (header.own_sum == 0) header.own_sum = header.checksum(connection_id);
    ++connection_id;
    std::memcpy(&all[at], &header, sizeof header);
    at += sizeof header + header.frame.length;
  }
  return bytes;
}

void add_frame(std::string& bytes, network::Number number, Lane lane, FrameKind kind,
               std::uint64_t label, const std::string& payload, std::uint32_t handle = 0) {
  network::Header header{.number = number};
  header.frame.group_handle = number != 0 ? 1 : handle;
  header.frame.source = 1;
  header.frame.lane = static_cast<std::uint32_t>(lane) % 16;
  header.frame.kind = static_cast<std::uint32_t>(kind) % 16;
  header.frame.length = static_cast<std::uint32_t>(payload.size());
  header.frame.label = label;
  bytes.append(reinterpret_cast<const char*>(&header), sizeof header);
  bytes += payload;
}

}  // namespace

std::string sample_frames() {
  const std::string data(kLength, 'x');
  const RequestToSend offer{kLength, 1, 0};
  const auto dtype = static_cast<std::uint64_t>(DType::byte);
  std::string bytes = "\3";
  add_frame(bytes, 1, Lane::cpu, FrameKind::data, kLabel, data);
  add_frame(bytes, 3, Lane::cpu, FrameKind::credit, 0, "");
  add_frame(bytes, 2, Lane::envelopes, FrameKind::eager, 9 << 8 | dtype, data);
  add_frame(bytes, 4, Lane::envelopes, FrameKind::rts, dtype,
            {reinterpret_cast<const char*>(&offer), sizeof offer});
  add_frame(bytes, 5, Lane::bulk, FrameKind::data, 1, data);
  add_frame(bytes, 6, Lane::envelopes, FrameKind::cts, 1, "");
  add_frame(bytes, 0, Lane::cpu, FrameKind::data, 6, "padding");
  add_frame(bytes, 0, Lane::cpu, FrameKind::data, 1001, "", network::Header::kGivenUp);
  return bytes;
}

void take_frames(std::string_view bytes) {
  static Engine engine;
  static Arena arena;
  static std::vector<std::byte> large(kEagerLimit + 1);
  const Engine::Guard guard(engine);
  Router router(engine, arena, 1);
  router.attach(std::make_unique<NetworkLink>(router.peer(kPeer), 1));
  Link& link = *router.link_to(kPeer);
  // Two connections bring the same frames, so that each frame also arrives as a duplicate.
  std::array<Descriptor, 2> far_ends;
  std::array<std::string, 2> streams;
  for (const std::uint32_t index : {0U, 1U}) {
    auto [near, far] = socket_pair();
    far_ends.at(index) = std::move(far);
    link.session()->add(Stream(std::move(near)), 1000 * index + 1, {}, false);
    streams.at(index) = with_checksums(std::string(bytes), 1000 * index + 1);
  }
  IdleJob job;
  Transfers transfers(engine, job);
  std::vector<std::byte> for_collective(kLength);
  std::vector<std::byte> for_message(kLength);
  Envelope receive(transfers, {for_message.data(), kLength, DType::byte}, 1, 0);
  Envelope send(transfers, {large.data(), large.size(), DType::byte}, 1, 0);
  GroupChannels channels(router, 0, 3,
                         [](int /*rank*/) { return GroupChannels::Address{kPeer, 1}; });
  channels.channel(1, Lane::cpu).receive({for_collective.data(), kLength, kLabel, &transfers});
  channels.matcher().receive(receive);
  channels.matcher().send(send);
  try {
    std::size_t at = 1;
    in_pieces(bytes, [&](std::string_view piece) {
      for (const std::size_t index : {at % 2, 1 - at % 2}) {
        ::send(far_ends.at(index).get(), &streams.at(index)[at], piece.size(), MSG_NOSIGNAL);
        link.descriptor_is_ready();
        link.peek();
        while (link.poll()) {
        }
      }
      at += piece.size();
    });
  } catch (const Error& error) {
    check(error.cause() == Cause::incompatible);
  }
  channels.close();
  engine.unschedule(job);
  engine.flush();
}

}  // namespace sennit::fuzz
