import secrets
from contextlib import ExitStack, closing, suppress

import numpy as np
import pytest
import zmq

from cimcs_protocol.errors import InputError, MachineError, NoAnswerError
from cimcs_protocol.messages import Load
from cimcs_protocol.wire.address import Address, parse_address
from cimcs_protocol.wire.client.remote_machine import RemoteMachine
from cimcs_protocol.wire.client.telemetry_subscriber import subscribe_to_telemetry
from cimcs_protocol.wire.sockets import (
    ClientKeys,
    ServerKeys,
    create_client_socket,
    derive_public_key,
)

SERVER_SECRET, CLIENT_SECRET, SECOND_CLIENT_SECRET, UNLISTED_SECRET = (
    secrets.token_bytes(32) for _ in range(4)
)


def make_client_keys(secret):
    return ClientKeys(secret, derive_public_key(SERVER_SECRET))


@pytest.fixture
def allow_list():
    return {derive_public_key(CLIENT_SECRET), derive_public_key(SECOND_CLIENT_SECRET)}


@pytest.fixture
def address(create_machine, start_server, allow_list):
    return start_server(
        create_machine(), keys=ServerKeys(SERVER_SECRET, allow_list.__contains__)
    ).address


def test_client_with_a_listed_key_runs_an_anneal(address, load_problem):
    with RemoteMachine(address, keys=make_client_keys(CLIENT_SECRET)) as machine:
        request = load_problem(machine)
        assert (machine.anneal(request).signs == (request.fields > 0)).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (make_client_keys(UNLISTED_SECRET), "does not list this client's key"),
        (None, "requires keys"),
        (
            ClientKeys(CLIENT_SECRET, derive_public_key(UNLISTED_SECRET)),
            "has another key than the trusted one",
        ),
    ],
    ids=["unlisted", "no keys", "wrong server"],
)
def test_client_with_wrong_keys_raises_an_error_that_names_the_cause(address, keys, message):
    with pytest.raises(MachineError, match=message):
        RemoteMachine(address, keys=keys)


def test_server_with_large_encrypted_loads_disconnects_nobody(
    create_machine, start_server, allow_list, caplog
):
    address = start_server(
        create_machine(pulses=4096), keys=ServerKeys(SERVER_SECRET, allow_list.__contains__)
    ).address
    columns = np.arange(4096, dtype=np.int32)
    words = np.zeros((4096, 4096), np.int8)
    with RemoteMachine(address, keys=make_client_keys(CLIENT_SECRET)) as machine:
        for _ in range(2):
            machine.load(Load(pulses=4096, columns=columns, words=words))
    assert "disconnected" not in caplog.text


def test_client_with_keys_and_an_unencrypted_server_raises_machine_error(
    create_machine, start_server
):
    with pytest.raises(MachineError, match="another key than the trusted one, or none"):
        RemoteMachine(start_server(create_machine()).address, keys=make_client_keys(CLIENT_SECRET))


def test_server_with_an_unlisted_key_sends_nothing_on_either_port(address):
    with (
        RemoteMachine(address, keys=make_client_keys(CLIENT_SECRET)) as authorised,
        ExitStack() as stack,
    ):
        requests = parse_address(address)
        telemetry = requests._replace(port=authorised.session.greeting.telemetry_port)
        unauthorised_sockets = []
        for keys in (make_client_keys(UNLISTED_SECRET), None):
            dealer = create_client_socket(zmq.DEALER, requests, keys)
            subscriber = create_client_socket(zmq.SUB, telemetry, keys)
            subscriber.subscribe(b"")
            dealer.connect(str(requests))
            subscriber.connect(str(telemetry))
            with suppress(zmq.Again):  # The server may have rejected it already.
                dealer.send(b"any frame that is received gets a reply", zmq.DONTWAIT)
            unauthorised_sockets += map(stack.enter_context, (dealer, subscriber))
        with closing(subscribe_to_telemetry(authorised.session, timeout_s=30)) as feed:
            for _ in range(3):
                next(feed)
        poll_results = [socket.poll(0) for socket in unauthorised_sockets]
    assert poll_results == [0, 0, 0, 0]


def test_server_after_a_revocation_serves_only_the_listed_keys(address, allow_list, load_problem):
    with (
        RemoteMachine(address, keys=make_client_keys(CLIENT_SECRET)) as authorised,
        RemoteMachine(
            address, keys=make_client_keys(SECOND_CLIENT_SECRET), timeout_s=1.5
        ) as revoked,
    ):
        load_problem(revoked)
        feed = subscribe_to_telemetry(revoked.session, timeout_s=1.5)
        next(feed)
        allow_list.remove(derive_public_key(SECOND_CLIENT_SECRET))
        with pytest.raises(NoAnswerError):
            list(zip(range(150), feed, strict=False))
        with pytest.raises(NoAnswerError):
            load_problem(revoked)
        authorised.anneal(load_problem(authorised))
        with closing(subscribe_to_telemetry(authorised.session, timeout_s=30)) as feed:
            next(feed)


def test_client_socket_beyond_loopback_without_keys_raises_input_error():
    with pytest.raises(InputError, match="no key is known for it"):
        create_client_socket(zmq.DEALER, Address("bench.invalid", 5555), None)
