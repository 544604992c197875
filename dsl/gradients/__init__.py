"""Gradients, from IR to IR. `derivation.py` lists the steps in order."""

from tilewright.dsl.gradients.derivation import differentiate as differentiate
from tilewright.dsl.gradients.signature import gradient_signature as gradient_signature
from tilewright.dsl.gradients.signature import no_float_tensor as no_float_tensor
