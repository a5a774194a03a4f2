// The part of libibverbs that Sennit uses, loaded at run time. A test checks these declarations
// against verbs.h. Structures that only the library allocates end after the last field in use.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace sennit::verbs {

inline constexpr int kForkUnneeded = 2;
inline constexpr int kPortActive = 4;
inline constexpr int kGrhRequired = 1;
inline constexpr int kReliableConnected = 2;

// Access rights.
inline constexpr int kLocalWrite = 1;
inline constexpr int kRemoteWrite = 2;
inline constexpr int kRemoteRead = 4;

// States of a queue pair.
inline constexpr int kInit = 1;
inline constexpr int kReadyToReceive = 2;
inline constexpr int kReadyToSend = 3;
inline constexpr int kFailed = 6;

// The attributes that each change of state sets.
inline constexpr int kSetsState = 0x1;
inline constexpr int kSetsForInit = 0x39;
inline constexpr int kSetsForReceiving = 0x129181;
inline constexpr int kSetsForSending = 0x12e01;

// Work requests, and how they end.
inline constexpr int kWriteWithImmediate = 1;
inline constexpr int kRead = 4;
inline constexpr unsigned kSendInline = 8;
inline constexpr int kSuccess = 0;
inline constexpr int kRetriesExceeded = 12;

struct Device;
struct ProtectionDomain;
struct CompletionQueue;
struct Context;

struct PortAttributes {
  int state;
  int max_mtu;
  int active_mtu;  // 128 << this is the size in bytes
  std::array<std::uint8_t, 22> unused;
  std::uint16_t lid;
  std::array<std::uint8_t, 11> unused_too;
  std::uint8_t flags;
  std::array<std::uint8_t, 80> room_to_grow;
};

struct MemoryRegion {
  Context* context;
  ProtectionDomain* pd;
  void* addr;
  std::size_t length;
  std::uint32_t handle;
  std::uint32_t lkey;
  std::uint32_t rkey;
};

struct CompletionChannel {
  Context* context;
  int fd;
};

struct Qp {
  Context* context;
  std::array<void*, 5> unused;
  std::uint32_t handle;
  std::uint32_t qp_num;
};

struct Capacities {
  std::uint32_t max_send_wr;
  std::uint32_t max_recv_wr;
  std::uint32_t max_send_sge;
  std::uint32_t max_recv_sge;
  std::uint32_t max_inline_data;
};

struct QpInitAttributes {
  void* qp_context;
  CompletionQueue* send_cq;
  CompletionQueue* recv_cq;
  void* srq;
  Capacities cap;
  int qp_type;
  int sq_sig_all;
};

struct GlobalRoute {
  alignas(8) std::array<std::uint8_t, 16> dgid;
  std::uint32_t flow_label;
  std::uint8_t sgid_index;
  std::uint8_t hop_limit;
  std::uint8_t traffic_class;
};

struct AddressVector {
  GlobalRoute grh;
  std::uint16_t dlid;
  std::uint8_t sl;
  std::uint8_t src_path_bits;
  std::uint8_t static_rate;
  std::uint8_t is_global;
  std::uint8_t port_num;
};

struct QpAttributes {
  int qp_state;
  int cur_qp_state;
  int path_mtu;
  int path_mig_state;
  std::uint32_t qkey;
  std::uint32_t rq_psn;
  std::uint32_t sq_psn;
  std::uint32_t dest_qp_num;
  unsigned qp_access_flags;
  Capacities cap;
  AddressVector ah_attr;
  AddressVector alt_ah_attr;
  std::uint16_t pkey_index;
  std::uint16_t alt_pkey_index;
  std::uint8_t en_sqd_async_notify;
  std::uint8_t sq_draining;
  std::uint8_t max_rd_atomic;
  std::uint8_t max_dest_rd_atomic;
  std::uint8_t min_rnr_timer;
  std::uint8_t port_num;
  std::uint8_t timeout;
  std::uint8_t retry_cnt;
  std::uint8_t rnr_retry;
  std::uint8_t alt_port_num;
  std::uint8_t alt_timeout;
  std::uint32_t rate_limit;
};

