#include <stdbool.h>
#include <stdint.h>

#ifndef TILEWRIGHT_STATUS_DEFINED
#define TILEWRIGHT_STATUS_DEFINED
enum tilewright_status {
    TILEWRIGHT_OK = 0,
    TILEWRIGHT_SHAPE_ERROR = 1,  /* sizes do not fit the signature, or a `require` fails */
    TILEWRIGHT_LAYOUT_ERROR = 2, /* a pointer is null or unaligned, or a destination overlaps another tensor */
    TILEWRIGHT_BOUNDS_ERROR = 3, /* an index is outside its tensor */
    TILEWRIGHT_ASSERT_ERROR = 4, /* an `assert` fails */
    TILEWRIGHT_NO_MEMORY = 5
};

typedef struct tilewright_error {
    int line;          /* in the .tile source, or 0 */
    char message[508]; /* UTF-8, ended by a zero byte */
} tilewright_error;
#endif
