// Times an MPI library by the method of sennit-bench, and prints what its --plain prints.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <functional>
#include <utility>
#include <vector>

namespace {

using Call = std::function<void(int count, int turn)>;

double time_batch(const Call& call, int count, int calls) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int turn = 0; turn < calls; ++turn) call(count, turn);
  const double own = (MPI_Wtime() - start) / calls;
  double slowest = 0;
  MPI_Allreduce(&own, &slowest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return slowest;
}

double median_seconds(const Call& call, int count) {
  time_batch(call, count, 2);
  const int calls = 2 + static_cast<int>(0.02 / time_batch(call, count, 4));
  std::array<double, 9> times{};
  std::ranges::generate(times, [&] { return time_batch(call, count, calls); });
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void run(int rank, int ranks, void* in, void* out) {
  MPI_Comm all = MPI_COMM_WORLD;
  MPI_Datatype type = MPI_FLOAT;
  const std::vector<std::pair<const char*, Call>> operations{
      {"all_reduce", [=](int n, int) { MPI_Allreduce(MPI_IN_PLACE, in, n, type, MPI_SUM, all); }},
      {"broadcast", [=](int n, int turn) { MPI_Bcast(in, n, type, turn % ranks, all); }},
      {"all_gather",
       [=](int n, int) { MPI_Allgather(in, n / ranks, type, out, n / ranks, type, all); }},
      {"reduce_scatter",
       [=](int n, int) { MPI_Reduce_scatter_block(in, out, n / ranks, type, MPI_SUM, all); }},
      {"all_to_all",
       [=](int n, int) { MPI_Alltoall(in, n / ranks, type, out, n / ranks, type, all); }},
      {"ping_pong", [=](int n, int) {
         for (int sender = 0; sender < 2 && rank < 2; ++sender) {
           rank == sender ? MPI_Send(in, n, type, 1 - rank, 0, all)
                          : MPI_Recv(in, n, type, sender, 0, all, MPI_STATUS_IGNORE);
         }
       }}};
  for (const auto& [name, call] : operations) {
    for (const int bytes : {8, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20}) {
      const double seconds = median_seconds(call, std::max(bytes / 4, ranks));
      if (rank == 0) std::printf("%s %d %.3f\n", name, bytes, seconds * 1e6);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  struct alignas(4096) Page : std::array<char, 4096> {};
  std::vector<Page> in((64 << 20) / sizeof(Page));
  std::vector<Page> out(in.size());
  run(rank, ranks, in.data(), out.data());
  return MPI_Finalize();
}
