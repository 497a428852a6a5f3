"""A PostgreSQL URL, taken apart without ever repeating its password."""

import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ccs_core.protocol.errors import InvalidInput

_CONNECTIONS = 8


class Address(NamedTuple):
    settings: dict[str, Any]
    """libpq's."""
    schema: str
    connections: int
    url: str
    """Without its secrets."""


def parse_url(url: str) -> Address:
    address, _, query = url.partition("?")
    parameters = dict(parse_qsl(query.replace("+", "%2B"), keep_blank_values=True))
    schema = parameters.pop("schema", "ccs")
    shown = {name: value for name, value in parameters.items() if "password" not in name}
    connections = parameters.pop("max_connections", str(_CONNECTIONS))
    try:
        if address.count("@") > 1 or "/" in address.partition("://")[2].rpartition("@")[0]:
            raise ValueError
        if "@" in address or "@" not in query:  # Otherwise the query may be half of a password.
            _check_names(parameters)
        settings = conninfo_to_dict(f"{address}?{urlencode(parameters, quote_via=quote)}")
        if not re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
            raise ValueError
    except (psycopg.Error, ValueError):  # Their messages repeat the URL.
        raise InvalidInput(
            "The PostgreSQL URL is malformed. Its form is postgresql://user:password@host:port/"
            "database?name=value, with any @ : / ? % in the password percent-encoded."
        ) from None
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
        raise InvalidInput("schema= takes up to 63 lower-case letters, digits and underscores.")
    if not re.fullmatch(r"[0-9]{1,4}", connections) or int(connections) < 2:
        raise InvalidInput("max_connections= takes a number from 2 to 9999.")
    if schema != "ccs":
        shown["schema"] = schema
    address = re.sub(r"(://[^:@]*):[^@]*@", r"\1@", address)
    url = address + (f"?{urlencode(shown, quote_via=quote)}" if shown else "")
    return Address(settings, schema, int(connections), url)


def _check_names(parameters: dict[str, str]) -> None:
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    known |= {"ssl", "requiressl"}
    for name, value in parameters.items():
        if "password" in name:
            return  # An "&" in it would make its other half look like a parameter.
        if name not in known and "@" not in name + value:
            raise InvalidInput(
                f"The PostgreSQL URL has an unknown parameter, {name!a:.60}. It takes schema=, "
                "max_connections= and libpq's. A pooler is detected without one."
            )
