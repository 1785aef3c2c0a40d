/* SoftHSM2, with faults that are switched on by files in the working directory:
 *
 *   hang        C_Sign does not return
 *   dead-LABEL  C_SignInit returns CKR_FUNCTION_FAILED in the token with this label
 *   hang-LABEL  C_Sign does not return in that token
 *   sessions    holds the number of sessions that may be open at once
 *   protected   the token is write-protected
 *   fail-once   holds the code that the next C_SignInit returns
 *   lost        C_SignInit returns CKR_DEVICE_ERROR until C_Finalize
 *
 * Calls that a test wants to know of are appended to the file `calls`. */

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

typedef unsigned long ulong;

/* Places in the CK_FUNCTION_LIST of PKCS#11 2.40. */
enum { FINALIZE = 1, OPEN = 12, CLOSE = 13, GET_ATTRIBUTE = 24, SIGN_INIT = 42, SIGN = 43, GENERATE = 59 };
enum { TOKEN_INFO = 6, SESSION_INFO = 15 };
enum { CKR_FUNCTION_FAILED = 6, CKR_DEVICE_ERROR = 0x30, CKR_SESSION_COUNT = 0xb1, CKR_TOKEN_WRITE_PROTECTED = 0xe2 };
enum { CKF_RW_SESSION = 2 };
enum { CKA_DECRYPT = 0x105, CKA_UNWRAP = 0x107, CKA_SIGN = 0x108, CKA_DERIVE = 0x10c };

static struct list {
    unsigned char version[2];
    void *functions[68];
} real, wrapped;

#define REAL(place, like) ((__typeof__(&like))real.functions[place])

static atomic_long open_sessions;

static int exists(const char *name) { return access(name, F_OK) == 0; }

static long number_in(const char *name, long otherwise) {
    FILE *file = fopen(name, "r");
    long number = otherwise;
    if (file) {
        if (fscanf(file, "%li", &number) != 1)
            number = otherwise;
        fclose(file);
    }
    return number;
}

/* A CK_SESSION_INFO begins with the slot, and a CK_TOKEN_INFO with the padded label. */
static int token_has_fault(ulong session, const char *fault) {
    ulong (*session_info)(ulong, void *) = real.functions[SESSION_INFO];
    ulong (*token_info)(ulong, void *) = real.functions[TOKEN_INFO];
    ulong slot[4], token[64] = {0};
    char label[33], name[64];
    if (session_info(session, slot) || token_info(slot[0], token) || sscanf((char *)token, "%32s", label) != 1)
        return 0;
    snprintf(name, sizeof name, "%s-%s", fault, label);
    return exists(name);
}

static void record(const char *call) {
    FILE *file = fopen("calls", "a");
    fprintf(file, "%s\n", call);
    fclose(file);
}

static ulong finalize(void *reserved) {
    record("finalize");
    unlink("lost");
    open_sessions = 0;
    return REAL(FINALIZE, finalize)(reserved);
}

static ulong open_session(ulong slot, ulong flags, void *application, void *notify, ulong *session) {
    if (flags & CKF_RW_SESSION && exists("protected"))
        return CKR_TOKEN_WRITE_PROTECTED;
    ulong result = CKR_SESSION_COUNT;
    long limit = number_in("sessions", 1000);
    if (++open_sessions <= limit)
        result = REAL(OPEN, open_session)(slot, flags, application, notify, session);
    else
        record("session refused");
    if (result)
        open_sessions--;
    return result;
}

static ulong close_session(ulong session) {
    ulong result = REAL(CLOSE, close_session)(session);
    open_sessions--;
    return result;
}

static ulong sign_init(ulong session, void *mechanism, ulong key) {
    long code = number_in("fail-once", 0);
    if (code && unlink("fail-once") == 0)
        return code;
    if (token_has_fault(session, "dead"))
        return CKR_FUNCTION_FAILED;
    return exists("lost") ? CKR_DEVICE_ERROR : REAL(SIGN_INIT, sign_init)(session, mechanism, key);
}

static ulong sign(ulong session, void *data, ulong len, void *signature, ulong *signature_len) {
    if (token_has_fault(session, "hang"))
        record("hanging");
    while (exists("hang") || token_has_fault(session, "hang"))
        usleep(50000);
    return REAL(SIGN, sign)(session, data, len, signature, signature_len);
}

static int is_set(ulong session, ulong object, ulong type) {
    unsigned char value = 2;
    struct { ulong type; void *value; ulong len; } attribute = {type, &value, 1};
    ulong (*get)(ulong, ulong, void *, ulong) = real.functions[GET_ATTRIBUTE];
    get(session, object, &attribute, 1);
    return value;
}

static ulong generate(ulong session, void *mechanism, void *public, ulong public_len, void *private,
                      ulong private_len, ulong *public_key, ulong *key) {
    ulong result = REAL(GENERATE, generate)(session, mechanism, public, public_len, private, private_len,
                                            public_key, key);
    char call[64];
    snprintf(call, sizeof call, "sign=%d decrypt=%d unwrap=%d derive=%d", is_set(session, *key, CKA_SIGN),
             is_set(session, *key, CKA_DECRYPT), is_set(session, *key, CKA_UNWRAP),
             is_set(session, *key, CKA_DERIVE));
    record(call);
    return result;
}

ulong C_GetFunctionList(struct list **out) {
    void *module = dlopen("/usr/lib/softhsm/libsofthsm2.so", RTLD_NOW);
    ulong (*get_list)(struct list **) = dlsym(module, "C_GetFunctionList");
    ulong result = get_list(out);
    wrapped = real = **out;
    wrapped.functions[FINALIZE] = finalize;
    wrapped.functions[OPEN] = open_session;
    wrapped.functions[CLOSE] = close_session;
    wrapped.functions[SIGN_INIT] = sign_init;
    wrapped.functions[SIGN] = sign;
    wrapped.functions[GENERATE] = generate;
    *out = &wrapped;
    return result;
}
