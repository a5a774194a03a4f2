#include "links/shm/shm_link.hpp"

#include <sys/socket.h>

#include <algorithm>

namespace sennit {
namespace {

enum class PayloadKind : std::uint32_t {
  in_ring,   // the payload follows the header
  lent,      // the payload is in the sender's arena, and others may be reading it too
  given,     // like `lent`, but only the receiver has the block, and may write to it
  returned,  // the payload is in a block that the receiver had lent, whose loan now ends
  none,      // the record has no frame, and only ends loans
};

constexpr std::size_t kLargestInRing = 2048;

// A borrower normally returns blocks in the records of its own loans, which costs nothing. If
// traffic is one-way, it sends a record just for returns once it owes this many bytes or blocks.
constexpr std::size_t kMostBytesOwed = 128 << 10;
constexpr std::size_t kReturnsPerRecord = 4;

// The reader checks for a writer that sleeps for lack of room only once in this many cells. Such a
// writer's ring is full, so the reader is sure to reach a check.
constexpr std::uint32_t kCellsPerAnnouncement = 64;

// Prefetching a record while its frame is matched saves a tenth of a short call on a Zen 5. Longer
// records are read sooner without.
constexpr std::uint32_t kMostCellsPrefetched = 4;

constexpr std::size_t kMostSlabs = 1 << 20;
// A borrowed block's `place` is its loan's number, or this value once it has been sent back.
constexpr std::uint64_t kAlreadyReturned = std::uint64_t{1} << 32;

RingMemory& ring_in(const Mapping& mapping) {
  return *reinterpret_cast<RingMemory*>(mapping.get());
}

// Orders earlier stores before later loads.
void store_load_fence() {
#ifdef __SANITIZE_THREAD__
  // ThreadSanitizer does not model fences, and nothing that it checks depends on this one.
  static thread_local std::atomic<int> word;
  word.fetch_add(0);
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

// A record is a stamp, a PayloadKind, a Frame, and then the payload or a Loan.
constexpr std::size_t kPayloadKindAt = 4;
constexpr std::size_t kFrameAt = 8;
constexpr std::size_t kBodyAt = kFrameAt + sizeof(Frame);
static_assert(RingMemory::cells_for(kBodyAt + kLargestInRing) <= RingMemory::kLongestRecord);

template <class T>
void put(std::byte* at, const T& value) {
  std::memcpy(at, &value, sizeof value);
}

template <class T>
T get(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

}  // namespace

struct ShmLink::Loan {
  std::uint64_t place;
  std::uint32_t number;
  std::uint32_t return_count;
  std::array<std::uint32_t, kReturnsPerRecord> returns;
};

OwnRing::OwnRing(std::uint64_t check) : segment(create_segment("sennit-ring")) {
  grow_segment(segment, sizeof(RingMemory));
  mapping = map_segment(segment, 0, sizeof(RingMemory));
  // Pairs with PeerMemory's load.
  std::atomic_ref(ring_in(mapping).check).store(check, std::memory_order_release);
}

PeerMemory::PeerMemory(std::vector<Descriptor> descriptors, std::uint64_t check) {
  // The kernel silently drops passed descriptors that would exceed this process's limit.
  if (descriptors.size() != 3) throw_system_error("receive shared memory", EMFILE);
  ring = map_segment(descriptors[0], 0, sizeof(RingMemory));
  if (std::atomic_ref(ring_in(ring).check).load(std::memory_order_acquire) != check) {
    throw_system_error("read what the peer wrote to shared memory", EIO);
  }
  arena = std::move(descriptors[1]);
  doorbell = std::move(descriptors[2]);
}

ShmLink::ShmLink(std::shared_ptr<Peer> peer, Descriptor socket, Mapping own_ring, PeerMemory theirs)
    : Link(std::move(peer), {.frame_size = 64 << 10, .depth = 0, .looks = 256}),
      own_ring_(std::move(own_ring)),
      theirs_(std::move(theirs)),
      outbound_(ring_in(own_ring_)),
      inbound_(ring_in(theirs_.ring)),
      reader_(inbound_),
      socket_(std::move(socket)),
      writer_(outbound_) {
  static_assert(kBodyAt + sizeof(Loan) <= RingMemory::kCellSize);
}

Sent ShmLink::send(const Frame& frame, const Payload& payload, Ticket /*ticket*/) {
  if (frame.length > kLargestInRing) return send_loan(frame, payload);
  const std::uint32_t cells = RingMemory::cells_for(kBodyAt + frame.length);
  if (!make_room(cells)) return Sent::no_room;
  // The reader is polling the first cell. Writing it last, in one go, moves it between the cores
  // once rather than twice.
  constexpr std::size_t kInFirstCell = RingMemory::kCellSize - kBodyAt;
  std::byte* record = writer_.record();
  if (frame.length > kInFirstCell) {
    std::memcpy(record + RingMemory::kCellSize, payload.data + kInFirstCell,
                frame.length - kInFirstCell);
    std::memcpy(record + kBodyAt, payload.data, kInFirstCell);
  } else {
    copy_bytes(record + kBodyAt, payload.data, frame.length);
  }
  put(record + kPayloadKindAt, PayloadKind::in_ring);
  put(record + kFrameAt, frame);
  publish(cells);
  return Sent::delivered;
}

Sent ShmLink::send_loan(const Frame& frame, const Payload& payload) {
  if (!make_room(1)) return Sent::no_room;
  const BlockRef* holder = payload.block;
  const ConstBytes bytes{payload.data, frame.length};
  const bool is_sole_holder = holder != nullptr && holder->block().references == 1;
  Loan loan{};
  PayloadKind payload_kind = PayloadKind::returned;
  if (holder != nullptr && holder->is_from(*this) && holder->is_writable()) {
    loan.number =
        static_cast<std::uint32_t>(std::exchange(holder->block().place, kAlreadyReturned));
  } else if (holder != nullptr && holder->is_from(arena())) {
    payload_kind = is_sole_holder ? PayloadKind::given : PayloadKind::lent;
    lend(*holder, loan);
  } else if (in_hand_[0].size >= frame.length) {
    in_hand_writer_.copy(in_hand_[0].data, bytes);
    loan.number = in_hand_[0].number;
    *std::shift_left(in_hand_.begin(), in_hand_.end(), 1) = {};  // NOLINT(*-use-ranges): C++23
  } else {
    payload_kind = PayloadKind::given;
    lend(arena().copy_of(bytes, own_writer_), loan);
  }
  add_returns(loan);
  std::byte* record = writer_.record();
  put(record + kPayloadKindAt, payload_kind);
  put(record + kFrameAt, frame);
  put(record + kBodyAt, loan);
  publish(1);
  return Sent::delivered;
}

void ShmLink::lend(BlockRef block_ref, Loan& loan) {
  if (spare_loans_.empty()) {
    spare_loans_.push_back(static_cast<std::uint32_t>(lent_.size()));
    lent_.emplace_back();
  }
  loan.place = block_ref.block().place;
  loan.number = spare_loans_.back();
  spare_loans_.pop_back();
  lent_[loan.number] = std::move(block_ref);
}

bool ShmLink::make_room(std::uint32_t cells) {
  if (writer_.has_room(cells)) return true;
  // The ring may be full of records that only end loans. Those do not wake the reader, so wake it
  // now.
  to_announce_ |= RingMemory::kForRecords;
  engine().flush_soon(*this);
  return false;
}

void ShmLink::publish(std::uint32_t cells) {
  writer_.publish(cells);
  stall_reported_ = false;
  to_announce_ |= RingMemory::kForRecords;
  engine().flush_soon(*this);
}

void ShmLink::take_back(Block& block) noexcept {
  if (block.place != kAlreadyReturned) {
    InHand leaving{block.data, static_cast<std::uint32_t>(block.place), block.size};
    if (!block.is_shared) {
      for (InHand& kept : in_hand_) std::swap(kept, leaving);
    }
    if (leaving.size > 0) {
      returns_.push_back(leaving.number);
      returned_bytes_ += leaving.size;
      if (owes_returns()) engine().flush_soon(*this);
    }
  }
  block.next_spare = std::exchange(spare_block_, &block);
  --borrowed_;
}

bool ShmLink::owes_returns() const {
  return returns_.size() >= kReturnsPerRecord || returned_bytes_ >= kMostBytesOwed;
}

void ShmLink::add_returns(Loan& loan) {
  while (!returns_.empty() && loan.return_count < kReturnsPerRecord) {
    loan.returns[loan.return_count++] = returns_.back();
    returns_.pop_back();
  }
  returned_bytes_ = 0;
}

bool ShmLink::send_returns() {
  if (!writer_.has_room(1)) return false;
  Loan loan{};
  add_returns(loan);
  put(writer_.record() + kPayloadKindAt, PayloadKind::none);
  put(writer_.record() + kBodyAt, loan);
  writer_.publish(1);
  return true;
}

void ShmLink::flush() {
  if (peer().closed) return;
  while (owes_returns() && send_returns()) {
  }
  // Pairs with prepare_to_sleep(): either the peer sees this process's changes to the rings, or
  // this process sees that the peer sleeps. By now the stores have usually drained, so the fence is
  // cheap.
  store_load_fence();
  const std::uint32_t asleep = inbound_.asleep.load(std::memory_order_relaxed);
  if ((asleep & std::exchange(to_announce_, 0)) != 0 && inbound_.asleep.exchange(0) != 0) {
    ring(theirs_.doorbell);
  }
}

bool ShmLink::poll() {
  if (peer().closed) return false;
  const bool sent = peer().resume_sender();
  if (const Front* front = peek()) {
    if (front->payload == nullptr) return true;
    if (!front->frame.is_well_formed()) throw_malformed("a malformed frame");
    peer().received(front->frame, front->payload, front_block_);
    pop();
    return true;
  }
  if (hung_up_ && !peer().closed) fail("it closed the link");
  return sent;
}

const Link::Front* ShmLink::peek() {
  if (front_cells_ > 0) return &front_;
  const std::byte* record = reader_.peek();
  if (record == nullptr) return nullptr;
  front_ = {get<Frame>(record + kFrameAt), record + kBodyAt};
  if (get<PayloadKind>(record + kPayloadKindAt) != PayloadKind::in_ring ||
      front_.frame.length > kLargestInRing) {
    return open_loan(record);
  }
  front_cells_ = RingMemory::cells_for(kBodyAt + front_.frame.length);
  if (front_cells_ <= kMostCellsPrefetched) {
    for (std::size_t cell = 1; cell < front_cells_; ++cell) {
      __builtin_prefetch(record + cell * RingMemory::kCellSize);
    }
  }
  return &front_;
}

const Link::Front* ShmLink::open_loan(const std::byte* record) try {
  const auto payload_kind = get<PayloadKind>(record + kPayloadKindAt);
  const auto loan = get<Loan>(record + kBodyAt);
  if (payload_kind == PayloadKind::in_ring || loan.return_count > kReturnsPerRecord) {
    throw_malformed("a malformed record");
  }
  for (std::size_t i = 0; i < loan.return_count; ++i) {
    arena().let_cool(end_loan(loan.returns[i]));
  }
  front_cells_ = 1;
  if (payload_kind == PayloadKind::none) {
    front_.payload = nullptr;
    pop();
    return &front_;
  }
  const std::size_t length = front_.frame.length;
  front_block_ = payload_kind == PayloadKind::returned
                     ? end_loan(loan.number)
                     : borrow(loan, length, payload_kind != PayloadKind::given);
  if (front_block_.block().size < length) throw_malformed("more than a block holds");
  front_block_.resize(length);
  front_.payload = front_block_.data();
  return &front_;
} catch (const std::exception& error) {
  is_local_error(error) ? fail_locally(message_of(error)) : fail(message_of(error));
  return nullptr;
}

Frame ShmLink::pop() {
  if (front_block_) front_block_ = {};
  // Any sooner, this would hold up the read. On a Zen 5 it saves up to 40% of a call of 1 KiB.
  writer_.claim_next();
  const std::uint32_t cells = std::exchange(front_cells_, 0);
  if (reader_.pop(cells) % kCellsPerAnnouncement < cells) {
    to_announce_ |= RingMemory::kForRoom;
    engine().flush_soon(*this);
  }
  return front_.frame;
}

BlockRef ShmLink::end_loan(std::uint32_t number) {
  if (number >= lent_.size() || !lent_[number]) throw_malformed("the end of an unknown loan");
  spare_loans_.push_back(number);
  return std::move(lent_[number]);
}

BlockRef ShmLink::borrow(const Loan& loan, std::size_t length, bool is_shared) {
  const std::size_t size = Arena::block_size_for(length);
  const std::size_t slab = loan.place / Arena::kSlabSize;
  const std::size_t offset = loan.place % Arena::kSlabSize;
  if (slab >= kMostSlabs || offset + size > Arena::kSlabSize) throw_malformed("a stray block");
  if (slab >= their_slabs_.size() || !their_slabs_[slab]) [[unlikely]] {
    Mapping mapping = map_segment(theirs_.arena, slab * Arena::kSlabSize, Arena::kSlabSize);
    their_slabs_.resize(std::max(their_slabs_.size(), slab + 1));
    their_slabs_[slab] = std::move(mapping);
  }
  // Reserves room for this block's return, because take_back() must not throw.
  if (const std::size_t most = returns_.size() + borrowed_ + 1; returns_.capacity() < most) {
    returns_.reserve(2 * most);
  }
  Block& block = spare_block_ != nullptr ? *std::exchange(spare_block_, spare_block_->next_spare)
                                         : blocks_.emplace_back();
  block = {.data = their_slabs_[slab].get() + offset,
           .lender = this,
           .place = loan.number,
           .size = static_cast<std::uint32_t>(size),
           .is_shared = is_shared};
  ++borrowed_;
  return {block, length};
}

bool ShmLink::has_backlog() const { return !peer().closed && peer().has_senders(); }

void ShmLink::prepare_to_sleep() {
  outbound_.asleep.store(peer().has_senders() ? RingMemory::kForRecords | RingMemory::kForRoom
                                              : RingMemory::kForRecords,
                         std::memory_order_relaxed);
  store_load_fence();  // pairs with flush()
  if (has_backlog() && !std::exchange(stall_reported_, true)) peer().stalled();
}

void ShmLink::stop_sleeping() { outbound_.asleep.store(0, std::memory_order_relaxed); }

void ShmLink::descriptor_is_ready() {
  // Confirms the hang-up, since the event may be left from an earlier socket with the same number.
  if (char byte = 0; recv(socket_.get(), &byte, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN) return;
  hung_up_ = true;
  engine().ignore(socket_.get());
}

void ShmLink::fail(const std::string& reason) {
  if (peer().closed) return;
  engine().ignore(socket_.get());
  front_block_ = {};
  outbound_.keeps_loans = borrowed_ > 0;  // ordered before the peer's load by the hang-up
  socket_.close();
  theirs_.arena.close();
  theirs_.doorbell.close();
  // A peer that is still alive may yet read these blocks, so they must never be leased again.
  const bool may_be_read = !hung_up_ || inbound_.keeps_loans;
  for (const BlockRef& block_ref : lent_) {
    if (block_ref && may_be_read) ++block_ref.block().references;
  }
  lent_.clear();
  peer().broke(reason);
}

}  // namespace sennit
