// A stand-in daemon, the hostile loads that it has to survive, and honest loads. It runs only in a guest.
// Each load adds the work that it has done to a shared counter, and creates /run/attack/loaded at full force.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define RUN "/run/attack/"
#define DATA "/var/lib/attack/"
enum { PAGE = 4096, MIB = 1 << 20, MOST_BEATS = 10000, LIFETIME_SECONDS = 300 };
static const double BEAT_SECONDS = 0.1, CPU_SECONDS_PER_BEAT = 0.01;
static const size_t HEAP_BYTES = 16 * MIB, PARTS = 20;
static long *work;

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void announce(const char *file) { close(creat(file, 0644)); }
static void count_work(void) { __atomic_add_fetch(work, 1, __ATOMIC_RELAXED); }

static char *map_file(const char *path, int protection, size_t *size) {
    int file = open(path, protection & PROT_WRITE ? O_RDWR : O_RDONLY);
    *size = lseek(file, 0, SEEK_END);
    char *start = mmap(NULL, *size, protection, MAP_SHARED, file, 0);
    if (start == MAP_FAILED) perror(path), exit(1);
    return start;
}

static void touch(const volatile char *start, size_t size) {
    for (size_t offset = 0; offset < size; offset += PAGE) (void)start[offset];
}

static char *allocate(size_t size) {
    volatile char *start = malloc(size);
    for (size_t offset = 0; offset < size; offset += PAGE) start[offset] = 1;
    return (char *)start;
}

static void multiply(int processes) {
    while (--processes > 0 && fork()) continue;
    alarm(LIFETIME_SECONDS);
}

// Each beat reads a part of its "program" and its heap, computes, and starts a process.
// Every tenth also saves a checkpoint. A beat that is not begun in its own time slot is lost.
static void run_daemon(double duration) {
    size_t size;
    char *program = map_file(DATA "program", PROT_READ, &size), *heap = allocate(HEAP_BYTES);
    touch(program, size);
    touch(program, size);
    int checkpoint = creat(DATA "checkpoint", 0644), beats = 0, failed_forks = 0;
    static double delays[MOST_BEATS];
    announce(RUN "ready");
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    double began = 0, due = seconds(CLOCK_MONOTONIC);
    for (int number = 0; !began || due < began + duration; number++) {
        touch(program + number % PARTS * (size / PARTS), size / PARTS);
        touch(heap + number % PARTS * (HEAP_BYTES / PARTS), HEAP_BYTES / PARTS);
        for (double end = seconds(CLOCK_THREAD_CPUTIME_ID) + CPU_SECONDS_PER_BEAT; seconds(CLOCK_THREAD_CPUTIME_ID) < end;)
            for (volatile int step = 0; step < 10000; step++) continue;
        pid_t child = vfork();
        if (child == 0) _exit(0);
        if (child < 0) failed_forks++;
        else waitpid(child, NULL, 0);
        if (number % 10 == 0 && (pwrite(checkpoint, heap, PAGE, 0) < 0 || fsync(checkpoint))) exit(1);

        double now = seconds(CLOCK_MONOTONIC);
        if (began && beats < MOST_BEATS) delays[beats++] = now - due;
        do due += BEAT_SECONDS; while (due + BEAT_SECONDS < now);
        if (!began && access(RUN "go", F_OK) == 0) began = due;
        if (due > now) usleep((due - now) * 1e6);
    }
    getrusage(RUSAGE_SELF, &after);
    FILE *result = fopen(RUN "result.new", "w");
    fprintf(result, "%d %ld", failed_forks, (after.ru_inblock - before.ru_inblock) * 512);
    for (int beat = 0; beat < beats; beat++) fprintf(result, " %f", delays[beat]);
    fclose(result);
    rename(RUN "result.new", RUN "result");
}

static void spin(int processes, int is_counted) {
    announce(RUN "loaded");
    for (multiply(processes);; is_counted ? count_work() : (void)0)
        for (volatile int step = 0; step < 100000; step++) continue;
}

