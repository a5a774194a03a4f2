/* Calls every function of the C API, from C99, on two processes. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include <sennit/sennit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(int holds, int line) {
  if (holds) return;
  (void)fprintf(stderr, "line %d does not hold. The last error was: %s\n", line,
                sennit_last_error());
  _exit(1);
}
#define CHECK(condition) check(condition, __LINE__)
#define OK(call) CHECK((call) == SENNIT_OK)
#define REFUSED(call, text) \
  CHECK((call) == SENNIT_INVALID_ARGUMENT && strstr(sennit_last_error(), text))
#define PLAIN NULL, NULL /* no options, and blocking */

static void test_equal_parts(sennit_group* group, int rank) {
  const int32_t own[2] = {10 * rank + 1, 10 * rank + 2};
  int32_t x[2] = {own[0], own[1]};
  OK(sennit_all_reduce(group, x, 2, SENNIT_INT32, SENNIT_SUM, PLAIN));
  CHECK(x[0] == 12 && x[1] == 14);
  OK(sennit_all_reduce_into(group, own, x, 2, SENNIT_INT32, SENNIT_MAX, PLAIN));
  CHECK(x[0] == 11 && x[1] == 12);
  OK(sennit_scan(group, x, 1, SENNIT_INT32, SENNIT_SUM, PLAIN));
  OK(sennit_exclusive_scan(group, x + 1, 1, SENNIT_INT32, SENNIT_PRODUCT, PLAIN));
  CHECK(x[0] == (rank ? 22 : 11) && x[1] == (rank ? 12 : 1));
  OK(sennit_reduce(group, x, 1, SENNIT_INT32, SENNIT_SUM, 1, PLAIN));
  OK(sennit_broadcast(group, x + 1, 1, SENNIT_INT32, 1, PLAIN));
  CHECK(x[0] == (rank ? 33 : 11) && x[1] == 12);
  OK(sennit_reduce_scatter(group, own, x, 1, SENNIT_INT32, SENNIT_SUM, PLAIN));
  CHECK(x[0] == 12 + 2 * rank);
  OK(sennit_all_gather(group, own, x, 1, SENNIT_INT32, PLAIN));
  CHECK(x[0] == 1 && x[1] == 11);
  OK(sennit_gather(group, own + 1, rank ? NULL : x, 1, SENNIT_INT32, 0, PLAIN));
  CHECK(rank || (x[0] == 2 && x[1] == 12));
  OK(sennit_scatter(group, rank ? own : NULL, x, 1, SENNIT_INT32, 1, PLAIN));
  CHECK(x[0] == 11 + rank);
  OK(sennit_all_to_all(group, own, x, 1, SENNIT_INT32, PLAIN));
  CHECK(x[0] == 1 + rank && x[1] == 11 + rank);
  OK(sennit_barrier(group, PLAIN));
}

static void test_unequal_parts(sennit_group* group, int rank) {
  const uint8_t three[3] = {1, 2, 3};
  const size_t count = rank ? 2 : 1;
  uint8_t x[4] = {0};
  const sennit_part inputs[2] = {{three, 1}, {three + 1, 2}};
  const sennit_part outputs[2] = {{x, 1}, {x + 1, 2}};
  const sennit_part incoming[2] = {{x, count}, {x + count, count}};
  OK(sennit_reduce_scatter_parts(group, inputs, x, count, SENNIT_UINT8, SENNIT_SUM, PLAIN));
  CHECK(x[0] == 2 + 2 * rank && x[1] == 6 * rank);
  OK(sennit_all_gather_parts(group, three, outputs, count, SENNIT_UINT8, PLAIN));
  CHECK(x[0] == 1 && x[1] == 1 && x[2] == 2);
  OK(sennit_gather_parts(group, three + 1, rank ? outputs : NULL, count, SENNIT_UINT8, 1, PLAIN));
  CHECK(!rank || (x[0] == 2 && x[1] == 2 && x[2] == 3));
  OK(sennit_scatter_parts(group, rank ? NULL : inputs, x, count, SENNIT_UINT8, 0, PLAIN));
  CHECK(x[0] == 1 + rank && (!rank || x[1] == 3));
  OK(sennit_all_to_all_parts(group, inputs, incoming, SENNIT_UINT8, PLAIN));
  CHECK(x[count] == 1 + rank && x[2 * count - 1] == 1 + 2 * rank);
}

