/*
 * Preloaded into a server to add an offset to its wall clock. The monotonic clock is unchanged.
 *
 * Redis reads the wall clock only through gettimeofday() and time(), so clock_gettime() stays
 * available for the real time. libfaketime replaces that too, and fails to start under jemalloc.
 */

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

/* The test writes the inactive offset and then switches the index, so no read is torn. */
struct offset_file {
    int64_t offsets_ms[2];
    uint8_t active_index;
};

static const struct offset_file *offset_file;

__attribute__((constructor)) static void map_offset_file(void) {
    const char *path = getenv("ACKWELL_CLOCK_OFFSET_FILE");
    int descriptor = path ? open(path, O_RDONLY) : -1;
    void *mapping = mmap(NULL, sizeof *offset_file, PROT_READ, MAP_SHARED, descriptor, 0);
    if (mapping == MAP_FAILED) {
        perror("cannot map ACKWELL_CLOCK_OFFSET_FILE");
        _exit(1);
    }
    close(descriptor);
    offset_file = mapping;
}

static int64_t get_adjusted_time_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t time_us = (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
    if (offset_file) {
        uint8_t index = __atomic_load_n(&offset_file->active_index, __ATOMIC_ACQUIRE);
        time_us += offset_file->offsets_ms[index] * 1000;
    }
    return time_us;
}

int gettimeofday(struct timeval *result, void *time_zone) {
    (void)time_zone;
    int64_t time_us = get_adjusted_time_us();
    result->tv_sec = time_us / 1000000;
    result->tv_usec = time_us % 1000000;
    return 0;
}

time_t time(time_t *result) {
    time_t seconds = get_adjusted_time_us() / 1000000;
    if (result) {
        *result = seconds;
    }
    return seconds;
}
