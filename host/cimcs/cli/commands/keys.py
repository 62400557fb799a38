"""`cimcs keys`."""

import click

from cimcs.cli.output_paths import format_path
from cimcs_protocol.errors import InputError
from cimcs_protocol.wire.address import parse_address


@click.group()
def command() -> None:
    """Manage the keys that a server beyond loopback needs.

    Each computer has one key pair, made on first use. A server lists the clients it authorises,
    and a client the servers that it trusts. Every command, and the Python API, finds them in this
    user's key file, or in the one that CIMCS_KEYS names.

    \b
    Example:
      on both:    cimcs keys show
      on server:  cimcs keys allow laptop CLIENT_KEY
                  cimcs serve fpga --bind tcp://0.0.0.0:5555
      on client:  cimcs keys trust tcp://SERVER:5555 SERVER_KEY
    """


@command.command("show")
def show_public_key() -> None:
    """Print this computer's public key, which is safe to share."""
    from cimcs.serving.keyring import edit_keyring, get_keyring_path, read_keyring

    if (keyring := read_keyring(get_keyring_path())) is None:
        with edit_keyring(get_keyring_path()) as keyring:
            pass
        click.echo(f"Made a key pair in {format_path(get_keyring_path())}", err=True)
    click.echo(keyring.public_key)


@command.command("allow")
@click.argument("name")
@click.argument("key")
def allow_client(name: str, key: str) -> None:
    """On a server: authorise the client with this public KEY, as NAME."""
    from cimcs.serving.keyring import edit_keyring, get_keyring_path, parse_key

    if not name.strip() or not name.isprintable():
        raise InputError(f"NAME must be printable text, not {name!r}")
    key = parse_key(key)
    with edit_keyring(get_keyring_path()) as keyring:
        if keyring.clients.setdefault(name, key) != key:
            raise InputError(f"{name} has another key: revoke it first, or choose another name")


@command.command("revoke")
@click.argument("name")
def revoke_client(name: str) -> None:
    """On a server: reject the client NAME from now on."""
    from cimcs.serving.keyring import edit_keyring, get_keyring_path

    with edit_keyring(get_keyring_path()) as keyring:
        if (key := keyring.clients.get(name)) is None:
            raise InputError(f"no client is called {name!r}: see `cimcs keys list`")
        for alias in [alias for alias, listed_key in keyring.clients.items() if listed_key == key]:
            del keyring.clients[alias]


@command.command("trust")
@click.argument("address")
@click.argument("key")
def trust_server(address: str, key: str) -> None:
    """On a client: expect this public KEY of the server at ADDRESS."""
    from cimcs.serving.keyring import edit_keyring, get_keyring_path, parse_key

    address = str(parse_address(address))
    key = parse_key(key)
    with edit_keyring(get_keyring_path()) as keyring:
        keyring.servers[address] = key


@command.command("forget")
@click.argument("address")
def forget_server(address: str) -> None:
    """On a client: remove the key of the server at ADDRESS."""
    from cimcs.serving.keyring import edit_keyring, get_keyring_path

    with edit_keyring(get_keyring_path()) as keyring:
        if keyring.servers.pop(str(parse_address(address)), None) is None:
            raise InputError(f"no key is trusted for {address}: see `cimcs keys list`")


@command.command("list")
def list_keys() -> None:
    """List the authorised clients and the trusted servers."""
    from cimcs.serving.keyring import get_keyring_path, read_keyring
    from cimcs_protocol.wire.envelope import sanitise_text

    path_text = format_path(get_keyring_path())
    if (keyring := read_keyring(get_keyring_path())) is None:
        click.echo(f"There are no keys in {path_text} yet: `cimcs keys show` makes a pair.")
        return
    click.echo(f"own     {keyring.public_key}  {path_text}")
    for role, keys_by_name in (("client", keyring.clients), ("server", keyring.servers)):
        for name, key in sorted(keys_by_name.items()):
            click.echo(f"{role}  {key}  {sanitise_text(name)}")
