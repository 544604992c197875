"""Runs conv2d, softmax and matmul on a photo, on both backends, and draws the results.

python examples/demo.py [IMAGE] [-o demo.png]
"""

import argparse
import time

import numpy as np
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from skimage import data

import tilewright as tw
from tilewright import ops

DIRECTIONS = 8


def read_photo(path):
    """A [height, width, 3] array of values from 0 to 1."""
    image = ImageOps.exif_transpose(Image.open(path)) if path else Image.fromarray(data.astronaut())
    image.thumbnail((1024, 1024))
    return np.asarray(image.convert("RGB"), np.float32) / 255


def edge_filters():
    """A 5x5 filter for an edge in each direction, and a bias that lets one more, blank filter win where none is."""
    rows, columns = np.mgrid[-2:3, -2:3]
    angles = np.arange(DIRECTIONS)[:, None, None] * 2 * np.pi / DIRECTIONS
    slopes = (columns * np.cos(angles) + rows * np.sin(angles)) * np.exp(-(rows**2 + columns**2) / 3)
    weight = np.zeros((DIRECTIONS + 1, 3, 5, 5), np.float32)
    weight[1:] = 2 * slopes[:, None]
    return weight, np.float32([4] + [0] * DIRECTIONS)


def palette():
    """White for no edge, and a hue for each direction."""
    hues = [(turn / DIRECTIONS, 1, 0.85) for turn in range(DIRECTIONS)]
    return hsv_to_rgb([(0, 0, 1), *hues]).astype(np.float32)


def timed(call, backend):
    """The result, and the best time of three calls after the first, which may compile."""
    result, seconds = call(backend=backend), []
    for _ in range(3):
        start = time.perf_counter()
        call(backend=backend)
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def on_both_backends(op, *args, **options):
    def call(backend):
        return op(*args, **options, backend=backend)

    (expected, slow), (result, fast) = timed(call, "numpy"), timed(call, "c")
    difference = np.abs(np.asarray(result) - np.asarray(expected)).max() / np.abs(expected).max()
    print(f"{op.__name__:10}{result.shape!s:18}{slow * 1e3:10.2f} ms{fast * 1e3:10.2f} ms{difference:14.1e}")
    if not difference < 1e-4:
        raise SystemExit(f"the backends disagree on {op.__name__}")
    return result


def draw(panels, path):
    figure = Figure(figsize=(4 * len(panels), 4.3), layout="constrained")
    for axes, (title, picture) in zip(figure.subplots(1, len(panels)), panels.items()):
        axes.imshow(picture, cmap="gray")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", nargs="?", help="by default, a photo that comes with scikit-image")
    parser.add_argument("-o", "--output", default="demo.png")
    args = parser.parse_args()
    try:
        photo = read_photo(args.image)
    except OSError as error:
        parser.error(f"cannot read the image: {error}")

    print(f"{'op':10}{'result':18}{'numpy':>13}{'c':>13}{'difference':>14}")
    # Naming the axes copies nothing: every op works on the channels-last pixels where they lie.
    edges = on_both_backends(ops.conv2d, tw.tensor(photo, "hwc"), *edge_filters(), padding="same")
    chances = on_both_backends(ops.softmax, edges, axis="c")
    colours = on_both_backends(ops.matmul, chances, palette())
    print("The difference is the largest between the backends, relative to the largest value.")

    panels = {
        "photo": photo,
        "conv2d: one of 8 edge filters": np.asarray(edges)[..., 1],
        "softmax: the chance of no edge": np.asarray(chances)[..., 0],
        "matmul: a colour for each direction": colours.clip(0, 1),
    }
    draw(panels, args.output)
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
