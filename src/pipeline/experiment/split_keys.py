"""One dataset's keys about splitting, checked against each other."""

from pipeline.errors import InputError
from pipeline.experiment.config import Config, DatasetEntry, merged
from pipeline.record.schema import Splits

SPLITS_ALLOWED = 10_000


def settled_splits(config: Config, entry: DatasetEntry) -> Splits:
    """A split that the dataset settles overrides the experiment's `count` and `folds`."""
    keys, options = merged(config.splits, entry.splits), entry.model_extra or {}
    ways = {"test_path": options.get("test_path")}
    ways |= {f"splits.{name}": keys[name] for name in ("column", "time")}
    chosen = [name for name, value in ways.items() if value is not None]
    if chosen[1:]:
        raise InputError(f"give {chosen[0]} or {chosen[1]}, not both")
    if chosen and entry.splits.folds:
        raise InputError(f"splits.folds deals rows out at random, so it cannot go with {chosen[0]}")
    if keys["time"] is not None:
        if entry.group_duplicates or "group" in options:
            raise InputError("a split by time cannot keep groups or duplicates together")
        if keys["count"] * keys["test_fraction"] >= 1:
            raise InputError(
                f"{keys['count']} splits by time, each testing on {keys['test_fraction']:g} of the "
                "rows, leave none for the first to train on. Lower splits.count or "
                "splits.test_fraction"
            )
        keys["folds"] = None
    elif chosen:
        if "count" in entry.splits.model_fields_set and keys["count"] > 1:
            raise InputError(
                f"{chosen[0]} gives one split, so splits.count cannot be {keys['count']}. "
                "splits.initialisations repeats its fit"
            )
        kept = ["column", "initialisations", *(["sample", "seed"] if keys["sample"] else [])]
        keys = {name: keys[name] for name in kept}
        keys |= {"given": True, "count": 1}
    splits = Splits(**keys, group_duplicates=entry.group_duplicates)
    if splits.total > SPLITS_ALLOWED:
        raise InputError(f"splits.count gives more than {SPLITS_ALLOWED:,} splits")
    return splits
