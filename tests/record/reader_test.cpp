// Records that are old, damaged, foreign, or from hosts whose clocks differ.
#include <sys/stat.h>

#include "record/recorded.hpp"

namespace sennit::test {
namespace {

using Reader = Recorded;

std::string sample(const std::string& name) {
  return contents_of(concat(SAMPLES, "/format-1/", name));
}

std::vector<record::Recording> sample_job() {
  std::vector<record::Recording> recordings;
  for (const char* name : {"rank0", "rank1", "rank2"})
    recordings.push_back(record::parse_record(sample(name)));
  return recordings;
}

void expect_sample_verdict(const record::Job& job) {
  const record::PostMortem found = record::examine(job);
  EXPECT_EQ(found.cause, Cause::dead);
  EXPECT_EQ(found.blamed, std::vector{2});
  EXPECT_EQ(found.slowness.straggler, 1);
  expect_text(found.details, {"all_gather(float64[3]), call #1 of group \"pair\""});
}

// These files must never be made anew: they stand for what users have stored.
TEST_F(Reader, TakesFormatOne) {
  const record::Job job = record::sort_into_jobs(sample_job()).at(0);
  expect_sample_verdict(job);
  const record::Recording& first = recording_of(job, 0);
  EXPECT_EQ(first.damage, "");
  EXPECT_EQ(first.notes.host, "node0");
  EXPECT_EQ(first.notes.losses.at(0).rank, 2);
  EXPECT_EQ(first.notes.groups.at(0).failure.value_or(record::FailureNote()).cause, Cause::dead);
  EXPECT_EQ(first.notes.groups.at(1).global_ranks, (std::vector{0, 2}));
  std::set<std::string> calls;
  for (const TimedCall& call : first.calls)
    calls.insert(describe({.signature = call.signature(), .shape = {}}));
  EXPECT_THAT(calls,
              testing::UnorderedElementsAre(
                  "all_reduce(float32[8], MAX)", "reduce_scatter(float32[1], SUM)",
                  "all_gather(float64[3])", "all_to_all(float32)", "barrier()",
                  "reduce(float32[3], PRODUCT, root=1)", "broadcast(uint8[5], root=2)",
                  "gather(float32[1], root=0)", "scatter(float32[1], root=0)",
                  "send(int64[2], destination=1, tag=7)", "recv(int64[2], source=2, tag=7)"));
}

TEST_F(Reader, PutsHostsOnOneClockWhateverTheirOwnSay) {
  const record::Job exact = record::sort_into_jobs(sample_job()).at(0);
  std::vector<record::Recording> recordings = sample_job();
  for (std::int64_t host = 0; record::Recording& recording : recordings) {
    recording.notes.clock = ++host;
    recording.notes.started_utc += host * host * (1h / 1ns);
  }
  const record::Job skewed = record::sort_into_jobs(recordings).at(0);
  for (const int rank : {0, 1, 2})
    EXPECT_NEAR(recording_of(skewed, rank).offset, recording_of(exact, rank).offset, 1e-3);
  expect_sample_verdict(skewed);
}

TEST_F(Reader, NotesEachFileThatItCannotUseWhole) {
  const auto put = [this](const std::string& name, const std::string& bytes) {
    std::ofstream(concat(folder.path, '/', name)) << bytes;
  };
  const std::string whole = sample("rank0");
  put("a-empty", "");
  put("b-text", "some other file");
  put("c-head", whole.substr(0, 40));
  put("d-newer", std::string(whole).replace(8, 1, "\2"));
  put("e-notes", std::string(whole).replace(record::kNotesAt, 2 * record::kNotesBytes,
                                            2 * record::kNotesBytes, 'x'));
  put("f-cut", whole.substr(0, record::kRingAt + 200));
  put("g-calls", sample("rank1").replace(record::kRingAt + 256, 64, 64, '\xFF'));
  put("h-whole", whole);
  put("i-whole", sample("rank2"));
  ASSERT_EQ(mkfifo(concat(folder.path, "/pipe").c_str(), 0600), 0);
  const auto ends = [](const char* text) { return testing::EndsWith(text); };
  EXPECT_THAT(
      record::read_folder(folder.path).notes,
      testing::ElementsAre(ends("is empty."), ends("is not a record."), ends("is cut short."),
                           ends("needs a newer Sennit."), ends("is damaged."),
                           ends("may lack calls."), ends("1 of which are left out.")));
  expect_sample_verdict(job());
}

TEST_F(Reader, TakesTheEarlierNotesIfTheLatestAreTorn) {
  for (const std::size_t area : {0, 1}) {
    std::string bytes = sample("rank0");
    bytes[record::kNotesAt + (area * record::kNotesBytes) + 9] ^= 1;
    EXPECT_EQ(record::parse_record(bytes).notes.host, "node0");
  }
}

}  // namespace
}  // namespace sennit::test
