/* Sennit for C99, and for any language that can call it. docs/c.md is the manual.

   The calls mean what those of the same names do in sennit/group.hpp and sennit/work.hpp. A
   function that can fail returns a status, and never throws or ends the process. */
#ifndef SENNIT_SENNIT_H
#define SENNIT_SENNIT_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <stddef.h>
#include <stdint.h>

#define SENNIT_C_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sennit_group sennit_group;
typedef struct sennit_work sennit_work;

/* The numbers of these three never change. Later releases may add some. */
typedef int sennit_status;
enum {
  SENNIT_OK = 0,
  SENNIT_INVALID_ARGUMENT = 1, /* this and the next leave the group usable */
  SENNIT_STILL_PENDING = 2,
  SENNIT_DISAGREEMENT = 3,
  SENNIT_DEAD = 4,
  SENNIT_DEPARTED = 5,
  SENNIT_UNREACHABLE = 6,
  SENNIT_FROZEN = 7,
  SENNIT_LATE = 8,
  SENNIT_DEADLOCK = 9,
  SENNIT_INTERRUPTED = 10,
  SENNIT_ABORTED = 11,
  SENNIT_INCOMPATIBLE = 12,
  SENNIT_SYSTEM = 13,
  SENNIT_CLOSED = 14,
  SENNIT_NAN = 15
};

typedef int sennit_dtype;
enum {
  SENNIT_BYTE = 0, /* can be moved, but not reduced */
  SENNIT_BOOL = 1,
  SENNIT_INT8 = 2,
  SENNIT_INT16 = 3,
  SENNIT_INT32 = 4,
  SENNIT_INT64 = 5,
  SENNIT_UINT8 = 6,
  SENNIT_UINT16 = 7,
  SENNIT_UINT32 = 8,
  SENNIT_UINT64 = 9,
  SENNIT_FLOAT8_E4M3FN = 10,
  SENNIT_FLOAT8_E4M3FNUZ = 11,
  SENNIT_FLOAT8_E5M2 = 12,
  SENNIT_FLOAT8_E5M2FNUZ = 13,
  SENNIT_FLOAT8_E8M0FNU = 14,
  SENNIT_FLOAT16 = 15,
  SENNIT_BFLOAT16 = 16,
  SENNIT_FLOAT32 = 17,
  SENNIT_FLOAT64 = 18,
  SENNIT_COMPLEX32 = 19,
  SENNIT_COMPLEX64 = 20,
  SENNIT_COMPLEX128 = 21,
  SENNIT_OBJECT = 22 /* only a probe gives this, for a message that Python has pickled */
};

typedef int sennit_op;
enum {
  SENNIT_SUM = 0,
  SENNIT_PRODUCT = 1,
  SENNIT_MIN = 2,
  SENNIT_MAX = 3,
  SENNIT_AVG = 4,
  SENNIT_PREMUL_SUM = 5,
  SENNIT_BAND = 6,
  SENNIT_BOR = 7,
  SENNIT_BXOR = 8
};

enum { SENNIT_CUDA_WAIT_BY_SETTING = 0, SENNIT_CUDA_WAIT_HOST = 1, SENNIT_CUDA_WAIT_STREAM = 2 };

#define SENNIT_HOST (-1) /* the device of ordinary memory */
#define SENNIT_ANY_SOURCE (-1)
#define SENNIT_ANY_TAG INT64_MIN
#define SENNIT_FOREVER INT64_MAX /* a timeout in milliseconds */

/* Errors. The first two tell of the last call that failed on this thread, and stay valid until its
   next one does. */
SENNIT_C_API const char* sennit_last_error(void);
SENNIT_C_API const int* sennit_last_error_ranks(size_t* count);    /* the ranks at fault */
SENNIT_C_API const char* sennit_status_name(sennit_status status); /* such as "disagreement" */

/* Each structure starts with its own size, so that a later release can add fields at its end and
   still serve this program. Begin with its INIT macro. A null pointer to options gives the
   defaults. */
/* clang-format off */
typedef struct sennit_group_options {
  size_t size;
  const char* name;        /* NULL means "world", or for a subgroup "subgroup" */
  int64_t timeout_ms;      /* zero means 30 minutes */
  const int* global_ranks; /* NULL, or a number for each member */
  size_t global_rank_count;
  int cuda_wait;
  int or_alone;
} sennit_group_options;
#define SENNIT_GROUP_OPTIONS_INIT {sizeof(sennit_group_options), NULL, 0, NULL, 0, 0, 0}

