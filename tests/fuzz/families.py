"""The kinds of program that the fuzzer writes."""

from random import Random

from fuzz.images import Images
from fuzz.library import Library
from fuzz.narrow import InTerms, Narrow
from fuzz.parts import Embedding, Forms
from fuzz.products import Products
from fuzz.races import Races
from fuzz.reductions import Reductions
from fuzz.statements import Statements
from fuzz.stores import Stores

RANDOM_SCHEDULES = 0.4  # their share of the programs


def _through_parts(dice):
    """A case of another family, on parts of larger tensors."""
    family = choose(dice.random.random(), [name for name in FAMILIES if name != "parts" and not name.startswith("ops")])
    _, generator, write = FAMILIES[family]
    return dice.embedded(write(generator(dice.random)))


# Each one's share of the programs, its generator, and the method that writes a case.
FAMILIES = {
    "anything": (20, Statements, Statements.kernel),
    "products": (16, Products, Products.kernel),
    "narrow": (12, Narrow, Narrow.kernel),
    "terms": (2, InTerms, InTerms.kernel),
    "quantised": (4, Narrow, Narrow.quantised),
    "long": (7, Reductions, Reductions.long),
    "deep": (4, Reductions, Reductions.deep),
    "rounded": (4, Reductions, Reductions.rounded),
    "nested": (5, Reductions, Reductions.nested),
    "atomics": (4, Reductions, Reductions.atomics),
    "transposes": (4, Stores, Stores.transposes),
    "fills": (4, Stores, Stores.fills),
    "pixels": (7, Images, Images.pixels),
    "resampled": (4, Images, Images.resampled),
    "totals": (4, Images, Images.totals),
    "stencils": (10, Images, Images.stencils),
    "lookups": (5, Images, Images.lookups),
    "recurrences": (4, Images, Images.recurrences),
    "races": (12, Races, Races.kernel),
    "parts": (10, Embedding, _through_parts),
    "forms": (8, Forms, Forms.kernel),
    "ops.conv": (8, Library, Library.forward),
    "ops.winograd": (1, Library, Library.winograd),
    "ops.backward": (4, Library, Library.backward),
    "ops.matmul": (2, Library, Library.matmul),
    "ops.linear": (2, Library, Library.linear),
    "ops.attention": (2, Library, Library.attention),
    "ops.pool": (2, Library, Library.pool),
    "ops.norm": (3, Library, Library.norm),
}


def choose(seed, names):
    return Random(f"family {seed}").choices(names, [FAMILIES[name][0] for name in names])[0]


def generate(family, seed):
    _, generator, write = FAMILIES[family]
    case = write(generator(Random(f"{family} {seed}")))
    return case._replace(schedule=seed) if Random(f"schedule {seed}").random() < RANDOM_SCHEDULES else case
