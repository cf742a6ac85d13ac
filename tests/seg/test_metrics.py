import numpy as np
import pytest
from sklearn.metrics import jaccard_score

from mink_seg import InputError
from mink_seg.evaluation.metrics import Scores, Scoring, compute_class_confusion


def test_pooled_iou_matches_scikit_learn():
    rng = np.random.default_rng(0)
    scans = [rng.integers(-1, 4, (2, count)) for count in (30, 5000)]
    scores = Scores("abcd", sum(compute_class_confusion(*scan, 4) for scan in scans), Scoring())
    labels, predicted = np.hstack(scans)
    expected = jaccard_score(labels[labels >= 0], predicted[labels >= 0], labels=range(4), average=None)
    np.testing.assert_allclose(list(scores.iou.values()), 100 * expected)


def test_class_below_min_points_is_excluded_but_counts_as_false_positives():
    scores = Scores(
        "abc", compute_class_confusion(np.array([0, 0, 0, 1]), np.array([0, 0, 0, 0]), 3), Scoring(min_points=2)
    )
    assert scores.iou == {"a": 75}


def test_scores_round_trip_through_json(tmp_path):
    scores = Scores("ab", np.array([[3, 1, 0], [0, 4, 2]]), Scoring(leave_out=("a",)))
    scores.save(tmp_path / "scores.json")
    assert Scores.load(tmp_path / "scores.json").iou == {"b": pytest.approx(400 / 7)}


@pytest.mark.parametrize("text", ["", "[]", '{"format_version": 1}', '{"format_version": 2}'])
def test_load_rejects_invalid_score_file(text, tmp_path):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(InputError, match=r"other\.json"):
        Scores.load(tmp_path / "other.json")
