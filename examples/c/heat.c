/* Finds the steady temperature of a rod whose ends are held at 0 and 100 degrees. Each rank has one
   stretch of it, and swaps the cells at its edges with its neighbours.

   mpirun -np 4 ./heat */
#include <sennit/sennit.h>
#include <stdio.h>
#include <stdlib.h>

enum { kCells = 8 }; /* on each rank */

static void check(sennit_status status) {
  if (status == SENNIT_OK) return;
  (void)fprintf(stderr, "%s\n", sennit_last_error());
  exit(EXIT_FAILURE); /* NOLINT(concurrency-mt-unsafe): the program has one thread */
}

static void swap_with(sennit_group* world, int neighbour, const double* edge, double* halo) {
  sennit_work* receive = NULL;
  if (neighbour < 0 || neighbour == sennit_size(world)) return;
  check(sennit_recv(world, halo, 1, SENNIT_FLOAT64, neighbour, 0, NULL, &receive));
  check(sennit_send(world, edge, 1, SENNIT_FLOAT64, neighbour, 0, NULL, NULL));
  check(sennit_work_wait(receive));
  sennit_work_free(receive);
}

/* Makes each cell the mean of its neighbours, and returns the largest rise. */
static double relax(double* rod) {
  double largest = 0;
  for (int i = 1; i <= kCells; ++i) {
    const double rise = (rod[i - 1] + rod[i + 1]) / 2 - rod[i];
    rod[i] += rise;
    if (rise > largest) largest = rise;
  }
  return largest;
}

int main(void) {
  sennit_group* world = NULL;
  check(sennit_group_from_environment(&world));
  const int rank = sennit_rank(world);
  const int size = sennit_size(world);

  double rod[kCells + 2] = {0};
  if (rank == size - 1) rod[kCells + 1] = 100;
  for (double rise = 1; rise > 1e-6;) {
    swap_with(world, rank - 1, &rod[1], &rod[0]);
    swap_with(world, rank + 1, &rod[kCells], &rod[kCells + 1]);
    rise = relax(rod);
    check(sennit_all_reduce(world, &rise, 1, SENNIT_FLOAT64, SENNIT_MAX, NULL, NULL));
  }

  double mean = 0;
  for (int i = 1; i <= kCells; ++i) mean += rod[i] / kCells;
  check(sennit_reduce(world, &mean, 1, SENNIT_FLOAT64, SENNIT_AVG, 0, NULL, NULL));
  if (rank == 0) printf("%d ranks find a mean of %.2f degrees\n", size, mean);
  sennit_group_close(world);
  return EXIT_SUCCESS;
}
