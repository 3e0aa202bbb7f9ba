"""Read what any release stored as today's schema. Each module converts one format to the next."""

from typing import Any

from pipeline.record.files import Arrays
from pipeline.record.migrations import format1, format2, model1
from pipeline.record.schema import Arm, Metadata, Plan, Trial


def read_plan(plan: dict[str, Any], version: int) -> Plan:
    if version < 2:
        plan = format1.upgrade_plan(plan)
    if version < 3:
        plan = format2.upgrade_plan(plan)
    return Plan(**plan)


def read_trial(trial: dict[str, Any], arm: Arm, plan: Plan, code: format1.Code) -> Trial:
    """Read a trial of any format. One record may hold several, so its fields tell which."""
    return Trial(**format2.upgrade_trial(format1.upgrade_trial(trial, arm, plan, code), arm, plan))


def read_metadata(metadata: dict[str, Any], arm: Arm, plan: Plan, code: format1.Code) -> Metadata:
    metadata = format1.upgrade_metadata(metadata, arm, plan, code)
    return Metadata(**format2.upgrade_metadata(metadata, arm, plan))


def read_table(meta: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    return meta, format2.upgrade_table(arrays)


def read_model(meta: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Read a saved model. Its formats are counted apart, and the first stored no number."""
    return (meta, arrays) if "format" in meta else model1.upgrade(meta, arrays)
