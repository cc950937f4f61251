import codecs
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from numafit.formats.parsing.documents import parse_documents
from numafit.formats.parsing.yamltext import MAX_DEPTH
from numafit.model.errors import InputError

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}
POD_YAML = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n"
POD_JSON = json.dumps(POD, indent="\t")


def parse(data):
    return [document for _, document in parse_documents(data.encode() if isinstance(data, str) else data, "f")]


ONE_POD = {
    "YAML": POD_YAML,
    "a byte order mark": codecs.BOM_UTF8 + POD_YAML.encode(),
    "a byte order mark in joined files": "# first file\n---\n\ufeff" + POD_YAML,
    "CRLF": POD_YAML.replace("\n", "\r\n"),
    "PowerShell's UTF-16": POD_YAML.replace("\n", "\r\n").encode("utf-16"),
    "comments in any script": "# 节点 узел 🙂\n" + POD_YAML,
    "helm's empty documents": f"---\n# Source: a.yaml\n---\n{POD_YAML}---\n{{}}\n---\n",
    "tab-indented JSON": POD_JSON,
    "JSON in UTF-16": POD_JSON.encode("utf-16"),
    "flow style that starts like JSON": '{"apiVersion": v1, kind: Pod, metadata: {name: a},}',
    "a List": json.dumps({"kind": "List", "items": [POD]}),
    "a List in a List": json.dumps({"kind": "List", "items": [{"kind": "List", "items": [POD]}]}),
    "a PodList whose items lack kind": "apiVersion: v1\nkind: PodList\nitems:\n- metadata: {name: a}\n",
    "an empty List": f"kind: List\nitems: null\n---\n{POD_YAML}",
    "a List with a misspelt kind": json.dumps({"kind": "list", "items": [POD]}),
    "a bare array": json.dumps([POD]),
    "an overridden merge": "<<: [{kind: Node, apiVersion: v1}, {apiVersion: v2}]\nkind: Pod\nmetadata: {name: a}",
}


@pytest.mark.parametrize("data", ONE_POD.values(), ids=list(ONE_POD))
def test_reads_files_as_people_have_them(data):
    assert parse(data) == [POD]


@pytest.mark.parametrize("between", ["", "\n", "\n---\n"])
def test_reads_concatenated_json(between):
    assert parse(json.dumps(POD) + between + json.dumps(POD)) == [POD, POD]


def test_says_where_each_object_stands():
    data = f"{POD_YAML}---\n---\nkind: List\nitems: [{{kind: Pod}}, {{kind: Node}}]".encode()
    assert [where for where, _ in parse_documents(data, "pods.yaml")] == [
        "pods.yaml, document 1",
        "pods.yaml, document 3, item 1",
        "pods.yaml, document 3, item 2",
    ]


@pytest.mark.parametrize("text", ["1.10", "010", "1:30", "on", "no", "True", "2026-01-31", "1e3", "0x1F", "1_0", "="])
def test_an_unquoted_scalar_keeps_its_text(text):
    assert parse(f"{text}: {text}") == [{text: text}]


def test_unambiguous_scalars_are_typed():
    assert parse("a: [1, -2, true, false, null, ~, '1', !!str 2, !!int '3', &x 4, *x]") == [
        {"a": [1, -2, True, False, None, None, "1", "2", 3, 4, 4]}
    ]


def laughs(levels, leaf="x"):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels)]
    return "\n".join([f"a0: &a0 {leaf}", *lines])


REFUSED = {
    "a repeated key": ("a: 1\nb: 2\na: 3", "f, line 3: the key 'a' appears twice"),
    "a repeated JSON key": ('{"a": 1,\n"a": 2}', "f, line 2: the key 'a' appears twice"),
    "a repeated key in later JSON": ('{"a": 1}\n{"b": 1, "b": 2}', "f, line 2: the key 'b' appears twice"),
    "a forgotten separator": (POD_YAML * 2, "line 5: .*put a line with ---"),
    "tabs": ("a:\n\tb: 1", "line 2: .*indent with spaces"),
    "no-break spaces": ("a:\n\u00a0\u00a0b: 1", "line 2: is indented with U.00A0"),
    "no space after a colon": ("limits: {cpu:4}", "'cpu:4' is a key with no value; put a space"),
    "an unquoted CPU list in braces": ("{id: 0, cpus: 0-3,8-11}", "a comma cuts '8-11' off"),
    "a Markdown fence": (f"```yaml\n{POD_YAML}```", "line 1: .*remove the Markdown fence"),
    "a JSON comment": ('{\n// note\n"a": 1}', "remove the // or"),
    "a no-break space after a key": ("a:\u00a0b\nc: d", "retype the no-break"),
    "a template": ("a: {{ .Values.a }}", "line 1: .*render it first"),
    "an open quote": ('a: "b\nc: d\n', "from line 1 on"),
    "cut-off JSON": (POD_JSON[:-12], "line 5: is not valid JSON"),
    "a legacy encoding": (b"a: 1\n# caf\xe9\n", "line 2: .*save the file as UTF-8"),
    "a control character": ("a: 1\nb: \x1b[0m", "line 2: has a control character"),
    "half a surrogate pair": ('{"a": "\\ud800"}', "line 1: has a broken"),
    "a foreign tag": ("a: !Ref b", "has the tag '!Ref'"),
    "plain text": ("No resources found", "document 1: 'No resources found' is not an object"),
    "an alias of itself": ("a: &a [*a]", "names no complete anchor"),
    "a merge of a number": ("<<: 1", "not a mapping"),
    "an alias bomb": (laughs(30), "aliases expand to more than"),
    "many aliases of a long text": (laughs(6, "x" * 10_000), "aliases expand to more than"),
    "deep flow style": ("a: " + "[" * 1_000_000, "nested more than"),
    "deep block style": ("- " * 100_000, "nested more than"),
    "deep JSON": ('{"a":' * 100_000, "nested more than"),
    "JSON just past the depth": ('{"a":' * (MAX_DEPTH + 1) + "1" + "}" * (MAX_DEPTH + 1), "nested more than"),
    "depth built from aliases": (f"a: &a {'[' * 150}{']' * 150}\nb: {'[' * 150}*a{']' * 150}", "nested more than"),
}


@pytest.mark.parametrize(("data", "message"), REFUSED.values(), ids=list(REFUSED))
def test_refuses_with_the_place_and_the_remedy(data, message):
    with pytest.raises(InputError, match=message):
        parse(data)


@pytest.mark.parametrize("key", ['"a"', "a"], ids=["JSON", "YAML"])
def test_accepts_nesting_up_to_the_limit(key):
    assert len(parse(f"{{{key}: " * MAX_DEPTH + "1" + "}" * MAX_DEPTH)) == 1


WORDS = st.text("abc019.:-_ #'\"é", max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
)


@given(st.dictionaries(WORDS, VALUES, min_size=1, max_size=3))
def test_reads_back_what_libraries_write(document):
    assert parse(json.dumps(document)) == parse(yaml.safe_dump(document)) == [document]


@given(st.lists(st.sampled_from([*"{}[]:,\"'-?#|>%\n\t\\\0 a1", "&a ", "*a", "<<: ", "!!", "---\n", '{"'])))
def test_any_text_is_read_or_refused(pieces):
    try:
        assert all(isinstance(document, dict) for document in parse("".join(pieces)))
    except InputError as error:
        assert str(error).startswith(("f, line ", "f, document "))
