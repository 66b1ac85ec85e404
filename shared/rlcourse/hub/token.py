"""Finding the user's token, and keeping it out of everything that we print or upload."""

import re

from rlcourse.base import workspace
from rlcourse.base.errors import BadInput

MEND = "Put HF_TOKEN=... in .env.local, or run `hf auth login`. Write tokens: https://huggingface.co/settings/tokens"


def find() -> str | None:
    """From HF_TOKEN in the environment, `.env.local` or `.env`; else from the Hub client's login."""
    token = workspace.variable("HF_TOKEN")
    if not token:
        import huggingface_hub

        token = huggingface_hub.get_token()
    token = (token or "").strip("\ufeff\"' \t\r\n")
    # The HTTP client would quote a malformed token in its error.
    if token and not re.fullmatch(r"[!-~]+", token):
        raise BadInput(f"The token holds a space or an unusual character. Copy it again. {MEND}")
    return token or None


def require() -> str:
    if token := find():
        return token
    raise BadInput(f"Publishing needs a Hugging Face token. {MEND}")


def is_in(content: bytes, token: str | None) -> bool:
    """Whether it holds this token, or anything shaped like one."""
    exact = token is not None and len(token) > 7 and token.encode() in content
    return exact or bool(re.search(rb"hf_[A-Za-z0-9]{30,}", content))
