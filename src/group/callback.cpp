// Orders a callback where it was attached: Work::then(), and the same for bindings' futures.
#include <algorithm>

#include "base/limits.hpp"
#include "cuda/streams.hpp"
#include "group/attachment.hpp"
#include "group/member.hpp"
#include "group/place.hpp"
#include "sennit/detail.hpp"

namespace sennit {
namespace {

// How long attaching a callback should first wait for a call of the sequence. Inside other code
// that may hold a place, a callback is best run inline: there it is ordered with that code's calls.
Duration patience_in(const Member& member, Lane lane) {
  if (!is_sequence(lane)) return 0s;
  if (Place::current_in(member, lane) != nullptr) return kForever;
  const bool is_nested = Place::current() != nullptr || Attachment::current() != nullptr;
  return is_nested ? Attachment::kPatience : 0s;
}

std::shared_ptr<Attachment> attach_to(Member* member, Lane lane, std::string_view code) {
  const Sequencer* home =
      member != nullptr && is_sequence(lane) ? &member->sequencer(lane) : nullptr;
  const Process* process = member != nullptr ? &member->process() : nullptr;
  return retry_on_reserve([&] { return std::make_shared<Attachment>(home, process, code); });
}

// `member` may be null if the callback has no home.
void run_callback(Attachment& attachment, Member* member, Lane lane,
                  const std::function<void()>& callback) {
  const std::exception_ptr thrown = thrown_by([&] { attachment.run(callback); });
  if (!thrown) return;
  if (attachment.home() != nullptr && !member->process().is_inherited()) {
    const Engine::Guard guard(member->engine());
    retry_on_reserve([&] { member->sequencer(lane).note_throw(Place::current_in(*member, lane)); });
  }
  std::rethrow_exception(thrown);
}

}  // namespace

void Work::then(std::function<void(std::exception_ptr)> callback) {
  if (operation_ == nullptr) return callback(nullptr);
  Operation& call = *operation_;
  // The callback may destroy this Work.
  const std::shared_ptr<Member> owner = call.background.owner;
  Member& member = *owner;
  const cuda::StreamEnd* end = call.background.stream_end.get();
  const bool runs_at_once = end != nullptr && !end->blocks_host;
  if (runs_at_once) {
    member.check_not_inherited();
    call.is_expected.store(true, std::memory_order_relaxed);
    end->order_caller();
  } else if (!call.has_ended()) {
    member.check_not_inherited();
    if (const Duration patience = patience_in(member, call.callback_lane()); patience > 0s)
      call.wait(patience);
  }
  const auto kept = retry_on_reserve([&] { return std::make_shared<Place::Code>(); });
  *kept = std::move(callback);
  const std::shared_ptr<Attachment> attachment =
      attach_to(&member, call.callback_lane(), kept->target_type().name());
  Place::Code code = retry_on_reserve([&]() -> Place::Code {
    return
        [attachment, kept, &member, lane = call.callback_lane()](const std::exception_ptr& error) {
          run_callback(*attachment, &member, lane, [&] { (*kept)(error); });
        };
  });
  const Place::Use use =
      is_sequence(call.callback_lane()) ? Place::Use::callback : Place::Use::completion;
  if (runs_at_once || call.has_ended() ||
      !retry_on_reserve([&] { return Place::follow(call, use, code); })) {
    code(error());
  }
}

namespace detail {

void on_completion(Work& work, std::function<void(std::exception_ptr)> hook) {
  if (Operation* call = Operation::of(work); call != nullptr && !call->has_ended()) {
    call->member.check_not_inherited();
    const auto follow = [&] { return Place::follow(*call, Place::Use::completion, hook); };
    if (retry_on_reserve(follow)) return;
  }
  hook(work.error());
}

Position position_of(const Work& work) {
  const Operation* call = Operation::of(work);
  if (call == nullptr) return {};
  return {call->background.owner, static_cast<int>(call->callback_lane()), call->serial};
}

void make_way_for(const Position& position) {
  const std::shared_ptr<Member> member = position.member.lock();
  const auto lane = static_cast<Lane>(position.lane);
  if (!member || Place::current_in(*member, lane) == nullptr) return;
  const Engine::Guard guard(member->engine());
  Place::make_way_for(*member, lane, position.serial);
}

namespace {

// Returns null unless a waiter could complete a future at `position`.
std::shared_ptr<Member> member_for_completion(const Position& position) {
  std::shared_ptr<Member> member = position.member.lock();
  const bool is_cpu = static_cast<Lane>(position.lane) == Lane::cpu;
  return member && is_cpu && !member->process().is_inherited() ? member : nullptr;
}

}  // namespace

void complete_on_helper(const Position& position) {
  const std::shared_ptr<Member> member = member_for_completion(position);
  if (member) Place::keep_on_helper(*member, position.serial);
}

void help_to_complete(const Position& position) {
  // After this long, a hand-off between threads costs next to nothing.
  constexpr Duration kLongestHelp = 20ms;
  if (Place::current() != nullptr || Attachment::current() != nullptr) return;
  const std::shared_ptr<Member> member = member_for_completion(position);
  if (member) Place::complete_here(*member, position.serial, kLongestHelp);
}

bool waits_for_caller(const Position& position) {
  const std::shared_ptr<Member> member = position.member.lock();
  const auto lane = static_cast<Lane>(position.lane);
  const Place* place = member ? Place::current_in(*member, lane) : nullptr;
  if (place == nullptr) return false;
  const Engine::Guard guard(member->engine());
  return member->sequencer(lane).depends_on(position.serial, *place);
}

struct Callback::State {
  std::shared_ptr<Member> member;  // null unless the callback has a home
  Lane lane = Lane::envelopes;
  std::vector<std::uint64_t> awaited;
  std::shared_ptr<Attachment> attachment;
  // The engine's lock guards these two. Whichever is set second makes the place ready.
  Place* place = nullptr;
  bool is_ready = false;
};

Callback::Callback(std::span<const Position> awaited, std::string_view code)
    : state_(std::make_unique<State>()) {
  std::shared_ptr<Member> member = awaited.empty() ? nullptr : awaited[0].member.lock();
  const bool is_one_lane = std::ranges::all_of(awaited, [&](const Position& position) {
    return position.member.lock() == member && position.lane == awaited[0].lane;
  });
  if (member && is_one_lane && !member->process().is_inherited()) {
    state_->lane = static_cast<Lane>(awaited[0].lane);
  }
  state_->attachment = attach_to(member.get(), state_->lane, code);
  if (!is_sequence(state_->lane)) return;
  state_->member = std::move(member);
  for (const Position& position : awaited) state_->awaited.push_back(position.serial);
}

Callback::~Callback() = default;

bool Callback::has_home() const { return state_->member != nullptr; }

std::chrono::milliseconds Callback::patience() const {
  const Duration patience = has_home() ? patience_in(*state_->member, state_->lane) : 0s;
  return patience == kForever ? std::chrono::milliseconds::max()
                              : std::chrono::duration_cast<std::chrono::milliseconds>(patience);
}

void Callback::run(const std::function<void()>& code) {
  run_callback(*state_->attachment, state_->member.get(), state_->lane, code);
}

Position Callback::position_after_run() const {
  const auto& [member, lane] = std::tie(state_->member, state_->lane);
  const Engine::Guard guard(member->engine());
  const Place* outer = Place::current_in(*member, lane);
  return {member, static_cast<int>(lane),
          outer != nullptr ? outer->serial : member->sequencer(lane).new_serial()};
}

Position Callback::reserve(std::function<void()> start) {
  State& state = *state_;
  Place::Code code = [start = std::move(start)](const std::exception_ptr&) { start(); };
  Place* place = retry_on_reserve(
      [&] { return &Place::reserve(*state.member, state.lane, state.awaited, code); });
  const Engine::Guard guard(state.member->engine());
  state.place = place;
  if (state.is_ready) place->set_ready(nullptr);
  return {state.member, static_cast<int>(state.lane), place->serial};
}

void Callback::set_ready() {
  State& state = *state_;
  if (state.member->process().is_inherited()) return;
  const Engine::Guard guard(state.member->engine());
  state.is_ready = true;
  if (state.place != nullptr) state.place->set_ready(nullptr);
}

}  // namespace detail
}  // namespace sennit
