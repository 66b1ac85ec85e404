"""Reading a person's file, and writing one so that a reader finds the old one or the whole new one, never a part."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from rlcourse.base.errors import BadInput, Failure

UNFINISHED = ".unfinished"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, which then takes `path`'s place."""
    temporary = path.with_name(UNFINISHED + path.suffix)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}. Nothing that was saved before is lost.") from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write(path: Path, content: bytes | str) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def read_text(path: Path) -> str:
    """A file that a person wrote."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
