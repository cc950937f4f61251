"""A pod that an API server would not store."""

from numafit.formats.annotations.markers import NOT_CREATED
from numafit.formats.parsing.schema import Document, Metadata, convert

REFUSED = "the API server would refuse it"


def refused(pod: Document, cause: str) -> Document:
    annotations = convert(pod["metadata"], Metadata, "metadata").annotations | {NOT_CREATED: f"{REFUSED}: {cause}"}
    return {**pod, "metadata": {**pod["metadata"], "annotations": annotations}}
