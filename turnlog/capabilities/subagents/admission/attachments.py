"""Attached files: from a request into blobs, and from blobs into files that a CLI can read."""

import base64
import binascii
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from turnlog.model import limits
from turnlog.model.errors import Code, TurnlogError, quoted
from turnlog.model.turns import Attachment
from turnlog.storage.contract import Store
from turnlog.storage.folders import write_synced

from ..providers.base import AttachedFile
from .arguments import AttachmentArgument

_MIME_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_UNSAFE = re.compile(r"[^\w.-]+")
_NAME_CHARS = 60


def _bytes_of(attachment: AttachmentArgument) -> bytes:
    try:
        data = base64.b64decode("".join(attachment.data.split()), validate=True)
    except (binascii.Error, ValueError):
        raise TurnlogError(
            Code.INVALID_REQUEST, f"The `data` of attachment {quoted(attachment.name)} is not base64."
        ) from None
    if len(data) > limits.ATTACHMENT_BYTES:
        raise TurnlogError(
            Code.LIMIT_EXCEEDED,
            f"The attachment {quoted(attachment.name)} is over the limit of {limits.ATTACHMENT_BYTES // limits.MIB} "
            "MiB. Put the file in the workspace and name it in the prompt.",
        )
    return data


def file_name(given: str) -> str:
    return _UNSAFE.sub("_", re.split(r"[/\\]", given)[-1])[-_NAME_CHARS:].lstrip(".-") or "attachment"


def decode_attachments(given: Sequence[AttachmentArgument]) -> tuple[tuple[Attachment, ...], dict[str, bytes]]:
    """The attachments, under names that are safe as file names, and their bytes by digest."""
    attachments, blobs, total = [], {}, 0
    for one in given:
        mime_type = one.mime_type.partition(";")[0].strip().lower()
        if not _MIME_TYPE.fullmatch(mime_type):
            raise TurnlogError(
                Code.INVALID_REQUEST, f"{quoted(one.mime_type)} is no valid `mimeType`. Give one such as image/png."
            )
        data = _bytes_of(one)
        total += len(data)
        if total > limits.ATTACHMENTS_BYTES:
            raise TurnlogError(
                Code.LIMIT_EXCEEDED,
                f"The attachments are over the limit of {limits.ATTACHMENTS_BYTES // limits.MIB} MiB a prompt. "
                "Send some of them with a later prompt.",
            )
        digest = hashlib.sha256(data).hexdigest()
        attachments.append(Attachment(file_name(one.name), mime_type, digest))
        blobs[digest] = data
    return tuple(attachments), blobs


def lay_out(store: Store, owner: str, attachments: Sequence[Attachment], folder: Path) -> tuple[AttachedFile, ...]:
    """Copies, so that an agent cannot change a blob. They stay for the session's later turns."""
    files = []
    for attachment in attachments:
        path = folder / attachment.digest[:16] / attachment.name
        write_synced(path, store.get_blob(owner, attachment.digest))
        files.append(AttachedFile(attachment.name, attachment.mime_type, path))
    return tuple(files)
