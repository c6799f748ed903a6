/* An FMI 3 co-simulation model whose state is all global, as generated code's often is. Each step adds
   push * gain * gear * time to total. A push of 13 crashes it, -13 fails, 14 hangs, and a total of 100 ends it. */
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

enum { PUSH, GAIN, TOTAL, PAIR };
static double reals[5] = {0, 1, 0, 0, 0};
static int gear = 1;

void *fmi3InstantiateCoSimulation(void) { return reals; }

int fmi3GetFloat64(void *self, const unsigned *references, size_t count, double *values, size_t size) {
    for (size_t i = 0; i < count; i++)
        for (int entry = 0; entry <= (references[i] == PAIR); entry++) {
            if (!size--) return 3;
            *values++ = reals[references[i] + entry];
        }
    return size ? 3 : 0;
}

int fmi3SetFloat64(void *self, const unsigned *references, size_t count, const double *values) {
    for (size_t i = 0; i < count; i++) reals[references[i]] = values[i];
    return 0;
}

int fmi3SetInt32(void *self, const unsigned *references, size_t count, const int *values) {
    gear = *values;
    return 0;
}

int fmi3DoStep(void *self, double time, double step, bool unused, bool *event, bool *end, bool *early, double *last) {
    if (reals[PUSH] == 13) abort();
    while (reals[PUSH] == 14) pause();
    reals[TOTAL] += reals[PUSH] * reals[GAIN] * gear * step;
    reals[PAIR] = time;
    reals[PAIR + 1] = step;
    *end = reals[TOTAL] >= 100;
    return reals[PUSH] == -13 ? 3 : 0;
}
