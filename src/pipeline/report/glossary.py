"""What the methods are, for a reader who is new to them, and whom to cite for each."""

from typing import NamedTuple

from pipeline.display.labels import plain
from pipeline.record.schema import MethodSpec


class Entry(NamedTuple):
    text: str  # follows the method's name
    references: tuple[str, ...] = ()


NCL = (
    "Negative correlation learning (NCL) trains the M members of an ensemble together, and "
    "rewards each for differing from their mean. λ is the strength of that reward: at 0 the "
    "members train independently, and at 1 they train as one large network."
)
BUILT_IN = {
    "ncl": Entry(
        "trains its members together by negative correlation learning",
        ("liu1999", "brown2005"),
    ),
    "independent": Entry("trains its members apart on the same rows, from different weights"),
    "bagging": Entry("trains each member apart on its own bootstrap sample", ("breiman1996",)),
    "single": Entry("is one network"),
    "pairwise": Entry("penalises the products of each member's error with the other members'"),
    "rosen": Entry(
        "trains its members in turn, with a penalty on errors that correlate with earlier ones",
        ("rosen1996",),
    ),
    "adaboost": Entry(
        "trains its members in turn by AdaBoost.R2, which stresses the rows with large errors",
        ("drucker1997",),
    ),
    "ncl-auto": Entry(
        "is negative correlation learning that sets its own λ and weight decay from short fits",
        ("liu1999",),
    ),
    "deep-ensemble": Entry(
        "trains networks apart that each predict a mean and a variance", ("lakshminarayanan2017",)
    ),
    "tabm": Entry("is TabM, whose members share their weight matrices", ("gorishniy2025",)),
}


def explained(method: MethodSpec) -> Entry:
    """A clause that begins with the method's name."""
    name = f"{method.name}, shown as {plain(method.label)}," if method.label else method.name
    if method.estimator:
        cited = ("pedregosa2011",) if method.estimator.startswith("sklearn.") else ()
        return Entry(f"{name} is the estimator {method.estimator}", cited)
    text, references = BUILT_IN.get(method.base, Entry(f"is the built-in method {method.base}"))
    if method.loss:
        sampling = "" if method.base == "ncl" else f", and otherwise as {method.base} does"
        text, references = f"trains its members on the loss {method.loss}{sampling}", ()
    member = f", with {method.network} as the member" if method.network else ""
    return Entry(f"{name} {text}{member}", references)
