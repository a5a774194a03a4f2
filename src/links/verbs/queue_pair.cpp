#include "links/verbs/queue_pair.hpp"

#include <fcntl.h>

#include <algorithm>

#include "base/hash.hpp"

namespace sennit::verbs {
namespace {

// Each try lasts 4.096 us << kTimeout, so a lost path is given up in about a second. A count of 7
// would mean for ever, which is right only for a receiver that is there and has no receive posted.
constexpr std::uint8_t kTimeout = 15;
constexpr std::uint8_t kRetries = 6;
constexpr std::uint8_t kEndlessRetries = 7;
constexpr std::uint8_t kReceiverPause = 12;  // 0.64 ms
constexpr std::uint8_t kHopLimit = 255;
constexpr std::uint32_t kPacketNumbers = 1 << 24;
constexpr int kSubnetPrefixBits = 64;
// The adapter need not fetch a write of this size, which saves it a trip over the bus.
constexpr std::uint32_t kWantedInline = 192;

Segment segment_of(ConstBytes bytes, const MemoryRegion& region) {
  return {reinterpret_cast<std::uintptr_t>(bytes.data()), static_cast<std::uint32_t>(bytes.size()),
          region.lkey};
}

}  // namespace

QueuePair::QueuePair(Adapter& adapter, const Port& port, const Options& options)
    : context_(*adapter.context()),
      options_(options),
      port_number_(port.number),
      gid_index_(port.gid_index) {
  PortAttributes found{};
  if (const int error = verbs_.ibv_query_port(&context_, port.number, &found)) {
    throw_system_error("query the port", error);
  }
  if (found.state != kPortActive) throw Error(Cause::system, "it is down");
  {
    const Descriptor::OpenGuard guard;
    channel_.reset(verbs_.ibv_create_comp_channel(&context_));
  }
  if (!channel_ || fcntl(channel_->fd, F_SETFL, O_NONBLOCK) < 0) {
    throw_system_error("make a completion channel");
  }
  completions_.reset(
      verbs_.ibv_create_cq(&context_, kSendDepth + kReceiveDepth, nullptr, channel_.get(), 0));
  if (!completions_) throw_system_error("make a completion queue");
  // No call says how much an adapter can take inline.
  for (const std::uint32_t size : {kWantedInline, 0U}) {
    QpInitAttributes wanted{.qp_context = nullptr,
                            .send_cq = completions_.get(),
                            .recv_cq = completions_.get(),
                            .srq = nullptr,
                            .cap = {kSendDepth, kReceiveDepth, 1, 1, size},
                            .qp_type = kReliableConnected,
                            .sq_sig_all = 1};
    pair_.reset(verbs_.ibv_create_qp(adapter.domain(), &wanted));
    most_inline_ = size;
    if (pair_) break;
  }
  if (!pair_) throw_system_error("make a queue pair");

  QpAttributes first{};
  first.qp_state = kInit;
  first.qp_access_flags = kRemoteWrite | kRemoteRead;
  first.pkey_index = options.pkey_index;
  first.port_num = port.number;
  modify(first, kSetsForInit, "give a queue pair its port and partition");
  post_receives();
  rearm();
  address_ = {.port = port.name(),
              .is_infiniband = port.is_infiniband,
              .needs_grh = !port.is_infiniband || (found.flags & kGrhRequired) != 0,
              .gid = port.gid,
              .lid = found.lid,
              .mtu = static_cast<std::uint8_t>(found.active_mtu),
              .number = pair_->qp_num,
              .first_packet = static_cast<std::uint32_t>(random_word() % kPacketNumbers)};
}

void QueuePair::modify(QpAttributes attributes, int mask, const char* action) {
  if (const int error = verbs_.ibv_modify_qp(pair_.get(), &attributes, mask)) {
    throw_system_error(action, error);
  }
}

void QueuePair::connect(const QueuePairAddress& other) {
  QpAttributes next{};
  next.qp_state = kReadyToReceive;
  next.path_mtu = std::min(address_.mtu, other.mtu);
  next.dest_qp_num = other.number;
  next.rq_psn = other.first_packet;
  next.max_dest_rd_atomic = Fabric::kMostReads;
  next.min_rnr_timer = kReceiverPause;
  next.ah_attr.dlid = other.lid;
  next.ah_attr.sl = options_.service_level;
  next.ah_attr.port_num = port_number_;
  if (address_.needs_grh || other.needs_grh ||
      !address_.gid.shares_prefix(other.gid, kSubnetPrefixBits)) {
    next.ah_attr.is_global = 1;
    next.ah_attr.grh = {other.gid.bytes, 0, gid_index_, kHopLimit, options_.traffic_class};
  }
  modify(next, kSetsForReceiving, concat("find a route to ", other.gid.text()).c_str());

  next.qp_state = kReadyToSend;
  next.sq_psn = address_.first_packet;
  next.max_rd_atomic = Fabric::kMostReads;
  next.timeout = kTimeout;
  next.retry_cnt = kRetries;
  next.rnr_retry = kEndlessRetries;
  modify(next, kSetsForSending, "start a queue pair");
}

void QueuePair::stop() noexcept {
  QpAttributes last{};
  last.qp_state = kFailed;
  verbs_.ibv_modify_qp(pair_.get(), &last, kSetsState);
}

void QueuePair::post(SendRequest request, Segment segment) {
  request.sg_list = &segment;
  request.num_sge = segment.length > 0 ? 1 : 0;
  SendRequest* refused = nullptr;
  if (const int error = context_.post_send(pair_.get(), &request, &refused)) {
    throw_system_error("post a request", error);
  }
  ++posted_;
}

// Both ends are little-endian, so the immediate needs no swapping.
void QueuePair::write(std::uint64_t id, ConstBytes bytes, const MemoryRegion& region,
                      RemoteMemory to, std::uint32_t immediate) {
  const unsigned flags = !bytes.empty() && bytes.size() <= most_inline_ ? kSendInline : 0;
  post({id, nullptr, nullptr, 0, kWriteWithImmediate, flags, immediate, to.address, to.key, {}},
       segment_of(bytes, region));
}

void QueuePair::read(std::uint64_t id, Bytes bytes, const MemoryRegion& region, RemoteMemory from) {
  post({id, nullptr, nullptr, 0, kRead, 0, 0, from.address, from.key, {}},
       segment_of(bytes, region));
}

// A write's data goes to the ring, so the receive that it uses up needs no memory.
void QueuePair::post_receives() {
  for (; missing_receives_ >= kReceivesPerBatch; missing_receives_ -= kReceivesPerBatch) {
    std::array<ReceiveRequest, kReceivesPerBatch> batch{};
    for (std::size_t index = 1; index < batch.size(); ++index)
      batch[index - 1].next = &batch[index];
    ReceiveRequest* refused = nullptr;
    if (const int error = context_.post_recv(pair_.get(), batch.data(), &refused)) {
      throw_system_error("post a receive", error);
    }
  }
}

std::span<const Completion> QueuePair::poll() {
  const int count =
      context_.poll_cq(completions_.get(), static_cast<int>(polled_.size()), polled_.data());
  if (count < 0) throw Error(Cause::system, "the completion queue has failed");
  const auto found = std::span(polled_).first(static_cast<std::size_t>(count));
  for (const Completion& one : found) {
    if (one.wr_id != kArrival) {
      --posted_;
      ++completed_;
    } else if (one.status == kSuccess) {
      ++missing_receives_;
    }
  }
  return found;
}

void QueuePair::rearm() {
  CompletionQueue* queue = nullptr;
  void* unused = nullptr;
  if (verbs_.ibv_get_cq_event(channel_.get(), &queue, &unused) == 0) {
    verbs_.ibv_ack_cq_events(queue, 1);
  } else if (errno != EAGAIN && errno != EINTR) {
    throw_system_error("read a completion channel");
  }
  if (const int error = context_.req_notify_cq(completions_.get(), 0)) {
    throw_system_error("ask for a notification", error);
  }
}

}  // namespace sennit::verbs
