/* Runs a launch record on buffers that are mapped files: aarch64_runner RECORD BUFFER...
 * In the record, a word PLACEHOLDER + n stands for the address of function n. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define REPETITIONS 3

typedef const char *(*run_function)(void *record, void **buffers, void *stream);
extern void *functions[];

static void *map_file(const char *path, size_t *size) {
    int descriptor = open(path, O_RDWR);
    *size = lseek(descriptor, 0, SEEK_END);
    return mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
}

int main(int count, char **arguments) {
    size_t size;
    uint64_t *record = map_file(arguments[1], &size);
    for (size_t i = 0; i < size / sizeof *record; i++)
        if (record[i] >> 32 == PLACEHOLDER >> 32) record[i] = (uint64_t)functions[record[i] - PLACEHOLDER];
    void *buffers[count];
    for (int i = 2; i < count; i++) buffers[i - 2] = map_file(arguments[i], &size);
    for (int i = 0; i < REPETITIONS; i++) {
        const char *error = ((run_function)record[0])(record, buffers, NULL);
        if (error) return fputs(error, stderr), 1;
    }
    return 0;
}
