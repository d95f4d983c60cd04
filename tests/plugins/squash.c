/* The operator Squash, x / (1 + |x|), as a library for ONNX Runtime or for TensorRT's double. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#ifdef FOR_TENSORRT
/* A real plugin too registers itself as its library loads. */
__attribute__((constructor)) static void announce(void) { setenv("PLUGIN_Squash", "Softsign", 1); }
int build = FOR_TENSORRT;
#else

/* ONNX Runtime's wheel has no header. Its C API is a table of functions whose places never move. */
enum {
    CREATE_DOMAIN = 26, ADD_TO_DOMAIN = 27, ADD_DOMAIN = 28, DATA = 51, RANK = 61, SIZES = 62,
    COUNT = 64, DESCRIBE = 65, INPUT = 90, OUTPUT = 91, RELEASE_DESCRIPTION = 99
};
static void *const *api;
#define CALL(place, types, ...) ((void *(*)types)api[place])(__VA_ARGS__)
typedef void *Any;

static void compute(Any kernel, Any context) {
    Any input, output, description;
    size_t rank, count;
    int64_t sizes[8];
    float *x, *y;
    CALL(INPUT, (Any, size_t, Any), context, 0, &input);
    CALL(DESCRIBE, (Any, Any), input, &description);
    CALL(RANK, (Any, Any), description, &rank);
    CALL(SIZES, (Any, Any, size_t), description, sizes, rank);
    CALL(COUNT, (Any, Any), description, &count);
    CALL(RELEASE_DESCRIPTION, (Any), description);
    CALL(OUTPUT, (Any, size_t, Any, size_t, Any), context, 0, sizes, rank, &output);
    CALL(DATA, (Any, Any), input, &x);
    CALL(DATA, (Any, Any), output, &y);
    for (size_t i = 0; i < count; i++) y[i] = x[i] / (FOR_ONNX_RUNTIME + fabsf(x[i]));
}

static Any create(Any op, Any table, Any info) { return op; }
static void destroy(Any kernel) {}
static const char *name(Any op) { return "Squash"; }
static const char *provider(Any op) { return NULL; }
static int is_float(Any op, size_t index) { return 1; }
static int is_required(Any op, size_t index) { return 0; }
static size_t one(Any op) { return 1; }

static struct {
    uint32_t version;
    Any functions[32];
} squash = {8, {create, name, provider, is_float, one, is_float, one, compute, destroy,
                is_required, is_required}};

Any RegisterCustomOps(Any options, Any (*const *base)(uint32_t)) {
    Any domain;
    api = base[0](1);
    CALL(CREATE_DOMAIN, (const char *, Any), "vendor", &domain);
    CALL(ADD_TO_DOMAIN, (Any, Any), domain, &squash);
    return CALL(ADD_DOMAIN, (Any, Any), options, domain);
}
#endif
