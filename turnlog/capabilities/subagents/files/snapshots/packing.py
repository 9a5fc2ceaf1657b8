"""Keeping the earlier versions of a file as differences, so that turns which each edit a line add little."""

import hashlib
import os
from dataclasses import dataclass, field

from turnlog.model.limits import KIB

from .capture import FILE_BYTES
from .folder import SnapshotFolder, load, save
from .receipts import RunRecord

_LEAST_FILE_BYTES = 4 * KIB
_LEAST_LOOSE_BYTES = 256 * KIB


@dataclass(frozen=True, slots=True)
class _Replaced:
    versions: dict[str, list[str]] = field(default_factory=dict)
    """For each file, the ids of the contents that runs have replaced."""


def pack_replaced(snapshots: SnapshotFolder, run_id: str) -> None:
    """Note the file versions that a run replaced, and pack all such versions when it is worth it.

    That is when as many bytes are loose as are packed, which keeps the total cost of packing low.
    """
    run = load(RunRecord, snapshots.run(run_id))
    new = {
        path: before.oid
        for path, (before, after) in (run.edits if run else {}).items()
        if before and after and before.oid and _LEAST_FILE_BYTES <= before.size <= FILE_BYTES
    }
    if not new:
        return
    objects, record = snapshots.objects, snapshots.root / "replaced.json"
    versions = (load(_Replaced, record) or _Replaced()).versions
    versions |= {path: list(dict.fromkeys([*versions.get(path, ()), oid])) for path, oid in new.items()}
    save(record, _Replaced(versions))
    # git looks for differences between objects that have one name.
    names = {
        oid: hashlib.sha256(os.fsencode(path)).hexdigest()
        for path, oids in versions.items()
        for oid in (oids if len(oids) > 1 else ())
    }
    if sum(map(objects.loose_bytes, names)) >= max(_LEAST_LOOSE_BYTES, objects.packed_bytes()):
        objects.pack(names)
