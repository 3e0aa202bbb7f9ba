from dataclasses import astuple
from enum import Enum

import numpy as np
import pytest
from analysis.cases import classification_cases, slow_vote
from hypothesis import given

from pipeline.analysis.voting import decompose_vote

Colour = Enum("Colour", ["BLUE", "GREEN", "RED"])


@pytest.mark.parametrize(
    ("patterns", "counts", "expected"),
    [
        (["011", "101", "110", "000"], [3, 3, 3, 1], (0.1, 0.4, 0.3, 0.3, 0.0)),
        (["001", "010", "100", "111"], [2, 2, 2, 4], (0.6, 0.4, -0.2, 0.0, 0.2)),
    ],
)
def test_equally_accurate_members_can_vote_well_or_badly(patterns, counts, expected):
    labels = np.repeat([list(pattern) for pattern in patterns], counts, axis=0).T
    assert astuple(decompose_vote(labels, ["1"] * 10)) == pytest.approx(expected)


@given(classification_cases())
def test_the_identities_hold_for_any_number_of_classes(case):
    labels, y = case[0][0].argmax(axis=-1), case[1]
    result = decompose_vote(labels, y)
    assert result.error == np.mean([slow_vote(row) for row in labels.T] != y)
    assert result.member_error == np.mean(labels != y)
    assert result.ambiguity == pytest.approx(result.member_error - result.error, abs=1e-10)
    assert result.ambiguity == result.good_diversity - result.bad_diversity


@given(classification_cases())
def test_two_classes_give_chens_and_brown_and_kunchevas_terms(case):
    labels, y = np.where(case[0][0, ..., 0] > 0, 1, -1), np.where(case[1] > 0, 1, -1)
    vote = np.array([slow_vote(row) for row in labels.T])
    disagreement = np.mean(labels != vote, axis=0)
    result = decompose_vote(labels, y)
    assert result.ambiguity == pytest.approx(np.mean(y / 2 * (vote - labels)), abs=1e-10)
    assert result.good_diversity == pytest.approx(np.mean(disagreement * (vote == y)))
    assert result.bad_diversity == pytest.approx(np.mean(disagreement * (vote != y)))


@pytest.mark.parametrize(
    "classes", [["a", "b", "c"], [2, 10, 11], [0.5, 1.5, 2.5], list(Colour), ["a", 1, 2]]
)
def test_labels_of_any_type_tie_to_the_first(classes):
    codes, y = np.array([[1, 2, 1], [0, 1, 1]]), np.array([0, 1, 2])
    names = np.array(classes, dtype=object)
    result = decompose_vote(names[codes].tolist(), names[y].tolist())
    assert result == decompose_vote(codes, y)
    assert result.error == pytest.approx(1 / 3)


def test_equal_numbers_are_one_label_whatever_their_type():
    assert decompose_vote([[True, False]], [1.0, 0.0]).error == 0
