"""How the examples reach a cluster: by the same variables as the `belfry` command, and by its rules for TLS."""

import ipaddress
import os
from pathlib import Path
from urllib.parse import urlsplit

import grpc

SERVERS = [server.strip() for server in (os.environ.get("BELFRY_SERVER") or "127.0.0.1").split(",")]


def authorization() -> tuple[tuple[str, str], ...]:
    """The metadata of every call."""
    token = (_file("BELFRY_TOKEN_FILE") or b"").decode() or os.environ.get("BELFRY_TOKEN")
    if not token:
        raise SystemExit("error: set BELFRY_TOKEN or BELFRY_TOKEN_FILE")
    return (("authorization", f"Bearer {token.strip()}"),)


def connect(server: str) -> grpc.aio.Channel:
    """A channel with a connection of its own, which gRPC would otherwise share."""
    url = urlsplit(server if "://" in server else f"//{server}")
    target = url.netloc if url.port else f"{url.netloc}:7420"
    options = [("grpc.max_receive_message_length", 16 << 20), ("grpc.use_local_subchannel_pool", 1)]
    ca, key, cert = (_file(f"BELFRY_TLS_{name}") for name in ("CA", "KEY", "CERT"))
    may_be_plain = _is_loopback(url.hostname or "") or os.environ.get("BELFRY_PLAINTEXT", "").lower() in ("1", "true")
    if may_be_plain and url.scheme != "https" and not (ca or cert):
        return grpc.aio.insecure_channel(target, options)
    return grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(ca, key, cert), options)


def _file(variable: str) -> bytes | None:
    path = os.environ.get(variable)
    return Path(path).read_bytes() if path else None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
