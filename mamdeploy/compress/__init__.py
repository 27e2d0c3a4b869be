"""Making a graph smaller: lossless clean-up, pruning with recovery, and int8."""

from mamdeploy.compress.calibration import Probe, Progress
from mamdeploy.compress.cleanup import remove_idle_neurons
from mamdeploy.compress.pipeline import Compression, Compressor
from mamdeploy.compress.search import compress, split_samples
from mamdeploy.compress.settings import SCORES, Metric, Settings, parse_share

__all__ = [
    "SCORES",
    "Compression",
    "Compressor",
    "Metric",
    "Probe",
    "Progress",
    "Settings",
    "compress",
    "parse_share",
    "remove_idle_neurons",
    "split_samples",
]
