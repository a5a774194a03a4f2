// Sennit's declarations of libibverbs, against the library's own header.
#include "links/verbs/verbs.hpp"

#include <gtest/gtest.h>
#include <infiniband/verbs.h>

namespace sennit::test {
namespace {

// The header's type for each of Sennit's. Enumerations are passed as int.
template <class Ours>
struct Theirs {
  using Type = Ours;
};
template <class Ours>
struct Theirs<Ours*> {
  using Type = typename Theirs<Ours>::Type*;
};
template <class Result, class... Arguments>
struct Theirs<Result(Arguments...)> {
  using Type = typename Theirs<Result>::Type(typename Theirs<Arguments>::Type...);
};

// NOLINTBEGIN(*-macro-parentheses, *-sizeof-expression)
#define SENNIT_SAME_TYPE(ours, theirs) \
  template <>                          \
  struct Theirs<verbs::ours> {         \
    using Type = theirs;               \
  }
#define SENNIT_SAME_FIELD(ours, field, their_field)                                       \
  static_assert(                                                                          \
      offsetof(verbs::ours, field) == offsetof(Theirs<verbs::ours>::Type, their_field) && \
      sizeof(verbs::ours::field) == sizeof(std::declval<Theirs<verbs::ours>::Type>().their_field))
#define SENNIT_FIELD(ours, field) SENNIT_SAME_FIELD(ours, field, field)

SENNIT_SAME_TYPE(Device, ibv_device);
SENNIT_SAME_TYPE(Context, ibv_context);
SENNIT_SAME_TYPE(ProtectionDomain, ibv_pd);
SENNIT_SAME_TYPE(CompletionQueue, ibv_cq);
SENNIT_SAME_TYPE(CompletionChannel, ibv_comp_channel);
SENNIT_SAME_TYPE(MemoryRegion, ibv_mr);
SENNIT_SAME_TYPE(PortAttributes, ibv_port_attr);
SENNIT_SAME_TYPE(Qp, ibv_qp);
SENNIT_SAME_TYPE(Capacities, ibv_qp_cap);
SENNIT_SAME_TYPE(QpInitAttributes, ibv_qp_init_attr);
SENNIT_SAME_TYPE(GlobalRoute, ibv_global_route);
SENNIT_SAME_TYPE(AddressVector, ibv_ah_attr);
SENNIT_SAME_TYPE(QpAttributes, ibv_qp_attr);
SENNIT_SAME_TYPE(Segment, ibv_sge);
SENNIT_SAME_TYPE(SendRequest, ibv_send_wr);
SENNIT_SAME_TYPE(ReceiveRequest, ibv_recv_wr);
SENNIT_SAME_TYPE(Completion, ibv_wc);

template <class... Ours>
constexpr bool kHaveTheirSizes = ((sizeof(Ours) == sizeof(typename Theirs<Ours>::Type)) && ...);
static_assert(kHaveTheirSizes<verbs::QpInitAttributes, verbs::QpAttributes, verbs::Segment,
                              verbs::SendRequest, verbs::ReceiveRequest, verbs::Completion>);
static_assert(sizeof(verbs::PortAttributes) >= sizeof(ibv_port_attr));

SENNIT_FIELD(PortAttributes, state);
SENNIT_FIELD(PortAttributes, active_mtu);
SENNIT_FIELD(PortAttributes, lid);
SENNIT_FIELD(PortAttributes, flags);
SENNIT_FIELD(MemoryRegion, lkey);
SENNIT_FIELD(MemoryRegion, rkey);
SENNIT_FIELD(CompletionChannel, fd);
SENNIT_FIELD(Qp, qp_num);
SENNIT_FIELD(Capacities, max_send_wr);
SENNIT_FIELD(Capacities, max_recv_wr);
SENNIT_FIELD(Capacities, max_send_sge);
SENNIT_FIELD(Capacities, max_recv_sge);
SENNIT_FIELD(Capacities, max_inline_data);
SENNIT_FIELD(QpInitAttributes, send_cq);
SENNIT_FIELD(QpInitAttributes, recv_cq);
SENNIT_FIELD(QpInitAttributes, cap);
SENNIT_FIELD(QpInitAttributes, qp_type);
SENNIT_FIELD(QpInitAttributes, sq_sig_all);
SENNIT_FIELD(GlobalRoute, dgid);
SENNIT_FIELD(GlobalRoute, sgid_index);
SENNIT_FIELD(GlobalRoute, hop_limit);
SENNIT_FIELD(GlobalRoute, traffic_class);
SENNIT_FIELD(AddressVector, grh);
SENNIT_FIELD(AddressVector, dlid);
SENNIT_FIELD(AddressVector, sl);
SENNIT_FIELD(AddressVector, is_global);
SENNIT_FIELD(AddressVector, port_num);
SENNIT_FIELD(QpAttributes, qp_state);
SENNIT_FIELD(QpAttributes, path_mtu);
SENNIT_FIELD(QpAttributes, rq_psn);
SENNIT_FIELD(QpAttributes, sq_psn);
SENNIT_FIELD(QpAttributes, dest_qp_num);
SENNIT_FIELD(QpAttributes, qp_access_flags);
SENNIT_FIELD(QpAttributes, ah_attr);
SENNIT_FIELD(QpAttributes, pkey_index);
SENNIT_FIELD(QpAttributes, max_rd_atomic);
SENNIT_FIELD(QpAttributes, max_dest_rd_atomic);
SENNIT_FIELD(QpAttributes, min_rnr_timer);
SENNIT_FIELD(QpAttributes, port_num);
SENNIT_FIELD(QpAttributes, timeout);
SENNIT_FIELD(QpAttributes, retry_cnt);
SENNIT_FIELD(QpAttributes, rnr_retry);
SENNIT_FIELD(Segment, addr);
SENNIT_FIELD(Segment, length);
SENNIT_FIELD(Segment, lkey);
SENNIT_FIELD(SendRequest, wr_id);
SENNIT_FIELD(SendRequest, next);
SENNIT_FIELD(SendRequest, sg_list);
SENNIT_FIELD(SendRequest, num_sge);
SENNIT_FIELD(SendRequest, opcode);
SENNIT_FIELD(SendRequest, send_flags);
SENNIT_FIELD(SendRequest, imm_data);
SENNIT_FIELD(ReceiveRequest, wr_id);
SENNIT_FIELD(ReceiveRequest, next);
SENNIT_FIELD(ReceiveRequest, num_sge);
SENNIT_FIELD(Completion, wr_id);
SENNIT_FIELD(Completion, status);
SENNIT_FIELD(Completion, imm_data);
SENNIT_SAME_FIELD(SendRequest, remote_addr, wr.rdma.remote_addr);
SENNIT_SAME_FIELD(SendRequest, rkey, wr.rdma.rkey);

#define SENNIT_OPERATION(name)                                               \
  SENNIT_SAME_FIELD(Context, name, ops.name);                                \
  static_assert(std::is_same_v<Theirs<decltype(verbs::Context::name)>::Type, \
                               decltype(ibv_context_ops::name)>)
SENNIT_OPERATION(poll_cq);
SENNIT_OPERATION(req_notify_cq);
SENNIT_OPERATION(post_send);
SENNIT_OPERATION(post_recv);
// NOLINTEND(*-macro-parentheses, *-sizeof-expression)

// These two are declared with other types, which are passed alike.
template <class Ours, class Real>
constexpr bool kIsPassedAlike = std::is_same_v<typename Theirs<Ours>::Type, Real>;
template <>
constexpr bool kIsPassedAlike<const char* (*)(int), const char* (*)(ibv_wc_status)> =
    sizeof(ibv_wc_status) == sizeof(int);
template <>
constexpr bool kIsPassedAlike<decltype(verbs::Library::ibv_query_port),
                              int (*)(ibv_context*, std::uint8_t, _compat_ibv_port_attr*)> = true;
#define SENNIT_CHECK_VERB(Result, name, ...) \
  static_assert(kIsPassedAlike<decltype(verbs::Library::name), decltype(&::name)>);
SENNIT_VERBS_FUNCTIONS(SENNIT_CHECK_VERB)

TEST(Verbs, HaveTheHeadersValues) {
  const std::vector<std::pair<unsigned, unsigned>> pairs{
      {verbs::kForkUnneeded, IBV_FORK_UNNEEDED},
      {verbs::kPortActive, IBV_PORT_ACTIVE},
      {verbs::kGrhRequired, IBV_QPF_GRH_REQUIRED},
      {verbs::kReliableConnected, IBV_QPT_RC},
      {verbs::kLocalWrite, IBV_ACCESS_LOCAL_WRITE},
      {verbs::kRemoteWrite, IBV_ACCESS_REMOTE_WRITE},
      {verbs::kRemoteRead, IBV_ACCESS_REMOTE_READ},
      {verbs::kInit, IBV_QPS_INIT},
      {verbs::kReadyToReceive, IBV_QPS_RTR},
      {verbs::kReadyToSend, IBV_QPS_RTS},
      {verbs::kFailed, IBV_QPS_ERR},
      {verbs::kSetsState, IBV_QP_STATE},
      {verbs::kSetsForInit, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
      {verbs::kSetsForReceiving, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                                     IBV_QP_MIN_RNR_TIMER},
      {verbs::kSetsForSending, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                   IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC},
      {verbs::kWriteWithImmediate, IBV_WR_RDMA_WRITE_WITH_IMM},
      {verbs::kRead, IBV_WR_RDMA_READ},
      {verbs::kSendInline, IBV_SEND_INLINE},
      {verbs::kSuccess, IBV_WC_SUCCESS},
      {verbs::kRetriesExceeded, IBV_WC_RETRY_EXC_ERR}};
  for (std::size_t index = 0; index < pairs.size(); ++index)
    EXPECT_EQ(pairs[index].first, pairs[index].second) << index;
}

}  // namespace
}  // namespace sennit::test
