"""`StoreWriter`, with which a recording script writes episodes straight into a store."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

from numpy.typing import ArrayLike

from robofeed.errors import UsageError, explain_os_error
from robofeed.formats.store.copying import shard_draft
from robofeed.formats.store.given import GivenEpisode
from robofeed.formats.store.writer import StoreEditor, open_store
from robofeed.images.frames import Frame
from robofeed.support.columns import texts
from robofeed.support.remote.paths import as_path


class StoreWriter:
    """Adds episodes to a new or existing store, which it holds locked until `close`.

    An episode is on the disk, and readers see it, when `add_episode` returns. A crash loses at most
    the episode in hand.

    Args:
        path: The store's folder, or an `s3://` prefix.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = store = as_path(os.fspath(path)).expanduser().absolute()
        self._editor: StoreEditor | None = None
        with ExitStack() as opened:
            try:
                editor = opened.enter_context(open_store(store, str(store), "store", {}, None))
                _check_takes_episodes(editor)
                editor.grow()
            except OSError as error:
                raise explain_os_error(error, store) from error
            index = editor.index
            self._ids = set(texts(index.rows["id"].filter(index.live(editor.manifest))))
            self._editor, self._opened = editor, opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._ids)

    def __contains__(self, id: object) -> bool:
        return id in self._ids

    def add_episode(
        self,
        id: str,
        arrays: Mapping[str, ArrayLike],
        cameras: Mapping[str, Iterable[Frame]] | None = None,
        instruction: str = "",
        control_hz: float | None = None,
        *,
        names: Mapping[str, Sequence[str]] | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Write one episode. If that fails, the store is as before and takes further episodes.

        Args:
            id: A name that no episode of the store has.
            arrays: By key, a row for each step. `state` and `action` need no recipe.
            cameras: By name, a frame for each step: RGB `uint8` [H, W, 3], or the bytes of a JPEG
                or PNG. A camera with `depth` in its name takes [H, W] of any type. An iterator is
                read a frame at a time.
            instruction: The task, in words.
            control_hz: Steps a second.
            names: By key, the name of each column.
            attributes: What holds for the whole episode: text, bytes, numbers or arrays.
        """
        if (editor := self._editor) is None:
            raise UsageError(f"{self._path}: this writer is closed.", fix="Open another one.")
        given = arrays, cameras or {}, instruction, control_hz, names or {}, attributes or {}
        episode = GivenEpisode(self._path, id, *given)
        if id in self._ids:
            raise UsageError(
                f"{self._path}: it already has an episode '{id}'.",
                fix="Give each episode its own id; `id in store` tells whether one is taken.",
            )
        try:
            with shard_draft(editor.drafts, editor.frames) as draft:
                editor.add(*draft.seal([draft.add(episode)]))
        except OSError as error:
            raise explain_os_error(error, self._path) from error
        self._ids.add(id)

    def close(self) -> None:
        """List the new episodes in the manifest, and let other writers in."""
        editor, self._editor = self._editor, None
        with self._opened:
            if editor:
                editor.publish()


def _check_takes_episodes(editor: StoreEditor) -> None:
    manifest = editor.manifest
    if manifest.linked:
        raise UsageError(
            f"{editor.store}: this store only links to its frames, so it cannot take any.",
            fix="Write into another folder.",
        )
    if len(manifest.shards) > (manifest.published or 0):
        raise UsageError(
            f"{editor.store}: a conversion into this store has not ended.",
            fix="Run it again to finish it, or write into another folder.",
        )
