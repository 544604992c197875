/* Calls an exported kernel. From this folder:
 *
 *     tilewright export blur.tile blur -o build
 *     cc -O2 -Wall -I build main.c build/blur.c -o build/main -lm -pthread && build/main
 */
#include <stdio.h>
#include <stdlib.h>

#include "blur.h"

int main(void) {
    const float image[2][6] = {{0, 0, 4, 0, 0, 8}, {1, 2, 3, 4, 5, 6}};
    const float taps[3] = {1, 2, 1};
    const int64_t image_shape[2] = {2, 6}, taps_shape[1] = {3};
    const float gain = 0.25f;
    tilewright_error error;

    int64_t y_shape[2];
    if (blur_shapes(image_shape, taps_shape, gain, y_shape, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    float *y = malloc(y_shape[0] * y_shape[1] * sizeof *y);
    if (blur_run(image[0], image_shape, taps, taps_shape, gain, y, y_shape, 0, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    for (int64_t i = 0; i < y_shape[0]; i++)
        for (int64_t q = 0; q < y_shape[1]; q++) printf("%g%c", y[i * y_shape[1] + q], q + 1 < y_shape[1] ? ' ' : '\n');

    /* Sizes are checked before any element is touched. */
    const int64_t too_narrow[2] = {2, 3};
    int status = blur_run(image[0], image_shape, taps, taps_shape, gain, y, too_narrow, 0, &error);
    printf("status %d: %s\n", status, error.message);
    free(y);
    return 0;
}