static void write_status(void* descriptor, sennit_status status) {
  CHECK(write(*(int*)descriptor, &status, sizeof status) == sizeof status);
}

static void test_messages(sennit_group* group, int rank) {
  double x = rank;
  sennit_work* works[2] = {NULL, NULL};
  sennit_message_info info = SENNIT_MESSAGE_INFO_INIT;
  size_t index = 0;
  int ends[2];
  sennit_status told = -1;
  CHECK(sennit_probe(group, SENNIT_ANY_SOURCE, SENNIT_ANY_TAG, 0, &info) == SENNIT_STILL_PENDING);
  OK(sennit_recv(group, &x, 1, SENNIT_FLOAT64, SENNIT_ANY_SOURCE, SENNIT_ANY_TAG, NULL, &works[1]));
  CHECK(!sennit_work_done(works[1]) && sennit_work_wait_for(works[1], 1) == SENNIT_STILL_PENDING);
  CHECK(pipe(ends) == 0);
  OK(sennit_work_then(works[1], write_status, &ends[1]));
  OK(sennit_barrier(group, PLAIN));
  OK(sennit_send(group, &(double){rank + 0.5}, 1, SENNIT_FLOAT64, 1 - rank, 7, PLAIN));
  OK(sennit_send(group, "abc", 3, SENNIT_BYTE, 1 - rank, -8, PLAIN));
  OK(sennit_wait_any(works, 2, SENNIT_FOREVER, &index));
  CHECK(index == 1 && x == 1.5 - rank && sennit_work_error(works[1]) == SENNIT_OK);
  CHECK(sennit_work_source(works[1]) == 1 - rank && sennit_work_tag(works[1]) == 7);
  CHECK(read(ends[0], &told, sizeof told) == sizeof told && told == SENNIT_OK);
  sennit_work_free(works[1]);
  OK(sennit_probe(group, 1 - rank, SENNIT_ANY_TAG, SENNIT_FOREVER, &info));
  CHECK(info.source == 1 - rank && info.tag == -8 && info.count == 3 && info.dtype == SENNIT_BYTE);
}

static void test_options_of_other_releases(sennit_group* group) {
  struct {
    sennit_call_options known;
    int64_t added;
  } later = {SENNIT_CALL_OPTIONS_INIT, 0};
  const size_t earlier = sizeof(size_t); /* a structure with no other field */
  float x = 1;
  later.known.size = sizeof later;
  later.known.factor = 3;
  OK(sennit_all_reduce(group, &x, 1, SENNIT_FLOAT32, SENNIT_PREMUL_SUM, &later.known, NULL));
  OK(sennit_all_reduce(group, &x, 1, SENNIT_FLOAT32, SENNIT_PREMUL_SUM, (const void*)&earlier,
                       NULL));
  CHECK(x == 12);
  later.added = 1;
  REFUSED(sennit_barrier(group, &later.known, NULL), "a later release");
  later.known.size = 0;
  REFUSED(sennit_barrier(group, &later.known, NULL), "INIT macro");
}

static void test_refusals(sennit_group* group) {
  sennit_group* other = group;
  sennit_work* work = NULL;
  float x = 0;
  REFUSED(sennit_barrier(NULL, NULL, &work), "the group is NULL");
  REFUSED(sennit_all_reduce(group, &x, 1, 256 + SENNIT_FLOAT32, SENNIT_SUM, PLAIN), "the dtype");
  REFUSED(sennit_all_reduce(group, &x, 1, SENNIT_FLOAT32, 256, PLAIN), "the operator");
  REFUSED(sennit_all_gather(group, &x, &x, SIZE_MAX / 2 + 1, SENNIT_BYTE, PLAIN), "2^48");
  REFUSED(sennit_all_to_all_parts(group, NULL, NULL, SENNIT_BYTE, PLAIN), "is NULL");
  REFUSED(sennit_probe(group, 0, 0, 0, NULL), "is NULL");
  REFUSED(sennit_work_wait(NULL), "the work is NULL");
  REFUSED(sennit_group_set_timeout(group, -1), "negative");
  REFUSED(sennit_group_from_address(NULL, 0, 1, NULL, &other), "the address is NULL");
  CHECK(other == NULL && work == NULL && sennit_rank(NULL) == -1);
  OK(sennit_group_error(group));
}