typedef struct sennit_call_options {
  size_t size;
  int64_t timeout_ms; /* zero means the group's */
  double factor;      /* this rank's, for SENNIT_PREMUL_SUM */
  int64_t device;     /* SENNIT_HOST, or the CUDA device of all the call's buffers */
  void* stream;       /* a cudaStream_t */
} sennit_call_options;
#define SENNIT_CALL_OPTIONS_INIT {sizeof(sennit_call_options), 0, 1.0, SENNIT_HOST, NULL}

typedef struct sennit_message_info {
  size_t size;
  int64_t tag;
  size_t count;
  int source;
  sennit_dtype dtype;
  int64_t on_device;
} sennit_message_info;
#define SENNIT_MESSAGE_INFO_INIT {sizeof(sennit_message_info), 0, 0, 0, 0, 0}

/* Keys and values that all ranks can see. Both functions return zero, unless the store has failed.
   `get` waits for up to `patience_ms`, and leaves `*value` null if the key has not appeared. A value
   must stay valid until the store's next call. */
typedef struct sennit_store {
  size_t size;
  void* context;
  int (*set)(void* context, const char* key, const void* value, size_t length);
  int (*get)(void* context, const char* key, int64_t patience_ms, const void** value, size_t* length);
} sennit_store;
#define SENNIT_STORE_INIT {sizeof(sennit_store), NULL, NULL, NULL}
/* clang-format on */

/* Making a group. After a failure, `*group` is NULL. */
SENNIT_C_API sennit_status sennit_group_from_environment(sennit_group** group);
SENNIT_C_API sennit_status sennit_group_from_environment_with(const sennit_group_options* options,
                                                              sennit_group** group);
SENNIT_C_API sennit_status sennit_group_from_address(const char* address, int rank, int size,
                                                     const sennit_group_options* options,
                                                     sennit_group** group);
SENNIT_C_API sennit_status sennit_group_from_store(const sennit_store* store, int rank, int size,
                                                   const sennit_group_options* options,
                                                   sennit_group** group);
/* The text stays valid until this thread asks again. */
SENNIT_C_API sennit_status sennit_own_handle(const char** handle);
SENNIT_C_API sennit_status sennit_group_from_handles(const char* const* handles, size_t count,
                                                     int64_t epoch,
                                                     const sennit_group_options* options,
                                                     sennit_group** group);
SENNIT_C_API sennit_status sennit_subgroup(sennit_group* parent, const int* ranks, size_t count,
                                           const sennit_group_options* options,
                                           sennit_group** group);

SENNIT_C_API int sennit_rank(const sennit_group* group); /* -1 for NULL */
SENNIT_C_API int sennit_size(const sennit_group* group); /* 0 for NULL */
SENNIT_C_API sennit_status sennit_group_set_timeout(sennit_group* group, int64_t timeout_ms);
/* Returns the group's failure, or SENNIT_OK. */
SENNIT_C_API sennit_status sennit_group_error(const sennit_group* group);
/* Fails the group on every member, which ends other threads' calls. It must still be closed. */
SENNIT_C_API void sennit_group_abort(sennit_group* group);
/* Leaves the group and frees it. No other thread may be using it, but its works may outlive it. */
SENNIT_C_API void sennit_group_close(sennit_group* group);

/* Calls. If `work` is NULL a call blocks. Otherwise it returns at once, and its buffers must stay
   valid until `*work` is done. After a failure, `*work` is NULL.

   Where a call has a part for each rank, they lie side by side, and `count` is that of one part.
   The root's parts are not used on other ranks, which may pass NULL. */
SENNIT_C_API sennit_status sennit_all_reduce(sennit_group* group, void* data, size_t count,
                                             sennit_dtype dtype, sennit_op op,
                                             const sennit_call_options* options,
                                             sennit_work** work);
SENNIT_C_API sennit_status sennit_all_reduce_into(sennit_group* group, const void* input,
                                                  void* output, size_t count, sennit_dtype dtype,
                                                  sennit_op op, const sennit_call_options* options,
                                                  sennit_work** work);
SENNIT_C_API sennit_status sennit_scan(sennit_group* group, void* data, size_t count,
                                       sennit_dtype dtype, sennit_op op,
                                       const sennit_call_options* options, sennit_work** work);
SENNIT_C_API sennit_status sennit_exclusive_scan(sennit_group* group, void* data, size_t count,
                                                 sennit_dtype dtype, sennit_op op,
                                                 const sennit_call_options* options,
                                                 sennit_work** work);
SENNIT_C_API sennit_status sennit_reduce(sennit_group* group, void* data, size_t count,
                                         sennit_dtype dtype, sennit_op op, int root,
                                         const sennit_call_options* options, sennit_work** work);
SENNIT_C_API sennit_status sennit_reduce_scatter(sennit_group* group, const void* input,
                                                 void* output, size_t count, sennit_dtype dtype,
                                                 sennit_op op, const sennit_call_options* options,
                                                 sennit_work** work);