struct Segment {
  std::uint64_t addr;
  std::uint32_t length;
  std::uint32_t lkey;
};

struct SendRequest {
  std::uint64_t wr_id;
  SendRequest* next;
  Segment* sg_list;
  int num_sge;
  int opcode;
  unsigned send_flags;
  std::uint32_t imm_data;
  std::uint64_t remote_addr;
  std::uint32_t rkey;
  std::array<std::uint8_t, 76> unused;
};

struct ReceiveRequest {
  std::uint64_t wr_id;
  ReceiveRequest* next;
  Segment* sg_list;
  int num_sge;
};

struct Completion {
  std::uint64_t wr_id;
  int status;
  int opcode;
  std::uint32_t vendor_err;
  std::uint32_t byte_len;
  std::uint32_t imm_data;
  std::array<std::uint8_t, 20> unused;
};

// The four calls of the data path have no symbols, and are made through a device's context.
struct Context {
  Device* device;
  std::array<void*, 11> unused;
  int (*poll_cq)(CompletionQueue*, int, Completion*);
  int (*req_notify_cq)(CompletionQueue*, int);
  std::array<void*, 12> unused_too;
  int (*post_send)(Qp*, SendRequest*, SendRequest**);
  int (*post_recv)(Qp*, ReceiveRequest*, ReceiveRequest**);
};

// Applies F to the result type, name and parameter types of each function.
#define SENNIT_VERBS_FUNCTIONS(F)                                                   \
  F(int, ibv_fork_init)                                                             \
  F(Device**, ibv_get_device_list, int*)                                            \
  F(void, ibv_free_device_list, Device**)                                           \
  F(const char*, ibv_get_device_name, Device*)                                      \
  F(Context*, ibv_open_device, Device*)                                             \
  F(int, ibv_close_device, Context*)                                                \
  F(int, ibv_query_port, Context*, std::uint8_t, PortAttributes*)                   \
  F(ProtectionDomain*, ibv_alloc_pd, Context*)                                      \
  F(int, ibv_dealloc_pd, ProtectionDomain*)                                         \
  F(MemoryRegion*, ibv_reg_mr, ProtectionDomain*, void*, std::size_t, int)          \
  F(int, ibv_dereg_mr, MemoryRegion*)                                               \
  F(CompletionChannel*, ibv_create_comp_channel, Context*)                          \
  F(int, ibv_destroy_comp_channel, CompletionChannel*)                              \
  F(CompletionQueue*, ibv_create_cq, Context*, int, void*, CompletionChannel*, int) \
  F(int, ibv_destroy_cq, CompletionQueue*)                                          \
  F(int, ibv_get_cq_event, CompletionChannel*, CompletionQueue**, void**)           \
  F(void, ibv_ack_cq_events, CompletionQueue*, unsigned)                            \
  F(Qp*, ibv_create_qp, ProtectionDomain*, QpInitAttributes*)                       \
  F(int, ibv_modify_qp, Qp*, QpAttributes*, int)                                    \
  F(int, ibv_destroy_qp, Qp*)                                                       \
  F(const char*, ibv_wc_status_str, int)

struct Library {
// NOLINTNEXTLINE(*-macro-parentheses)
#define SENNIT_DECLARE(Result, name, ...) Result (*name)(__VA_ARGS__) = nullptr;
  SENNIT_VERBS_FUNCTIONS(SENNIT_DECLARE)
#undef SENNIT_DECLARE

  // If this is false, registered pages are hidden from forked children, so only Sennit's own may
  // be.
  bool may_register_any = false;
};

// Loads libibverbs on the first call, and makes it safe to fork. Throws if it cannot.
const Library& library();

// Destroys one of the library's objects with that function.
template <auto Destroy>
struct Destroyer {
  void operator()(auto* object) const { (library().*Destroy)(object); }
};

}  // namespace sennit::verbs
