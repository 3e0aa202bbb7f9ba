"""The values of the setting `output`. To add one, write a Head and list it here."""

from pipeline.models.heads.gaussian import GAUSSIAN
from pipeline.models.heads.linear import LINEAR
from pipeline.models.heads.sigmoid import SIGMOID, SIGMOID_SQUARED
from pipeline.models.heads.softmax import SOFTMAX

HEADS = {head.name: head for head in (LINEAR, GAUSSIAN, SOFTMAX, SIGMOID, SIGMOID_SQUARED)}
DEFAULT_HEADS = {head.task: head for head in (LINEAR, SOFTMAX)}