SENNIT_C_API sennit_status sennit_broadcast(sennit_group* group, void* data, size_t count,
                                            sennit_dtype dtype, int root,
                                            const sennit_call_options* options, sennit_work** work);
SENNIT_C_API sennit_status sennit_all_gather(sennit_group* group, const void* input, void* output,
                                             size_t count, sennit_dtype dtype,
                                             const sennit_call_options* options,
                                             sennit_work** work);
SENNIT_C_API sennit_status sennit_gather(sennit_group* group, const void* input, void* output,
                                         size_t count, sennit_dtype dtype, int root,
                                         const sennit_call_options* options, sennit_work** work);
SENNIT_C_API sennit_status sennit_scatter(sennit_group* group, const void* input, void* output,
                                          size_t count, sennit_dtype dtype, int root,
                                          const sennit_call_options* options, sennit_work** work);
SENNIT_C_API sennit_status sennit_all_to_all(sennit_group* group, const void* input, void* output,
                                             size_t count, sennit_dtype dtype,
                                             const sennit_call_options* options,
                                             sennit_work** work);
SENNIT_C_API sennit_status sennit_barrier(sennit_group* group, const sennit_call_options* options,
                                          sennit_work** work);

/* The same, with parts that lie anywhere and may differ in length. A list has one for each rank,
   and is read only until the function returns. `count` is that of the call's single buffer. */
typedef struct sennit_part {
  const void* data; /* written, if it is an output */
  size_t count;
} sennit_part;

SENNIT_C_API sennit_status sennit_reduce_scatter_parts(
    sennit_group* group, const sennit_part* inputs, void* output, size_t count, sennit_dtype dtype,
    sennit_op op, const sennit_call_options* options, sennit_work** work);
SENNIT_C_API sennit_status sennit_all_gather_parts(sennit_group* group, const void* input,
                                                   const sennit_part* outputs, size_t count,
                                                   sennit_dtype dtype,
                                                   const sennit_call_options* options,
                                                   sennit_work** work);
SENNIT_C_API sennit_status sennit_gather_parts(sennit_group* group, const void* input,
                                               const sennit_part* outputs, size_t count,
                                               sennit_dtype dtype, int root,
                                               const sennit_call_options* options,
                                               sennit_work** work);
SENNIT_C_API sennit_status sennit_scatter_parts(sennit_group* group, const sennit_part* inputs,
                                                void* output, size_t count, sennit_dtype dtype,
                                                int root, const sennit_call_options* options,
                                                sennit_work** work);
SENNIT_C_API sennit_status sennit_all_to_all_parts(sennit_group* group, const sennit_part* inputs,
                                                   const sennit_part* outputs, sennit_dtype dtype,
                                                   const sennit_call_options* options,
                                                   sennit_work** work);

SENNIT_C_API sennit_status sennit_send(sennit_group* group, const void* data, size_t count,
                                       sennit_dtype dtype, int destination, int64_t tag,
                                       const sennit_call_options* options, sennit_work** work);
/* To learn the source or the tag, ask for a work. */
SENNIT_C_API sennit_status sennit_recv(sennit_group* group, void* data, size_t count,
                                       sennit_dtype dtype, int source, int64_t tag,
                                       const sennit_call_options* options, sennit_work** work);
/* Returns SENNIT_STILL_PENDING if no such message has come in time. */
SENNIT_C_API sennit_status sennit_probe(sennit_group* group, int source, int64_t tag,
                                        int64_t timeout_ms, sennit_message_info* info);

/* Works. */
SENNIT_C_API int sennit_work_done(const sennit_work* work);
/* Returns the call's failure, or SENNIT_OK if it is pending or has succeeded. */
SENNIT_C_API sennit_status sennit_work_error(const sennit_work* work);
SENNIT_C_API int sennit_work_source(const sennit_work* work);
SENNIT_C_API int64_t sennit_work_tag(const sennit_work* work);
SENNIT_C_API sennit_status sennit_work_wait(sennit_work* work);
SENNIT_C_API sennit_status sennit_work_wait_for(sennit_work* work, int64_t timeout_ms);
/* Gives the index of a work that has ended, well or badly. It skips those that are NULL. */
SENNIT_C_API sennit_status sennit_wait_any(sennit_work* const* works, size_t count,
                                           int64_t timeout_ms, size_t* index);
/* Within `callback`, sennit_last_error() tells of the call's failure. */
SENNIT_C_API sennit_status sennit_work_then(sennit_work* work,
                                            void (*callback)(void* context, sennit_status status),
                                            void* context);
/* This does not cancel the call. */
SENNIT_C_API void sennit_work_free(sennit_work* work);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
