"""Copies files out of a sandbox into the attempt's bundle."""

import io
from collections.abc import Mapping

from trials.core.bundles import Bundle
from trials.runner.sandbox import Sandbox

# A tar cannot be skipped through, so reading past files that are too big to keep has a limit of its own.
_MAX_SKIPPED_BYTES = 1 << 30


def collect(
    sandbox: Sandbox, source: str, bundle: Bundle, name: str, wanted: Mapping[str, int] | None = None
) -> dict[str, bytes]:
    """Keep the files at `source` under `name`.

    `wanted` names files to return too, each with its limit of size. They come unmasked, and whatever else the
    folder holds. One that is over its limit comes cut, one byte longer than the limit.
    """
    wanted, found, skipped, whole = wanted or {}, {}, 0, True
    with sandbox.download(source) as files:
        for file in files:
            path, content = f"{name}/{file.path}", file.content
            if content is None:
                bundle.skip(path, 0, "a link or a device, which is never followed")
            elif file.path in wanted:
                found[file.path] = content.read(wanted[file.path] + 1)
                bundle.add(path, len(found[file.path]), io.BytesIO(found[file.path]))
                skipped += file.size - len(found[file.path])
            elif not bundle.add(path, file.size, content):
                skipped += file.size
            if bundle.full or skipped > _MAX_SKIPPED_BYTES:
                bundle.skip(f"{name}/...", 0, f"any files after {file.path} were not read")
                whole = False
                break
    for path in () if whole else wanted.keys() - found.keys():
        with sandbox.download(f"{source}/{path}") as files:
            if (single := next(files, None)) and single.content and not single.path:
                found[path] = single.content.read(wanted[path] + 1)
    return found
