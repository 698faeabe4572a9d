"""Recurrent layers, for a backend that has no kernel for them."""

from rushlight.exir.capture.substitutes import recurrent
from rushlight.exir.passes.decompositions.table import rewrite

rewrite(recurrent.rnn)(recurrent.spelled_out)
