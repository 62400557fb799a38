"""Record the schema and frames of the cimcs on the path: `record_release.py CHECKOUT > X.Y.Z.json`.

The frames are those of that release's own client and server, with its example controller.
"""

import json
import runpy
import sys
import threading
from contextlib import closing
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
from msgspec import inspect

from cimcs_protocol import messages
from cimcs_protocol.schema import Record
from cimcs_protocol.wire.client.remote_machine import RemoteMachine
from cimcs_protocol.wire.client.request_channel import RequestChannel
from cimcs_protocol.wire.client.telemetry_subscriber import subscribe_to_telemetry
from cimcs_protocol.wire.codec import encode_record
from cimcs_protocol.wire.envelope import OPERATIONS, Reply, Request
from cimcs_protocol.wire.server.listener import bind_listener
from cimcs_protocol.wire.server.server import Server
from cimcs_protocol.wire.telemetry import Telemetry

BOUNDS = ("ge", "gt", "le", "lt", "min_length", "max_length")


def list_record_types(annotation):
    if not (isinstance(annotation, type) and issubclass(annotation, Record)):
        return set().union(*map(list_record_types, get_args(annotation)))
    fields = msgspec.structs.fields(annotation)
    return {annotation}.union(*(list_record_types(field.type) for field in fields))


def list_message_types():
    roots = [Request, Reply, Telemetry]
    roots += [record_type for operation in OPERATIONS.values() for record_type in operation[:2]]
    return sorted(
        set().union(*map(list_record_types, roots)), key=lambda record_type: record_type.__name__
    )


def describe_type(info):
    match info:
        case inspect.UnionType():
            return " | ".join(sorted(map(describe_type, info.types)))
        case inspect.StructType():
            return info.cls.__name__
        case inspect.LiteralType():
            return " | ".join(sorted(map(repr, info.values)))
        case inspect.VarTupleType():
            return f"list[{describe_type(info.item_type)}]"
        case inspect.DictType():
            return f"map[{describe_type(info.value_type)}]"
        case inspect.CustomType():
            return "array"
    bounds = [
        f"{name}={getattr(info, name)}" for name in BOUNDS if getattr(info, name, None) is not None
    ]
    return " ".join([type(info).__name__.removesuffix("Type").lower(), *bounds])


def describe_fields(record_type):
    """Each field's type, range and default, as text."""
    descriptions = {}
    for field in inspect.type_info(record_type).fields:
        default = field.default_factory() if callable(field.default_factory) else field.default
        suffix = "" if field.required else f" = {msgspec.json.encode(default).decode()}"
        descriptions[field.encode_name] = describe_type(field.type) + suffix
    return descriptions


def call_every_operation(machine):
    machine.describe()
    calibration = messages.Calibration(pump_threshold_word=4000.0)
    machine.configure(messages.Configure(calibration=calibration, idle=messages.IdleState()))
    columns = {"pulses": 2, "columns": np.int32([0]), "words": np.int8([[0, -100]])}
    couplings_id = machine.load(messages.Load(**columns))
    anneal = messages.Anneal(
        couplings_id=couplings_id,
        values=np.int32([20, 0]),
        reference=np.zeros(2, np.bool_),
        fields=np.int64([1000, -1000]),
        threshold=0,
        gain=0.0005,
        signed=False,
        pump=np.linspace(0, 0.9, 4),
        round_trips=60,
        capture=messages.Capture(pulses=1, every_trips=30),
    )
    machine.anneal(anneal)
    machine.load(messages.Load(**columns, couplings_id=couplings_id))
    machine.anneal(anneal)
    machine.probe(messages.Probe(pump_words=np.int16([1]), drive_words=np.int16([1, 2])))
    machine.status()
    machine.abort()


def record_frames(checkout):
    example = runpy.run_path(str(checkout / "examples" / "own_controller.py"))
    exchanges = []
    send_until_reply = RequestChannel._send_until_reply

    def record_exchange(channel, frame, *arguments):
        reply = send_until_reply(channel, frame, *arguments)
        exchanges.append({"request": frame.hex(), "reply": encode_record(reply).hex()})
        return reply

    RequestChannel._send_until_reply = record_exchange
    with bind_listener("tcp://127.0.0.1:0") as listener:
        server = Server(example["Controller"](), listener)
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            with RemoteMachine(server.address, holder="sample") as machine:
                call_every_operation(machine)
                with closing(subscribe_to_telemetry(machine.session, 30)) as feed:
                    return {"exchanges": exchanges, "telemetry": encode_record(next(feed)).hex()}
        finally:
            server.stop()
            thread.join()


if __name__ == "__main__":
    schema = {
        record_type.__name__: describe_fields(record_type) for record_type in list_message_types()
    }
    print(json.dumps({"schema": schema} | record_frames(Path(sys.argv[1])), indent=1))
