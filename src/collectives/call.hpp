// The verbs in which every collective is written, the same over every link.
#pragma once

#include <coroutine>
#include <forward_list>
#include <memory>
#include <span>
#include <vector>

#include "collectives/layout.hpp"
#include "links/group_channels.hpp"
#include "reduce/reducer.hpp"
#include "runtime/task.hpp"

namespace sennit {

// Memory that successive calls reuse, so that none of them allocates.
struct Workspace {
  std::vector<Term> terms;
  std::vector<BlockRef> block_refs;
  BlockWriter writer;  // fills the blocks that several ranks read
};

// Between two ranks, the n-th message sent is the n-th received. Each is labelled with the call's
// signature and its own length, and is used only if the receiver expects exactly that. Posting
// never waits. A link may borrow a buffer, so each buffer must stay valid and unchanged until
// sent() or received() has ended or, if the call fails, until its lane has been closed.
class Call {
 public:
  class [[nodiscard]] Until {
   public:
    Until(Call& call, const int& counter, int at_most)
        : call_(call), counter_(counter), at_most_(at_most) {}
    // A call that never has to wait still gives others a turn now and then.
    [[nodiscard]] bool await_ready() const {
      return counter_ <= at_most_ && ++call_.unbroken_ < kMostUnbroken;
    }
    void await_suspend(std::coroutine_handle<> self) const {
      if (counter_ <= at_most_) return call_.pause().await_suspend(self);
      call_.suspended_ = self;
      call_.transfers_.wake_when(counter_, at_most_);
    }
    static void await_resume() {}

   private:
    static constexpr int kMostUnbroken = 64;

    Call& call_;
    const int& counter_;
    int at_most_;
  };

  struct [[nodiscard]] Pause : std::suspend_always {
    void await_suspend(std::coroutine_handle<> self) const {
      call.suspended_ = self;
      call.wake();
    }
    Call& call;
  };

  struct [[nodiscard]] Sleep : std::suspend_always {
    void await_suspend(std::coroutine_handle<> self) const { call.suspended_ = self; }
    Call& call;
  };

  Call(Layout& layout, GroupChannels& channels, Lane lane, Workspace& workspace,
       Transfers& transfers)
      : layout(layout),
        workspace(workspace),
        channels_(channels),
        transfers_(transfers),
        lane_(lane) {}

  void sign(std::uint64_t hash) { hash_ = hash; }
  // Continues the coroutine whose wait has ended.
  void resume() {
    unbroken_ = 0;
    suspended_.resume();
  }
  [[nodiscard]] FramePool& frames() const { return channels_.router().engine().frames(); }
  [[nodiscard]] Arena& arena() const { return channels_.router().arena(); }

  // At most kMaxPayload bytes, which the receiver may take() or receive().
  void send(int to, ConstBytes bytes) { post(to, {.data = bytes.data(), .left = bytes.size()}); }
  void send(int to, BlockRef block_ref) {
    post(to, {.data = block_ref.data(), .left = block_ref.size(), .holder = std::move(block_ref)});
  }
  // Sends the same message to several ranks. Those on this host all read one copy.
  void send(std::span<const int> to, ConstBytes bytes);
  void send(std::span<const int> to, BlockRef block_ref);
  // Any number of bytes, which the receiver must receive().
  void stream(int to, ConstBytes bytes) {
    post(to, {.data = bytes.data(), .left = bytes.size(), .in_one_frame = false});
  }

  void receive(int from, Bytes into) {
    channel(from).receive(
        {into.data(), into.size(), hash_ + into.size(), &transfers_, nullptr, past_cache_});
  }
  // Receives a message where it lies, which within a host is the sender's arena.
  void take(int from, std::size_t size, BlockRef& slot) {
    channel(from).receive({nullptr, size, hash_ + size, &transfers_, &slot});
  }
  // Lets a rank send `bytes` ahead, for receives that will be posted piece by piece.
  void expect(int from, std::size_t bytes) { channel(from).expect(bytes); }
  // Says that the call's output has `bytes` in all, and that the call will not read it again.
  void will_write(std::size_t bytes) { past_cache_ = outgrows_cache(bytes); }

  Until received() { return {*this, transfers_.receiving, 0}; }
  Until sent(int but = 0) { return {*this, transfers_.sending, but}; }
  // Waits until what has been sent would arrive even if this process ended. It follows sent().
  Until delivered() {
    channels_.await_delivery(lane_, transfers_);
    return sent();
  }
  // Lets the links and other calls have a turn.
  Pause pause() { return {{}, *this}; }
  // Waits for wake(), which any thread that has the lock may call.
  Sleep sleep() { return {{}, *this}; }
  void wake() {
    ++transfers_.moves;
    transfers_.wake();
  }
  [[nodiscard]] int sends_posted() const { return sends_posted_; }

  // Allocates uninitialised memory that can be sent from. The Call owns the memory, because an
  // exception destroys a coroutine's variables while a link may still be borrowing them.
  std::byte* allocate_scratch(std::size_t size) {
    return scratch_.emplace_back(std::make_unique_for_overwrite<Scratch>(size)).get();
  }
  // Like allocate_scratch(), for memory that may be resized while no message uses it.
  std::vector<std::byte>& new_buffer() { return buffers_.emplace_front(); }
  // Frees the memory of both kinds. Call this only after sent() and received().
  void free_scratch() {
    scratch_.clear();
    buffers_.clear();
  }

  // Reports that `from` sends a part of `sent` bytes where this rank expects `expected`. The call
  // then stays suspended until the group has failed.
  std::suspend_always reject(int from, std::size_t sent, std::size_t expected) {
    transfers_.mismatch = {from, hash_ + expected, expected, hash_ + sent};
    transfers_.wake();
    return {};
  }

  // Copies within this process, pausing now and then. The ranges are the same, or do not overlap.
  Task copy(Bytes to, ConstBytes from);
  // Like copy(), but for one piece, and without pausing.
  void copy_piece(std::byte* to, ConstBytes from) const {
    if (to != from.data()) copy_bytes(to, from.data(), from.size(), past_cache_);
  }

  Layout& layout;
  Workspace& workspace;

 private:
  using Scratch = std::byte[];  // NOLINT(*-c-arrays): a vector would fill it with zeros

  Channel& channel(int rank) { return channels_.channel(rank, lane_); }
  void post(int to, Channel::Outgoing&& message) {
    message.label = hash_ + message.left;
    message.transfers = &transfers_;
    ++sends_posted_;
    channel(to).send(std::move(message));
  }

  GroupChannels& channels_;
  Transfers& transfers_;
  Lane lane_;
  bool past_cache_ = false;
  int sends_posted_ = 0;
  int unbroken_ = 0;
  std::uint64_t hash_ = 0;
  std::coroutine_handle<> suspended_;
  std::vector<std::unique_ptr<Scratch>> scratch_;
  std::forward_list<std::vector<std::byte>> buffers_;
};

}  // namespace sennit
