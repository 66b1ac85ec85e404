"""Where a run takes place. None of this changes what is learned, so a resume may differ in all of it."""

import configparser
import dataclasses
import os
from pathlib import Path

from rlcourse.base import files
from rlcourse.base.errors import BadInput, suggestion

TRANSPORTS = ("ray", "redis")
COACH_KEYS = ("image", "memory_backend", "data_store", "s3_end_point", "s3_bucket_name", "s3_creds_file")


@dataclasses.dataclass(frozen=True)
class Placement:
    address: str | None = None  # of a Ray cluster; with none, a private one is started
    transport: str = "ray"
    data_store: str | None = None
    s3_endpoint: str | None = None
    s3_credentials: Path | None = None
    image: str | None = None


def place(
    address: str | None = None,
    transport: str | None = None,
    data_store: str | os.PathLike[str] | None = None,
    coach_config: str | os.PathLike[str] | None = None,
) -> Placement:
    """What is given wins over Coach's file."""
    if transport and transport.lower() not in TRANSPORTS:
        raise BadInput(f"The transport must be ray or redis, not {transport!r}.")
    found = _from_coach(Path(coach_config).expanduser(), bool(data_store)) if coach_config else Placement()
    return dataclasses.replace(
        found,
        address=address,
        transport=(transport or found.transport).lower(),
        data_store=os.fspath(data_store) if data_store else found.data_store,
    )


def _from_coach(path: Path, has_store: bool) -> Placement:
    values = _coach_section(path)
    backend, store = values.get("memory_backend", "").lower(), values.get("data_store", "").lower()
    if backend not in ("", "redispubsub"):
        raise BadInput(f"{path}: memory_backend must be redispubsub, not {backend!r}.")
    if store not in ("", "s3", "nfs"):
        raise BadInput(f"{path}: data_store must be s3 or nfs, not {store!r}.")
    found = Placement(transport="redis" if backend else "ray", image=values.get("image"))
    if store == "nfs" and not has_store:
        raise BadInput(f"{path}: data_store is nfs. Give --data-store the folder where it is mounted.")
    if store != "s3":
        return found
    if not (has_store or "s3_bucket_name" in values):
        raise BadInput(f"{path}: data_store is s3, so it needs s3_bucket_name.")
    endpoint, keys = values.get("s3_end_point"), values.get("s3_creds_file")
    return dataclasses.replace(
        found,
        data_store=f"s3://{values.get('s3_bucket_name')}",
        s3_endpoint=f"https://{endpoint}" if endpoint and "://" not in endpoint else endpoint,
        s3_credentials=path.absolute().parent / Path(keys).expanduser() if keys else None,
    )


def _coach_section(path: Path) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(files.read_text(path), path.name)
    except configparser.Error as error:
        raise BadInput(f"{path} is not a valid INI file: {error.message.splitlines()[0]}") from None
    sections = [parser[name] for name in parser.sections() if name.strip().lower() == "coach"]
    if len(sections) != 1:
        raise BadInput(f"{path} must have one section [coach].")
    values = {name.replace("-", "_"): value.strip("\"'") for name, value in sections[0].items()}
    for name in values.keys() - COACH_KEYS:
        raise BadInput(f"{path}: {name} is not a setting.{suggestion(name, COACH_KEYS)}")
    return {name: value for name, value in values.items() if value}
