/* The PKCS#11 module MODULE, slowed so that each signature takes a millisecond. */

#include <dlfcn.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <time.h>

/* CK_FUNCTION_LIST of PKCS#11 2.40: a version, then the functions in the standard's order. */
enum { FUNCTIONS = 68, SIGN = 43, CKR_OK = 0, CKR_GENERAL_ERROR = 5 };
struct list {
    unsigned char version[2];
    void *functions[FUNCTIONS];
};
typedef unsigned long ulong;

static struct list slowed;
static ulong (*real_sign)(ulong, void *, ulong, void *, ulong *);

static ulong sign(ulong session, void *data, ulong len, void *signature, ulong *signature_len) {
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    due.tv_nsec += 1000000;
    due.tv_sec += due.tv_nsec / 1000000000;
    due.tv_nsec %= 1000000000;
    ulong result = real_sign(session, data, len, signature, signature_len);
    /* Without a buffer, the call only asks for the length. */
    if (signature != NULL) {
        prctl(PR_SET_TIMERSLACK, 1);
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    }
    return result;
}

ulong C_GetFunctionList(struct list **out) {
    void *module = dlopen(MODULE, RTLD_NOW);
    ulong (*get)(struct list **) = module ? dlsym(module, "C_GetFunctionList") : NULL;
    struct list *real;
    if (get == NULL || get(&real) != CKR_OK)
        return CKR_GENERAL_ERROR;
    slowed = *real;
    real_sign = real->functions[SIGN];
    slowed.functions[SIGN] = sign;
    *out = &slowed;
    return CKR_OK;
}
