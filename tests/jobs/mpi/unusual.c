/* Unusual but legal things, in the order that the arguments give: `unusual init forks ...`.
 * It runs as one rank, prints what it sees, and writes files into its working directory. */

#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <mpi.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CALLS = 2500 }; /* which fill a segment under the smallest cap */
enum { MAX_FD = 2048, FILE_SIZE = 1 << 18 };

static atomic_int made;

static void barriers(int count) {
    for (int call = 0; call < count; call++, made++)
        MPI_Barrier(MPI_COMM_SELF);
}

static void calls(void) { barriers(CALLS); }

static void init(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    made++;
}

static void finalize(void) {
    MPI_Finalize();
    made++;
}

static void count(void) { printf("%d calls\n", made); }

static void *run(void *function) {
    ((void (*)(void))function)();
    return NULL;
}

/* Descriptors */

static int own_file(void) {
    static char data[FILE_SIZE];
    static int files;
    char name[16];
    sprintf(name, "own%d", files++);
    int fd = open(name, O_RDWR | O_CREAT, 0600);
    assert(write(fd, memset(data, 'x', sizeof data), sizeof data) == sizeof data);
    return fd;
}

/* Every file that it did not open loses its number to one of its own. MPI keeps its sockets. */
static void takes_descriptors(void) {
    struct stat status;
    int own = own_file();
    for (int fd = 3; fd < MAX_FD; fd++)
        if (fd != own && !fstat(fd, &status) && S_ISREG(status.st_mode))
            dup2(own, fd);
}

static void closes_descriptors(void) {
    struct stat status;
    for (int fd = 3; fd < MAX_FD; fd++)
        if (!fstat(fd, &status) && S_ISREG(status.st_mode))
            close(fd);
    for (int file = 0; file < 3; file++)
        own_file();
}

static void runs_out_of_descriptors(void) {
    int opened[256], count = 0;
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, before.rlim_max});
    while ((opened[count] = open("/dev/null", O_RDONLY)) >= 0)
        count++;
    calls();
    while (count--)
        close(opened[count]);
    setrlimit(RLIMIT_NOFILE, &before);
}

static void prints_next_descriptor(void) { printf("descriptor %d\n", own_file()); }

static void closes_stdout(void) { close(STDOUT_FILENO); }

static void replaces_stderr(void) {
    close(STDERR_FILENO);
    assert(own_file() == STDERR_FILENO);
}

/* Processes */

static void report_child(void) {
    int status;
    assert(wait(&status) > 0);
    printf("a child ended with %#x, and then there was %d\n", status, waitpid(-1, NULL, WNOHANG));
}

static void forks(void) {
    if (!fork()) {
        close_range(3, ~0U, 0);
        for (int file = 0; file < 3; file++)
            own_file();
        exit(3);
    }
    report_child();
}

static void forks_a_child_that_crashes(void) {
    if (!fork())
        raise(SIGSEGV);
    report_child();
}

static void runs_a_command(void) { printf("a shell ended with %#x\n", system("exit 4")); }

static void changes_folder(void) {
    mkdir("inner", 0700);
    assert(!chdir("inner"));
}

/* Signals */

static void ignore(int number) {}

static void is_interrupted(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    calls();
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

static sigjmp_buf recovery;

static void recover(int number) { siglongjmp(recovery, 1); }

static void survives_a_fault(void) {
    struct sigaction before;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = recover}, &before);
    if (!sigsetjmp(recovery, 1))
        *(volatile int *)NULL = 1;
    sigaction(SIGSEGV, &before, NULL);
    puts("recovered");
}

/* Threads and stacks */

static void has_small_threads(void) {
    pthread_t threads[3];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN);
    for (int at = 0; at < 3; at++) {
        pthread_create(&threads[at], &small, run, calls);
        pthread_join(threads[at], NULL);
    }
}

static void calls_while_cancelled(void) {
    pthread_cancel(pthread_self());
    calls();
    pthread_testcancel();
}

static void cancels_a_thread(void) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, run, calls_while_cancelled);
    pthread_join(thread, &result);
    printf("cancelled: %d, after %d calls\n", result == PTHREAD_CANCELED, made);
}

static void descend(int depth) {
    if (depth)
        descend(depth - 1);
    barriers(1);
}

static void recurses(void) { descend(500); }

/* Endings */

static void exits(void) { exit(5); }

static void exits_at_once(void) { _exit(6); }

static void execs(void) { execlp("sh", "sh", "-c", "echo replaced; exit 7", NULL); }

static void is_terminated(void) { raise(SIGTERM); }

static void aborts(void) { abort(); }

static void whole_job(void) {
    init();
    finalize();
}

static void leaves_the_job_to_a_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, run, whole_job);
    pthread_join(thread, NULL);
    pthread_exit(NULL);
}

/* For tests of the recorder's own ways */

static void counts_round_trips(void) {
    int (*round_trips)(void) = dlsym(RTLD_DEFAULT, "round_trips");
    barriers(1);
    int before = round_trips();
    barriers(1000);
    printf("%d round trips\n", round_trips() - before);
}

static void waits_to_be_told(void) {
    while (access(getenv("GO"), F_OK))
        usleep(10000);
}

#define ACTION(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} ACTIONS[] = {
    ACTION(init), ACTION(calls), ACTION(finalize), ACTION(count),
    ACTION(takes_descriptors), ACTION(closes_descriptors), ACTION(runs_out_of_descriptors),
    ACTION(prints_next_descriptor), ACTION(closes_stdout), ACTION(replaces_stderr),
    ACTION(forks), ACTION(forks_a_child_that_crashes),
    ACTION(runs_a_command), ACTION(changes_folder), ACTION(is_interrupted),
    ACTION(survives_a_fault), ACTION(has_small_threads), ACTION(cancels_a_thread),
    ACTION(recurses), ACTION(exits), ACTION(exits_at_once), ACTION(execs), ACTION(is_terminated),
    ACTION(aborts), ACTION(leaves_the_job_to_a_thread), ACTION(counts_round_trips),
    ACTION(waits_to_be_told),
};

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IONBF, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    for (char **name = argv + 1; *name; name++) {
        size_t at = 0;
        while (strcmp(*name, ACTIONS[at].name))
            assert(++at < sizeof ACTIONS / sizeof *ACTIONS);
        ACTIONS[at].run();
    }
    return 0;
}
