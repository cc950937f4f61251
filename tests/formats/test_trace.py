import gzip
import math

import pytest

from numafit.formats.trace import MAX_LINES, MAX_NODES, Size, TracePod, read_nodes, read_trace
from numafit.model.errors import InputError

HEADER = "name,cpu_milli,memory_mib,gpu,created_s,deleted_s\n"
CLEAN = HEADER + "café,3152,5600,1,0,90.5\nweb,12000,1024,0,7,\n"
PODS = [TracePod(Size(4, 5600, 1), 0, 90.5), TracePod(Size(12, 1024, 0), 7, math.inf)]

SAVED = {
    "clean": CLEAN.encode(),
    "a byte order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR alone": CLEAN.replace("\n", "\r").encode(),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252 with semicolons": ("sep=;\n" + CLEAN.replace(",", ";")).encode("cp1252"),
    "a title and empty rows": f"Pods in March,,\n\n{CLEAN},,,,,\n".encode(),
    "comments": f"# exported\n{CLEAN}# old,1000,64,0,0,1\n#end\n".encode(),
    "a Markdown fence": f"```csv\n{CLEAN}```\n".encode(),
    "two exports joined": CLEAN.replace("web", HEADER + "web").encode(),
    "headings as people type them": CLEAN.replace("cpu_milli", " CPU milli").replace("gpu", "GPUs").encode(),
    "the upstream headings": CLEAN.replace("gpu", "num_gpu").replace("deleted_s", "deletion_time").encode(),
    "numbers as floats": CLEAN.replace("12000", "1.2E+04").replace(",1,", ',"1.0",').encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=list(SAVED))
def test_a_trace_reads_the_same_however_it_was_saved(data):
    assert read_trace(data, "pods.csv") == PODS


def test_a_pod_takes_at_least_one_cpu_and_some_memory():
    assert read_trace(b"gpu,memory_mib,cpu_milli\n0,0,0\n", "pods.csv") == [TracePod(Size(1, 1, 0))]


BAD_TRACES = {
    "empty": (" \n", "pods.csv: is empty"),
    "no rows": (HEADER, "has no rows below its header"),
    "a missing column": ("cpu,memory_mib,gpu\n1,1,1\n", "has no column cpu_milli;"),
    "a column twice": ("cpu_milli,memory_mib,gpu,num_gpu\n1,1,1,2\n", "two columns for gpu"),
    "a unit": (HEADER + "a,4000,8Gi,0\n", "line 2: memory_mib is '8Gi'"),
    "a negative number": (HEADER + "a,-4000,64,0\n", "cpu_milli is '-4000'"),
    "not a number": (HEADER + "a,4000,64,0,nan\n", "created_s is 'nan'"),
    "an empty cell": (HEADER + "a,4000,,0\n", "memory_mib is empty"),
    "half a GPU": (HEADER + "a,4000,64,0.5\n", "gpu is '0.5'; write a whole number"),
    "a point between thousands": (HEADER + "a,4000,8.192,0\n", "could be 8192"),
    "a comma between thousands": (HEADER + "a,4,000,64,0,0,9\n", "has 7 values for 6 columns"),
    "a spreadsheet's error in the first column": ("cpu_milli,memory_mib,gpu\n#N/A,64,0\n", "starts with '#N/A'"),
    "a row of totals": (CLEAN + "Total,15152,6624,1\n", "line 4: looks like a row of totals"),
    "an end before the start": (HEADER + "a,4000,64,0,9,3\n", "deleted_s is 3, before created_s"),
    "an open quote": (HEADER + '"a,4000,64,0\n', "is not CSV"),
}


@pytest.mark.parametrize(("text", "message"), BAD_TRACES.values(), ids=list(BAD_TRACES))
def test_a_bad_trace_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_trace(text.encode(), "pods.csv")


def test_an_archive_is_named_as_one():
    with pytest.raises(InputError, match="is a workbook or an archive"):
        read_trace(gzip.compress(CLEAN.encode()), "pods.csv.gz")


def test_a_trace_over_the_limit_is_refused_before_any_row_is_read():
    with pytest.raises(InputError, match="limit of 1,000,000 lines"):
        read_trace((HEADER + "bad\n" * (MAX_LINES + 1)).encode(), "pods.csv")


def test_a_row_of_nodes_may_have_a_count():
    text = b"cpu_milli,memory_mib,gpu,count\n63500,1024,8,2\n4000,512,0,0\n"
    assert read_nodes(text, "nodes.csv") == [Size(63, 1024, 8)] * 2


BAD_NODES = {
    "cores for millicores": ("64,1024,0,1", "cpu_milli is 64; write millicores"),
    "bytes for MiB": ("64000,274877906944,0,1", "write the node's memory in MiB"),
    "too many GPUs": ("64000,1024,2000,1", "write at most 1024"),
    "no node": ("64000,1024,0,0", "every count is 0"),
    "too many nodes": (f"64000,1024,0,{MAX_NODES + 1}", "limit of 50,000 nodes"),
}


@pytest.mark.parametrize(("row", "message"), BAD_NODES.values(), ids=list(BAD_NODES))
def test_a_bad_list_of_nodes_is_refused_with_its_cause(row, message):
    with pytest.raises(InputError, match=message):
        read_nodes(f"cpu_milli,memory_mib,gpu,count\n{row}\n".encode(), "nodes.csv")
