"""Evaluation of any scene flow estimator under the protocols of the papers and of Argoverse 2."""

from mink_flow.evaluation.accumulator import Accumulator
from mink_flow.evaluation.pairs import open_pairs, open_validation_pairs
from mink_flow.evaluation.prediction import Prediction
from mink_flow.evaluation.protocol import Protocol
from mink_flow.evaluation.report import Report
from mink_flow.evaluation.run import evaluate, score_pairs
from mink_flow.evaluation.submission import SubmissionConfig, write_submission
from mink_seg.evaluation.model_info import ModelInfo

__all__ = [
    "Accumulator",
    "ModelInfo",
    "Prediction",
    "Protocol",
    "Report",
    "SubmissionConfig",
    "evaluate",
    "open_pairs",
    "open_validation_pairs",
    "score_pairs",
    "write_submission",
]
