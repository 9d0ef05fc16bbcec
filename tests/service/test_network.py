"""Who may listen, and who may call."""

import json
import socket
import stat
from contextlib import ExitStack
from dataclasses import replace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from edge.errors import InputError, MachineError
from edge.service import limits
from edge.service.address import Address
from edge.service.client import Client
from edge.service.credentials import SERVER_NAME, Credentials
from edge.service.server import Settings, running
from edge.survey.frames import Status
from tests.service import kit


def test_a_second_daemon_exits_rather_than_share_a_port_or_a_folder(client, swath, tmp_path):
    serve = ("serve", "-m", "vegetation", "--data")
    for host in ("127.0.0.1", "localhost"):
        listen = f"{host}:{client.address.port}"
        assert "has that port" in swath.refusal(*serve, tmp_path / "other", "--listen", listen)
    assert "Another daemon" in swath.refusal(*serve, tmp_path / "data", "--listen", "127.0.0.1:0")
    assert client.status().ready


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "[::]:0"])
def test_listening_beyond_loopback_needs_credentials(swath, tmp_path, listen):
    message = swath.refusal("serve", "-m", "vegetation", "--data", tmp_path / "data", "--listen", listen)
    assert "swath credentials" in message
    assert not (tmp_path / "data").exists()


def test_the_default_is_loopback():
    assert Address.parse(Settings.listen).is_loopback()


@pytest.mark.parametrize("text", ["50051", ":50051", "host:port", "host:99999", "unix:/x", "a:1/b", "u@a:1"])
def test_an_address_is_a_host_and_a_port(text):
    with pytest.raises(InputError, match="not HOST:PORT"):
        Address.parse(text)


def test_one_command_makes_credentials_and_only_their_holder_gets_in(swath, tmp_path):
    files = swath.json("credentials", tmp_path / "keys")
    assert "--overwrite" in swath.refusal("credentials", tmp_path / "keys")
    assert {stat.S_IMODE(file.stat().st_mode) for file in (tmp_path / "keys").iterdir()} == {0o600}
    assert "PRIVATE" not in (tmp_path / "keys/client.json").read_text()
    serve = ("serve", "-m", "vegetation", "--data", tmp_path / "data", "--listen", "127.0.0.1:0")
    assert "needs daemon.json" in swath.refusal(*serve, "--credentials", files["client"])

    own = Credentials.read(tmp_path / "keys/daemon.json")
    with running(Settings([kit.vegetation()], tmp_path / "data", "127.0.0.1:0", own)) as address:
        with Client(address, replace(own, token="x" * 43)) as guesser:
            for call in (guesser.status, lambda: guesser.send(kit.frame(1)), lambda: next(guesser.results())):
                with pytest.raises(InputError, match="token is missing or wrong"):
                    call()
        for wrong in (None, replace(Credentials.new(), token=own.token)):
            with (
                Client(address, wrong, connect_s=0) as stranger,
                pytest.raises(MachineError, match="credentials"),
            ):
                stranger.status()
        trust = grpc.ssl_channel_credentials(own.certificate.encode())
        with grpc.secure_channel(address, trust, [("grpc.ssl_target_name_override", SERVER_NAME)]) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check.future(health_pb2.HealthCheckRequest())
            assert check.code() == grpc.StatusCode.UNAUTHENTICATED
        with Client(address, files["client"]) as holder:
            assert not holder.send(kit.frame(1)).duplicate
            assert holder.result("flight", "1").status is Status.DONE


def test_credentials_survive_an_editor_but_damage_is_named_without_quoting_them(tmp_path):
    made, path = Credentials.new().for_client(), tmp_path / "client.json"
    made.write(path)
    text = path.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(text, encoding, newline="\r\n")
        assert Credentials.read(path) == made
    mixed = json.dumps(json.loads(text) | {"private_key": Credentials.new().private_key})
    for damaged in (text[:-20], json.dumps({"token": made.token}), text.replace("MII", "", 1), "[]", mixed):
        path.write_text(damaged)
        with pytest.raises(InputError, match="swath credentials") as refusal:
            Credentials.read(path)
        assert made.token not in str(refusal.value)


def test_connections_past_the_limit_are_closed_at_once(client):
    def is_greeted(connection):
        try:
            return bool(connection.recv(1))
        except ConnectionResetError:
            return False

    client.status()
    with ExitStack() as held:
        where = client.address.host, client.address.port
        opened = (
            held.enter_context(socket.create_connection(where, 5)) for _ in range(limits.CONNECTIONS + 3)
        )
        assert sum(map(is_greeted, opened)) == limits.CONNECTIONS - 1
        assert client.status().ready
