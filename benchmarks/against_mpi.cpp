// Times Sennit, an MPI library and bare code by turns in the same processes, so that all meet the
// same noise and the same placement of cores. scripts/benchmark builds and runs it.
//
// Usage: mpirun -np N against_mpi shm|tcp fresh|still [OPERATION...]
// With `fresh`, each input is written just before its call and each output is read just after, as
// in a program. With `still`, the buffers are left alone.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <functional>
#include <memory>
#include <sennit/sennit.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "bare.hpp"

namespace {

using Floats = std::span<float>;
using Call = std::function<void(int root)>;

constexpr std::array kSizes{128, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 32 << 20};  // in bytes
constexpr std::size_t kPairs = 15;
constexpr double kBatchSeconds = 0.003;
constexpr std::size_t kFloatsPerLine = 16;

// One call on either library. Roots take turns, so that calls cannot queue up behind one sender.
struct Operation {
  std::string_view name;
  Floats input;
  Floats output;
  Call sennit;
  Call mpi;
  bool only_root_writes = false;  // its input
  bool only_root_reads = false;   // its output
};

std::vector<Operation> operations(sennit::Group& group, Floats in, Floats out) {
  const int rank = group.rank();
  const int ranks = group.size();
  const int next = (rank + 1) % ranks;
  const int previous = (rank + ranks - 1) % ranks;
  const int all = static_cast<int>(in.size());
  const int each = all / ranks;
  const Floats in_part = in.first(static_cast<std::size_t>(each));
  const Floats out_part = out.first(in_part.size());
  float* from = in.data();
  float* to = out.data();
  MPI_Comm world = MPI_COMM_WORLD;
  MPI_Datatype type = MPI_FLOAT;
  const auto ping_pong = [rank](const auto& send, const auto& receive) {
    for (int sender = 0; sender < 2 && rank < 2; ++sender) rank == sender ? send() : receive();
  };
  return {
      {"all_reduce", in, in, [=, &group](int) { group.all_reduce(in); },
       [=](int) { MPI_Allreduce(MPI_IN_PLACE, from, all, type, MPI_SUM, world); }},
      {"reduce", in, in, [=, &group](int root) { group.reduce(in, root); },
       [=](int root) {
         const bool is_root = rank == root;
         MPI_Reduce(is_root ? MPI_IN_PLACE : from, is_root ? from : to, all, type, MPI_SUM, root,
                    world);
       },
       false, true},
      {"broadcast", in, in, [=, &group](int root) { group.broadcast(in, root); },
       [=](int root) { MPI_Bcast(from, all, type, root, world); }, true},
      {"all_gather", in_part, out, [=, &group](int) { group.all_gather(in_part, out); },
       [=](int) { MPI_Allgather(from, each, type, to, each, type, world); }},
      {"gather", in_part, out, [=, &group](int root) { group.gather(in_part, out, root); },
       [=](int root) { MPI_Gather(from, each, type, to, each, type, root, world); }, false, true},
      {"reduce_scatter", in, out_part, [=, &group](int) { group.reduce_scatter(in, out_part); },
       [=](int) { MPI_Reduce_scatter_block(from, to, each, type, MPI_SUM, world); }},
      {"all_to_all", in, out, [=, &group](int) { group.all_to_all(in, out); },
       [=](int) { MPI_Alltoall(from, each, type, to, each, type, world); }},
      {"ping_pong", in, out,
       [=, &group](int) {
         ping_pong([&] { group.send(in, 1 - rank); }, [&] { group.recv(out, 1 - rank); });
       },
       [=](int) {
         ping_pong([&] { MPI_Send(from, all, type, 1 - rank, 0, world); },
                   [&] { MPI_Recv(to, all, type, 1 - rank, 0, world, MPI_STATUS_IGNORE); });
       }},
      {"shift", in, out,
       [=, &group](int) {
         sennit::Work receiving = group.recv(out, previous, 0, {.async = true});
         group.send(in, next);
         receiving.wait();
       },
       [=](int) {
         MPI_Request receiving{};
         MPI_Irecv(to, all, type, previous, 0, world, &receiving);
         MPI_Send(from, all, type, next, 0, world);
         MPI_Wait(&receiving, MPI_STATUS_IGNORE);
       }}};
}

// Returns the same transfer between two ranks as bare code, or nothing for a reduction.
Call bare_call(BareLink& link, int rank, std::string_view name, Floats in_floats,
               Floats out_floats) {
  const BareLink::Bytes in = std::as_writable_bytes(in_floats);
  const BareLink::Bytes out = std::as_writable_bytes(out_floats);
  const std::size_t half = in.size() / 2;
  const auto part = [half](BareLink::Bytes all, int index) {
    return all.subspan(static_cast<std::size_t>(index) * half, half);
  };
  const auto one_way = [&link, rank](int sender, BareLink::Bytes from, BareLink::Bytes to) {
    rank == sender ? link.exchange(from, {}) : link.exchange({}, to);
  };
  const auto keep = [=](int index) {
    std::memcpy(part(out, rank).data(), part(in, index).data(), half);
  };
  const int peer = 1 - rank;
  if (name == "broadcast") return [=](int root) { one_way(root, in, in); };
  if (name == "shift") return [=, &link](int) { link.exchange(in, out); };
  if (name == "ping_pong") {
    return [=](int) {
      for (const int sender : {0, 1}) one_way(sender, in, out);
    };
  }
  if (name == "gather") {
    return [=](int root) {
      if (rank == root) keep(0);
      one_way(1 - root, part(in, 0), part(out, peer));
    };
  }
  if (name != "all_gather" && name != "all_to_all") return {};
  return [=, &link, is_gather = name == "all_gather"](int) {
    link.exchange(part(in, is_gather ? 0 : peer), part(out, peer));
    keep(is_gather ? 0 : rank);
  };
}

// Seconds per call on the slowest rank. The call before the first warms the library's buffers.
double time_batch(const sennit::Group& group, const Operation& operation, const Call& call,
                  int calls) {
  double start = 0;
  for (int turn = 0; turn <= calls; ++turn) {
    if (turn == 1) {
      MPI_Barrier(MPI_COMM_WORLD);
      start = MPI_Wtime();
    }
    const int root = turn % group.size();
    const bool is_root = root == group.rank();
    const Floats written = is_root || !operation.only_root_writes ? operation.input : Floats();
    const Floats read = is_root || !operation.only_root_reads ? operation.output : Floats();
    for (std::size_t i = 0; i < written.size(); i += kFloatsPerLine) written[i] = 1;
    call(root);
    for (std::size_t i = 0; i < read.size(); i += kFloatsPerLine) {
      [[maybe_unused]] const float seen = *static_cast<volatile float*>(&read[i]);
    }
  }
  double seconds = (MPI_Wtime() - start) / calls;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

using Samples = std::array<double, kPairs>;

double median(Samples values) {
  std::ranges::sort(values);
  return values[kPairs / 2];
}

// Throws unless all contenders leave the same values in the buffers, from the same distinct inputs.
void check_results(const sennit::Group& group, const Operation& operation, const Call& bare,
                   Floats in, Floats out) {
  const auto result_of = [&](const Call& call) {
    for (std::size_t i = 0; i < in.size(); ++i) in[i] = float(int(i % 1021) * 8 + group.rank());
    std::ranges::fill(out, 0);
    call(0);
    const bool has_output = group.rank() == 0 || !operation.only_root_reads;
    return has_output ? std::vector(operation.output.begin(), operation.output.end())
                      : std::vector<float>();
  };
  const std::vector<float> expected = result_of(operation.mpi);
  if (result_of(operation.sennit) != expected || (bare && result_of(bare) != expected)) {
    throw std::runtime_error("the results of " + std::string(operation.name) + " differ");
  }
}

// Prints one line: the operation, its bytes, Sennit's microseconds, and its speed-up over MPI and,
// if there is any, over the bare code.
void compare(const sennit::Group& group, const Operation& operation, const Call& bare, int bytes) {
  struct Contender {
    Call call;
    int batch = 0;
    Samples seconds{};
  };
  std::vector<Contender> contenders{{operation.sennit}, {operation.mpi}};
  if (bare) contenders.push_back({bare});
  for (Contender& one : contenders) {
    time_batch(group, operation, one.call, 2);
    const double rounds = kBatchSeconds / group.size() / time_batch(group, operation, one.call, 4);
    one.batch = group.size() * (1 + static_cast<int>(rounds));
  }
  for (std::size_t pair = 0; pair < kPairs; ++pair) {
    // The order alternates, since a library's threads can stay busy for a while after its batch.
    for (std::size_t turn = 0; turn < contenders.size(); ++turn) {
      Contender& one = contenders[pair % 2 == 0 ? turn : contenders.size() - 1 - turn];
      one.seconds[pair] = time_batch(group, operation, one.call, one.batch);
    }
  }
  if (group.rank() != 0) return;
  const Samples& own = contenders.front().seconds;
  std::printf("%s %d %.3f", std::string(operation.name).c_str(), bytes, median(own) * 1e6);
  for (const Contender& rival : std::span(contenders).subspan(1)) {
    Samples speed_ups{};
    std::ranges::transform(rival.seconds, own, speed_ups.begin(), std::divides());
    std::printf(" %.3f", median(speed_ups));
  }
  std::printf("\n");
}

}  // namespace

int main(int count, char** arguments) try {
  MPI_Init(&count, &arguments);
  const std::vector<std::string_view> words(arguments + 1, arguments + count);
  if (words.size() < 2) throw std::invalid_argument("give shm or tcp, and fresh or still");
  const auto chosen = std::span(words).subspan(2);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  std::unique_ptr<BareLink> link;
  if (ranks == 2 && words[0] == "shm") link = std::make_unique<BareMemory>(rank);
  if (ranks == 2 && words[0] == "tcp") link = std::make_unique<BareSocket>(rank);
  sennit::Group group = sennit::Group::from_address("tcp://127.0.0.1:29471", rank, ranks);
  for (const int bytes : kSizes) {
    const int each = std::max(bytes / static_cast<int>(sizeof(float)) / ranks, 1);
    std::vector<float> in(static_cast<std::size_t>(each * ranks));
    std::vector<float> out(in.size());
    for (Operation& operation : operations(group, in, out)) {
      if (!chosen.empty() && std::ranges::count(chosen, operation.name) == 0) continue;
      const Call bare = link ? bare_call(*link, rank, operation.name, in, out) : Call();
      check_results(group, operation, bare, in, out);
      if (words[1] == "still") operation.input = operation.output = {};
      compare(group, operation, bare, bytes);
    }
  }
  group.close();
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::ignore = std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
