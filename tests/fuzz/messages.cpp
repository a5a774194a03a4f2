// Fuzzes the messages of control connections, and has libFuzzer's entry points.
#include <fstream>

#include "base/codec.hpp"
#include "connect/handle.hpp"
#include "connect/hello.hpp"
#include "connect/rdma_note.hpp"
#include "connect/survivors.hpp"
#include "fuzz/fuzz.hpp"
#include "net/message_stream.hpp"
#include "watch/blame.hpp"
#include "watch/departed_rank.hpp"
#include "watch/disagreement.hpp"
#include "watch/notice.hpp"
#include "watch/slowness.hpp"

namespace sennit::fuzz {
namespace {

// An input's first byte chooses among these.
constexpr std::array kParsers{
    take_handshake,      take_frames,   take_notice,  take_rendezvous_message,
    take_control_stream, take_terms,    take_records, take_survivor_message,
    take_handle,         take_rdma_note};

template <class Message>
std::optional<Message> decode_and_check(std::string_view bytes) {
  auto message = decode<Message>(bytes);
  if (!message) return message;
  const std::string again = encode(*message);
  const auto copy = decode<Message>(again);
  check(again.size() <= bytes.size() && copy && encode(*copy) == again);
  return message;
}

// Process 1, which is rank 0 of three, waits for process 2 in a call.
Report own_report() {
  const Wait wait{
      {.number = 1, .hash = 7, .signature = {}, .shape = {}}, Lane::cpu, 500, 1, "", {{2, 1}}};
  View view{9, "world", 0, {1}, {}, {}, {wait}, {}};
  view.progress.started = {1, 0};
  view.progress.records[0] = {wait.call};
  return {1, "a", 1, {view}, {}, {}};
}

void diagnose(Report told) {
  Roster roster{"world", 0, {}, std::make_shared<MemberTable>(3)};
  for (int rank = 0; rank < 3; ++rank) {
    MemberInfo member{{}, 9};
    member.process.id = static_cast<ProcessId>(rank) + 1;
    roster.table->set(rank, member);
  }
  for (const LinkReport& link : told.links()) check(!link.json(0).empty());
  const Reports reports{{1, own_report()}, {2, std::move(told)}};
  const Evidence evidence(roster, reports);
  const Wait& wait = reports.at(1).views[0].waits[0];
  find_blame(evidence, 0, wait, roster.name);
  find_departed_rank(evidence, wait, {2});
  find_disagreement(evidence, Lane::cpu);
  find_slowness(evidence);
}

void write_samples(const std::string& folder) {
  Report report = own_report();
  report.tcp = {{{1, {{"eth0", "10.0.0.1", 1, 2, "why"}}, 3, 4, true, true, true}}, 5};
  report.pace = {1000, {1, 2, 3}, 0, 50, 0, 40};
  View& view = report.views[0];
  view.progress.records[0][0].hash = 8;
  view.progress.last_error = Failure{Cause::dead, "first\nsecond", {2}};
  view.progress.refusal = Refusal{"scatter: why", {1, 0}};
  view.departures = {{3, {view.waits[0].call, std::nullopt}, view.progress}};
  view.waits[0].lane = Lane::cuda;
  view.waits[0].targets = {{1, 0}, {3, 2}};
  const MemberInfo member{{.addresses = {{}}, .host = "b"}, 1, 1, {}};
  notice::Answer answer{Urgency::urgent, {1, 1}};
  answer.reports.add(report);
  const std::vector<std::pair<char, std::string>> samples{
      {0, sample_handshake(true)},
      {0, sample_handshake(false)},
      {5, Terms{1, {2}}.bytes()},
      {1, sample_frames()},
      {6, sample_records(false)},
      {6, sample_records(true)},
      {2, encode(Notice(answer))},
      {2, encode(Notice(notice::Farewell{1, 1, 1, view.progress}))},
      {2, encode(Notice(notice::DialBack{1, 1, member.process}))},
      {3, encode(RendezvousMessage{1, 2, 1, RendezvousMessage::Members{{member, member}}})},
      {7, encode(SurvivorMessage{
              .id = 1, .excluded = {0, 2}, .failure = {{.message = "why", .ranks = {1}}}})},
      {8, Handle{member.process, 1}.text()},
      {4, "\1" + MessageReader::frame("one") + MessageReader::frame("and another")}};
  int number = 0;
  for (const auto& [parser, bytes] : samples) {
    std::ofstream(concat(folder, "/sample-", ++number)) << parser << bytes;
  }
}

}  // namespace

void take_notice(std::string_view bytes) try {
  auto notice = decode_and_check<Notice>(bytes);
  auto* answer = notice ? std::get_if<notice::Answer>(&*notice) : nullptr;
  if (answer == nullptr) return;
  ReportSet combined;
  combined.add(own_report());
  combined.add(std::move(answer->reports));
  for (auto& [process, report] : combined.unpack()) diagnose(std::move(report));
} catch (const Error& error) {
  check(error.cause() == Cause::incompatible);
}

void take_rendezvous_message(std::string_view bytes) { decode_and_check<RendezvousMessage>(bytes); }

void take_survivor_message(std::string_view bytes) { decode_and_check<SurvivorMessage>(bytes); }

void take_rdma_note(std::string_view bytes) { decode_and_check<RdmaNote>(bytes); }

void take_handle(std::string_view bytes) {
  const std::optional<Handle> handle = Handle::parse(bytes);
  check(!handle || handle->text() == bytes);
}

void take_control_stream(std::string_view bytes) try {
  MessageReader reader;
  std::string whole;
  in_pieces(bytes, [&](std::string_view piece) {
    reader.feed(piece);
    while (const auto message = reader.next()) whole += MessageReader::frame(*message);
  });
  check(whole.empty() || bytes.substr(1).starts_with(whole));
} catch (const Error& error) {
  check(error.cause() == Cause::incompatible);
}

}  // namespace sennit::fuzz

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
// The last argument is the corpus, which gets a well-formed sample for each parser.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  sennit::fuzz::write_samples((*words)[*count - 1]);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using sennit::fuzz::kParsers;
  if (size > 0)
    kParsers[static_cast<unsigned char>(data[0]) % kParsers.size()]({data + 1, size - 1});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
