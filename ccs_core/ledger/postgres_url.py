"""A PostgreSQL URL, taken apart without ever repeating its password."""

import re
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ccs_core.protocol.errors import InvalidInput


def parse_url(url: str) -> tuple[dict[str, Any], str, str]:
    """Return libpq's settings, our `schema` parameter, and the URL without its secrets."""
    address, _, query = url.partition("?")
    parameters = dict(parse_qsl(query.replace("+", "%2B"), keep_blank_values=True))
    schema = parameters.pop("schema", "ccs")
    try:
        if address.count("@") > 1 or "/" in address.partition("://")[2].rpartition("@")[0]:
            raise ValueError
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
    shown = {name: value for name, value in parameters.items() if "password" not in name}
    if schema != "ccs":
        shown["schema"] = schema
    address = re.sub(r"(://[^:@]*):[^@]*@", r"\1@", address)
    return settings, schema, address + (f"?{urlencode(shown, quote_via=quote)}" if shown else "")
