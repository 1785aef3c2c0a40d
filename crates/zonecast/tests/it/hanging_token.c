/* SoftHSM2, whose C_Sign does not return while a file named `hang` exists. */

#include <dlfcn.h>
#include <unistd.h>

typedef unsigned long ulong;

/* CK_FUNCTION_LIST of PKCS#11 2.40, in which C_Sign is the 44th of 68 functions. */
enum { SIGN = 43 };
static struct list {
    unsigned char version[2];
    void *functions[68];
} wrapped;

static ulong (*real_sign)(ulong, void *, ulong, void *, ulong *);

static ulong sign(ulong session, void *data, ulong len, void *signature, ulong *signature_len) {
    while (access("hang", F_OK) == 0)
        usleep(50000);
    return real_sign(session, data, len, signature, signature_len);
}

ulong C_GetFunctionList(struct list **out) {
    void *module = dlopen("/usr/lib/softhsm/libsofthsm2.so", RTLD_NOW);
    ulong (*get_list)(struct list **) = dlsym(module, "C_GetFunctionList");
    ulong result = get_list(out);
    wrapped = **out;
    real_sign = wrapped.functions[SIGN];
    wrapped.functions[SIGN] = sign;
    *out = &wrapped;
    return result;
}