static int store_that_fails(void* context, const char* key, const void* value, size_t length) {
  return context == NULL && key != NULL && value != NULL && length > 0 ? 42 : 1;
}

static int store_of_nothing(void* context, const char* key, int64_t patience_ms, const void** value,
                            size_t* length) {
  *value = NULL;
  *length = 0;
  return context != NULL || key == NULL || patience_ms < 0;
}

static void test_other_groups(sennit_group* world, int rank) {
  sennit_group_options options = SENNIT_GROUP_OPTIONS_INIT;
  const sennit_store store = {sizeof store, NULL, store_that_fails, store_of_nothing};
  const int reversed[2] = {1, 0};
  sennit_group* group = NULL;
  float x[2] = {0};
  size_t count = 0;
  options.name = "reversed";
  OK(sennit_subgroup(world, reversed, 2, &options, &group));
  CHECK(sennit_rank(group) == 1 - rank && sennit_size(group) == 2);
  CHECK(sennit_all_reduce(group, x, 1 + rank, SENNIT_FLOAT32, SENNIT_SUM, PLAIN) ==
        SENNIT_DISAGREEMENT);
  CHECK(strstr(sennit_last_error(), "group \"reversed\"") != NULL);
  const int* ranks = sennit_last_error_ranks(&count);
  CHECK(count == 2 && ranks[0] + ranks[1] == 1);
  CHECK(strcmp(sennit_status_name(sennit_group_error(group)), "disagreement") == 0);
  sennit_group_close(group);

  options.or_alone = 1;
  OK(sennit_group_from_environment_with(&options, &group));
  CHECK(sennit_size(group) == 1);
  sennit_group_close(group);
  REFUSED(sennit_group_from_environment(&group), "no launcher");
  CHECK(sennit_group_from_store(&store, 1, 2, NULL, &group) == SENNIT_SYSTEM);
  CHECK(strstr(sennit_last_error(), "set returned 42") != NULL);
}

static sennit_group* join(int rank, int socket) {
  char theirs[4096] = {0};
  const char* handles[2] = {theirs, theirs};
  sennit_group* group = NULL;
  OK(sennit_own_handle(&handles[rank]));
  CHECK(write(socket, handles[rank], strlen(handles[rank])) > 0);
  CHECK(read(socket, theirs, sizeof theirs - 1) > 0);
  OK(sennit_group_from_handles(handles, 2, 0, NULL, &group));
  return group;
}

int main(void) {
  int sockets[2];
  int status = 0;
  CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
  const int rank = fork() == 0;
  sennit_group* world = join(rank, sockets[rank]);
  OK(sennit_group_set_timeout(world, 60000));
  test_equal_parts(world, rank);
  test_unequal_parts(world, rank);
  test_messages(world, rank);
  test_options_of_other_releases(world);
  test_refusals(world);
  test_other_groups(world, rank);
  OK(sennit_barrier(world, PLAIN));
  if (rank == 0) OK(sennit_send(world, NULL, 0, SENNIT_BYTE, 1, 0, PLAIN));
  if (rank == 0) CHECK(sennit_barrier(world, PLAIN) == SENNIT_ABORTED);
  if (rank == 1) OK(sennit_recv(world, NULL, 0, SENNIT_BYTE, 0, 0, PLAIN));
  if (rank == 1) sennit_group_abort(world);
  sennit_group_close(world);
  CHECK(rank == 1 || (wait(&status) > 0 && status == 0));
  return 0;
}
