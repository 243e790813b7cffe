"""A run's graph as a packet: its nodes, and the template of its output. Its notes are another."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from flowkit.model.arguments import Nested, Ref, rebuilt
from flowkit.model.journal import NodeInfo, Notes
from flowkit.model.values import ValueRef
from flowkit.store.codec.records import RecordReader, RecordWriter

# This is the format. The order is that in which `NodeInfo` takes them; a new one goes last.
NODE_FIELDS = (
    "id upstream kind mapped unsafe tolerated setups inputs keyed code arguments sources stage feed"
    " signal sets_state"
)
_fields = attrgetter(*NODE_FIELDS.split())


def pack_graph(writer: RecordWriter, shape: Mapping[str, NodeInfo], output: Any) -> bytes:
    template = writer.value(_plain(output))
    return writer.pack({"nodes": list(map(_fields, shape.values())), "output": template})


def unpack_graph(reader: RecordReader) -> tuple[dict[str, NodeInfo], ValueRef]:
    """The output is left for `load_output`, since it may need unpickling."""
    shape = {row[0]: NodeInfo(*row) for row in reader.content["nodes"]}
    return shape, reader.value(reader.content["output"])


def load_output(kept: ValueRef) -> Any:
    return _template(kept.load())


def pack_notes(writer: RecordWriter, notes: Notes) -> bytes:
    return writer.pack([notes.start, notes.end, notes.save, notes.reads_time])


def unpack_notes(reader: RecordReader) -> Notes:
    return Notes(*reader.content)


def _plain(template: Any) -> list[Any]:
    """The template without classes of ours, whose pickles would tie the format to them."""
    if type(template) is Ref:
        return ["ref", template.node, *map(_plain, template.path)]
    if type(template) is Nested:
        return ["nested", rebuilt(template.container, _plain)]
    return ["value", template]


def _template(plain: list[Any]) -> Any:
    kind, content, *path = plain
    if kind == "ref":
        return Ref(content, tuple(map(_template, path)))
    return Nested(rebuilt(content, _template)) if kind == "nested" else content
