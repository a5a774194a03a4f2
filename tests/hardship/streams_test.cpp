// Standard streams that are closed, full or unread.
#include <sys/socket.h>

#include "hardship/faults.hpp"
#include "watch/links.hpp"

namespace sennit::test {
namespace {

SENNIT_OVER_EACH_LINK(Streams);

// Makes standard error a pipe of one page, and returns its other end.
int pipe_stderr() {
  std::array<int, 2> ends{};
  require(pipe(ends.data()) == 0, "there is a pipe");
  fcntl(ends[1], F_SETPIPE_SZ, 4096);
  dup2(ends[1], STDERR_FILENO);
  close(ends[1]);
  return ends[0];
}

std::string read_until(int descriptor, const std::string& last) {
  std::string text;
  std::array<char, 4096> piece{};
  while (text.find(last) == std::string::npos) {
    const ssize_t count = read(descriptor, piece.data(), piece.size());
    require(count > 0, "there is more to read");
    text.append(piece.data(), static_cast<std::size_t>(count));
  }
  return text;
}

TEST_P(Streams, ThatAreClosedStayClosed) {
  expect_returned(ranks(3).run([](Rank& own) {
    for (const int stream : {0, 1, 2}) close(stream);
    Group& world = own.join();
    check_sum(world, 1 << 16);
    world.barrier();
    for (const int stream : {0, 1, 2}) {
      require(write(stream, "12345678", 8) < 0 && errno == EBADF, "nothing is open there");
    }
    check_sum(world, 1 << 16);
  }));
}

TEST(Descriptors, NeverOpenOnAStandardStream) {
  expect_returned(Processes{{placed(1)}}.run([](Rank& /*own*/) {
    close(STDOUT_FILENO);
    int first_number = -1;
    const Descriptor opened = Descriptor::try_open([&] { return first_number = dup(2); });
    require(first_number > 2, "it was not there even for a moment");
    const Descriptor adopted(dup(2), Descriptor::ForkGuard());
    require(adopted.get() > 2 && fcntl(STDOUT_FILENO, F_GETFD) < 0, "one that was has moved");
  }));
}

TEST(Log, KeepsItsLinesInOrderWhileStderrIsFull) {
  expect_returned(Processes{{placed(1)}}.run([](Rank& /*own*/) {
    const int reader = pipe_stderr();
    std::string expected;
    for (int line = 0; line < 2000; ++line) {
      write_log(LogLevel::warn, concat("line ", line));
      expected += concat("sennit: warning: line ", line, '\n');
    }
    std::istringstream lines(read_until(reader, "line 1999\n"));
    std::string texts;
    for (std::string line; std::getline(lines, line);)
      texts += line.substr(line.find("sennit: ")) + '\n';
    require(texts == expected, "every line has come");
  }));
}

TEST(Log, SaysWhenItHasDroppedLines) {
  expect_returned(Processes{{placed(1)}}.run([](Rank& /*own*/) {
    const int reader = pipe_stderr();
    for (int line = 0; line < 10'000; ++line) write_log(LogLevel::warn, std::string(1000, 'x'));
    require(read_until(reader, "lines were lost").size() < 2 << 20, "the queue is bounded");
  }));
}

TEST(Log, RaisesNoSignal) {
  const std::vector<std::function<void()>> hardships{
      [] { close(pipe_stderr()); }, [] { close(STDERR_FILENO); },
      [] {
        set_limit(RLIMIT_FSIZE, 4096);
        require(ftruncate(STDERR_FILENO, 4096) == 0, "the file is full");
      }};
  for (const auto& hardship : hardships) {
    expect_returned(Processes{{placed(1)}}.run([&](Rank& /*own*/) {
      hardship();
      for (int line = 0; line < 3; ++line) write_log(LogLevel::warn, "nobody reads this");
    }));
  }
}

TEST(Log, ReachesATerminal) {
  expect_returned(Processes{{placed(1)}}.run([](Rank& /*own*/) {
    const int screen = posix_openpt(O_RDWR | O_NOCTTY);
    std::array<char, 64> path{};
    require(unlockpt(screen) == 0 && ptsname_r(screen, path.data(), path.size()) == 0,
            "there is a terminal");
    dup2(open(path.data(), O_WRONLY | O_NOCTTY), STDERR_FILENO);
    write_log(LogLevel::warn, "hello");
    const std::string line = read_until(screen, "hello");
    require(line.starts_with('2') && count_of(line, " sennit: warning: hello") == 1,
            "the line is whole");
  }));
}

}  // namespace
}  // namespace sennit::test
