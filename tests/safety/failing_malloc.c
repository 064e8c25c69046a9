/* Preloaded, this makes large allocations fail on request. It needs glibc. */
#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>

/* Python and NumPy do not survive every failure of a smaller one. */
enum { LARGE = 4096 };

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

/* The large allocations that will still succeed; it goes below zero by one for each refusal. */
atomic_long allocations_left = 1L << 62;

static int refuses(size_t size) {
  if (size < LARGE || atomic_fetch_sub(&allocations_left, 1) > 0) return 0;
  errno = ENOMEM;
  return 1;
}

void *malloc(size_t size) { return refuses(size) ? NULL : __libc_malloc(size); }
void *calloc(size_t n, size_t size) { return refuses(n * size) ? NULL : __libc_calloc(n, size); }
void *realloc(void *old, size_t size) { return refuses(size) ? NULL : __libc_realloc(old, size); }
void *aligned_alloc(size_t alignment, size_t size) {
  return refuses(size) ? NULL : __libc_memalign(alignment, size);
}
