"""Scans one after another: each is encoded once, and objects keep their ids."""

import logging
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mink_core.errors import InputError
from mink_core.preprocessing.filtering import convert_to_points
from mink_core.registration.observability import scale_motion
from mink_core.scan import Scan
from mink_flow.config import MAX_DT_S
from mink_flow.ego_motion.interleaving import MOTION_COUNT, describe_alternation
from mink_flow.ego_motion.prediction import EgoMotionPrediction
from mink_flow.frames.canonical import CanonicalTransforms
from mink_flow.pipeline import EncodedFrame, Pipeline
from mink_flow.result import FlowResult
from mink_flow.tracking.tracker import Tracker

_FINGERPRINT_POINT_COUNT = 1024

_log = logging.getLogger(__name__)


class FlowStream:
    def __init__(self, pipeline: Pipeline, dt: float, checks: bool) -> None:
        self._pipeline, self._default_dt, self._checks = pipeline, dt, checks
        self._tracker = Tracker(pipeline.config.tracking)
        self._previous: EncodedFrame | None = None
        self._last_ego_motion: np.ndarray | None = None
        self._last_dt, self._velocity_age = np.inf, 0.0
        self._recent_ego_motions, self._recent_fingerprints = np.empty((0, 4, 4)), np.empty(0, np.int64)

    def iterate_results(self, scans: Iterable[Any]) -> Iterator[FlowResult]:
        """Yield a result for each consecutive pair. Only a bad first scan raises: the setup is then likely wrong."""
        previous_point_count, previous_time, problem = 0, None, ""
        for index, scan in enumerate(map(convert_to_scan, scans)):
            name = f"Scan {index}"
            dt = self._compute_dt(previous_time, scan.time, name)
            try:
                result = self.push(scan, name)
            except InputError as error:
                if not index:
                    raise
                result, problem, self._previous = None, str(error), None
            # Counted now, because the caller may refill the scan's buffer once it has the result.
            point_count = len(
                self._previous.preprocessed.input_points if self._previous else convert_to_points(scan.points, name)
            )
            if index:
                yield result or self._create_unknown_result(previous_point_count, dt, problem)
            previous_point_count, previous_time = point_count, scan.time

    def push(self, scan: Scan, name: str) -> FlowResult | None:
        """Return the flow from the previous scan, if any, to this one. A bad scan raises, and changes nothing."""
        source = self._previous
        dt = self._compute_dt(source.time if source else None, scan.time, name)
        transforms = source.canonical.transforms if source and dt <= MAX_DT_S else None
        self._previous = target = self._pipeline.encode_scan(scan, name, self._checks, transforms)
        if not source:
            return None
        point_count = len(source.preprocessed.input_points)
        if dt > MAX_DT_S:
            problem = f"{name} comes {dt:g} s after {source.name}, and flow is estimated across at most {MAX_DT_S:g} s."
            return self._create_unknown_result(point_count, dt, problem)
        if dt > self._pipeline.config.tracking.gap_factor * self._last_dt:
            self._tracker.reset_tracks()
        try:
            result = self._pipeline.estimate_flow(
                source, target, dt, self._checks, prediction=self._predict_ego_motion(dt), tracker=self._tracker
            )
        except InputError as error:
            return self._create_unknown_result(point_count, dt, str(error))
        if self._checks and (problem := self._detect_interleaving(source, target, result)):
            return self._create_unknown_result(point_count, dt, problem)
        self._last_ego_motion, self._last_dt = result.ego_motion, dt
        if result.ego_motion_predicted and not self._velocity_age:
            _log.warning(f"From {name}, the scans do not determine the ego-motion, so its last velocity is carried.")
        self._velocity_age = self._velocity_age + dt if result.ego_motion_predicted else 0.0
        return result

    def get_state(self) -> dict[str, np.ndarray]:
        """Return all that `restore_state` needs beside the last scan. Result files store these keys."""
        assert self._previous
        state = {"placement": np.array(self._previous.canonical.transforms), "last_step": np.array(self._last_dt)}
        state |= {"recent_motions": self._recent_ego_motions, "recent_fingerprints": self._recent_fingerprints}
        if self._last_ego_motion is not None:
            state |= {"last_motion": self._last_ego_motion, "velocity_age": np.array(self._velocity_age)}
        return state | self._tracker.get_state()

    def restore_state(self, state: Mapping[str, np.ndarray], scan: Scan, name: str) -> None:
        """Continue exactly as the stream that returned `state` after `scan` would have."""
        self._previous = self._pipeline.encode_scan(scan, name, self._checks, CanonicalTransforms(*state["placement"]))
        self._last_ego_motion, self._last_dt = state.get("last_motion"), float(state["last_step"])
        self._velocity_age = float(state.get("velocity_age", 0))
        self._recent_ego_motions = state.get("recent_motions", self._recent_ego_motions[:0])
        self._recent_fingerprints = state.get("recent_fingerprints", self._recent_fingerprints[:0])
        self._tracker.restore_state(state)

    def _predict_ego_motion(self, dt: float) -> EgoMotionPrediction | None:
        """The velocity's uncertainty grows with the time since the scans last determined it."""
        if self._last_ego_motion is None:
            return None
        config = self._pipeline.config.registration
        velocity_std = config.max_std / self._last_dt + config.acceleration_std * (self._velocity_age + dt)
        return EgoMotionPrediction(scale_motion(self._last_ego_motion, dt / self._last_dt), velocity_std * dt)

    def _detect_interleaving(self, source: EncodedFrame, target: EncodedFrame, result: FlowResult) -> str:
        """Record the pair, and return a message if the last ego-motions show two sensors."""
        self._recent_ego_motions = np.concatenate([self._recent_ego_motions, result.ego_motion[None]])[-MOTION_COUNT:]
        self._recent_fingerprints = np.append(self._recent_fingerprints, _compute_fingerprint(source))[-MOTION_COUNT:]
        is_replay = _compute_fingerprint(target) in self._recent_fingerprints
        if is_replay or len(self._recent_ego_motions) < MOTION_COUNT or not source.canonical.is_in_sensor_frame:
            return ""
        alternation = describe_alternation(self._recent_ego_motions, result.dt)
        if not alternation:
            return ""
        return (
            f"Up to {target.name}, {alternation}, so the scans of two sensors seem to be interleaved, and the earlier "
            "results are affected too; give each sensor's scans separately, or --no-checks."
        )

    def _compute_dt(self, previous_time: float | None, time: float | None, name: str) -> float:
        dt = self._default_dt if previous_time is None or time is None else float(time - previous_time)
        if not dt > 0:
            raise InputError(f"{name} has the time {time}, which is not after {previous_time}.")
        return dt

    def _create_unknown_result(self, point_count: int, dt: float, problem: str) -> FlowResult:
        _log.warning(f"No flow for a pair: {problem}")
        self._tracker.reset_tracks()
        self._last_ego_motion, self._last_dt, self._velocity_age = None, np.inf, 0.0
        return FlowResult.create_unknown(point_count, dt, problem)


def _compute_fingerprint(frame: EncodedFrame) -> int:
    """Return a checksum that recognizes a scan that is played again, as in a loop over a short recording."""
    points = frame.preprocessed.input_points
    return zlib.crc32(points[:: len(points) // _FINGERPRINT_POINT_COUNT + 1].tobytes())


def convert_to_scan(scan: Any) -> Scan:
    return scan if isinstance(scan, Scan) else Scan(scan)