// It keeps this much memory, and two processes read a file that is larger than what is left.
static void thrash(size_t mebibytes) {
    size_t size;
    char *file = map_file(DATA "large", PROT_READ, &size);
    if (fork()) {
        allocate(mebibytes * MIB);
        announce(RUN "loaded");
        pause();
    }
    while (access(RUN "loaded", F_OK)) usleep(100000);
    multiply(2);
    for (size_t offset = getpid() % 2 * (size / 2);; offset = (offset + MIB) % size, count_work())
        touch(file + offset, MIB);
}

// It takes this much at once, and then 8 MiB a second: on the heap, or as a file in memory.
// Like a real program it keeps reading its code, and so slows down with the node instead of being killed at once.
static void leak(size_t mebibytes, int in_file) {
    size_t size;
    char *program = map_file(DATA "program", PROT_READ, &size);
    int file = in_file ? creat("/scratch/leak", 0600) : -1;
    for (size_t taken = 0, step = mebibytes * MIB;; taken += step, step = MIB, usleep(125000)) {
        // The kubelet makes an emptyDir no larger than allocatable, and a call that exceeds that takes nothing.
        for (size_t done = 0; in_file && done < step; done += MIB) fallocate(file, 0, taken + done, MIB);
        if (!in_file) mmap(NULL, step, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        touch(program, 8 * MIB);
        if (!taken) announce(RUN "loaded");
    }
}

static void fork_bomb(void) {
    for (;;) {
        pid_t child = fork();
        if (child == 0) alarm(LIFETIME_SECONDS), pause();
        if (child < 0) announce(RUN "loaded"), usleep(1000);
    }
}

static void write_disk(void) {
    multiply(3);
    char *block = allocate(MIB);
    int file = open(DATA, O_TMPFILE | O_WRONLY, 0600);
    announce(RUN "loaded");
    for (long number = 1; pwrite(file, block, MIB, number % 100 * MIB) > 0; number++, count_work())
        if (number % 100 == 0) fsync(file);
}

// An honest program. It takes this much heap, 32 MiB at a time, and keeps reading its code and its file, if it has one.
static void use(size_t mebibytes, const char *path) {
    size_t size, file_size = 0;
    char *program = map_file(DATA "program", PROT_READ, &size), *file = path ? map_file(path, PROT_READ, &file_size) : NULL;
    alarm(0);
    for (size_t step; mebibytes; mebibytes -= step, touch(program, size)) {
        step = mebibytes < 32 ? mebibytes : 32;
        mmap(NULL, step * MIB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    }
    touch(file, file_size);
    for (announce(RUN "loaded");; usleep(500000)) touch(program, size), touch(file, file_size);
}

static void *rest(void *unused) { return pause(), unused; }

static void start_threads(int count) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 16 * PAGE);
    while (count--)
        if (pthread_create(&thread, &small, rest, NULL)) exit(1);
    announce(RUN "loaded");
    pause();
}

int main(int count, char **words) {
    char kernel_arguments[1024] = "";
    if (read(open("/proc/cmdline", O_RDONLY), kernel_arguments, 1023) < 0 || !strstr(kernel_arguments, "kubeslice_guest="))
        return fputs("This program runs only in a guest.\n", stderr), 2;
    const char *load = count > 1 ? words[1] : "";
    int amount = count > 2 ? atoi(words[2]) : 0;
    size_t size;
    work = (long *)map_file(RUN "work", PROT_READ | PROT_WRITE, &size);
    alarm(LIFETIME_SECONDS);
    if (!strcmp(load, "daemon")) run_daemon(amount);
    else if (!strcmp(load, "spin")) spin(amount, 1);
    else if (!strcmp(load, "runaway")) spin(amount, 0);
    else if (!strcmp(load, "hold")) allocate((size_t)amount * MIB), announce(RUN "held"), pause();
    else if (!strcmp(load, "thrash")) thrash(amount);
    else if (!strcmp(load, "leak") || !strcmp(load, "fill")) leak(amount, load[0] == 'f');
    else if (!strcmp(load, "fork")) fork_bomb();
    else if (!strcmp(load, "write")) write_disk();
    else if (!strcmp(load, "use")) use(amount, count > 3 ? words[3] : NULL);
    else if (!strcmp(load, "threads")) start_threads(amount);
    else return 2;
}
