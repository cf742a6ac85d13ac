from dataclasses import replace

import numpy as np
import pytest

from mink_core.geometry.transforms import make_yaw_transform, transform_points
from mink_core.scan import Scan
from mink_core.simulation import simulate_sequence
from mink_flow import InputError


@pytest.fixture(scope="module")
def drive(street):
    return simulate_sequence(3, 3, street)


@pytest.fixture(scope="module")
def scans(drive):
    return [Scan(scan.points, scan.time) for scan in (drive[0].source, *(pair.target for pair in drive))]


def test_stream_keeps_object_ids_and_encodes_each_scan_once(estimator, drive, scans):
    calls = []
    with estimator.network.background.backbone.register_forward_hook(lambda *_: calls.append(1)):
        results = list(estimator.stream(scan.points for scan in scans))
    assert (len(results), len(calls)) == (3, 4)
    ids_per_instance = {}
    for pair, result in zip(drive, results, strict=True):
        assert len({rigid_object.id for rigid_object in result.objects}) == len(result.objects)
        for rigid_object in result.objects:
            if rigid_object.dynamic and rigid_object.point_count > 100:
                instance = np.bincount(pair.source.instances[result.object_id == rigid_object.id]).argmax()
                ids_per_instance.setdefault(instance, []).append(rigid_object.id)
    complete_tracks = [ids for ids in ids_per_instance.values() if len(ids) == 3]
    assert complete_tracks
    assert all(len(set(ids)) == 1 for ids in complete_tracks)


def test_scan_times_replace_dt_and_poses_give_ego_motion(estimator, drive):
    (result,) = estimator.stream([drive[0].source, drive[0].target], dt=1.0)
    assert result.dt == pytest.approx(0.1)
    np.testing.assert_allclose(result.ego_motion, drive[0].ego_motion, atol=1e-9)


def test_stream_resets_tracks_after_gap(estimator, scans):
    later_scans = [replace(scan, time=scan.time + 60) for scan in scans[2:]]
    before, across, after = estimator.stream([*scans[:2], *later_scans])
    assert np.isnan(across.flow).all()
    assert len(across.flow) == len(scans[1].points)
    assert not {rigid_object.id for rigid_object in before.objects} & {
        rigid_object.id for rigid_object in after.objects
    }
    np.testing.assert_array_equal(after.flow, next(estimator.stream(later_scans)).flow)


def test_stream_rejects_decreasing_time(estimator, scans):
    with pytest.raises(InputError, match=r"Scan 1 has the time .* not after"):
        list(estimator.stream(scans[1::-1]))


def test_fewer_than_two_scans_give_no_result(estimator, scans):
    assert list(estimator.stream([])) == list(estimator.stream(scans[:1])) == []


def test_reused_input_buffer_gives_same_flow(estimator, scans):
    clouds = [scan.points[:30_000] for scan in scans[:2]]

    def iterate_refilled_buffer():
        buffer = np.empty_like(clouds[0])
        for cloud in clouds:
            buffer[:] = cloud
            yield buffer

    np.testing.assert_array_equal(
        next(estimator.stream(iterate_refilled_buffer())).flow, next(estimator.stream(clouds)).flow
    )


@pytest.mark.parametrize("second_from_first", [make_yaw_transform(0, (0, 0.8, 0)), make_yaw_transform(0.15)])
def test_stream_reports_two_interleaved_sensors(estimator, scans, second_from_first):
    interleaved = [
        transform_points(second_from_first, scan.points) if index % 2 else scan.points
        for index, scan in enumerate(scans)
    ]
    *_, last = estimator.stream(interleaved)
    assert "two sensors seem to be interleaved" in last.problem
    assert np.isnan(last.flow).all()


@pytest.mark.parametrize("indices", [(0, 1, 2, 3), (0, 1, 0, 1, 0)], ids=["drive", "replayed loop"])
def test_stream_of_one_sensor_reports_no_problem(estimator, scans, indices):
    results = list(estimator.stream(scans[index].points for index in indices))
    assert [(result.known, result.problem) for result in results] == [(True, "")] * (len(indices) - 1)


@pytest.mark.parametrize("release", ["current", "0.2.0"])
def test_restored_stream_continues_exactly(estimator, scans, release):
    stream, restored = estimator.open_stream(), estimator.open_stream()
    for scan in scans[:2]:
        stream.push(scan, "scan")
    state = stream.get_state()
    if release == "0.2.0":
        stream_keys = ("placement", "last_step", "last_motion")
        tracker_keys = ("places", "place_object", "ids", "velocities", "variances", "moving", "next_id")
        state = {key: state[key] for key in stream_keys + tracker_keys}
    restored.restore_state(state, scans[1], "scan")
    for scan in scans[2:]:
        actual, expected = restored.push(scan, "scan"), stream.push(scan, "scan")
        assert expected.known
        np.testing.assert_array_equal(actual.flow, expected.flow)
        np.testing.assert_array_equal(actual.object_id, expected.object_id)
