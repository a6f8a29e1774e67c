"""A topic of images or of video as a camera."""

from typing import TYPE_CHECKING

from robofeed.formats.bags.decoders import UNDECODABLE, Decoder
from robofeed.formats.bags.definitions import NotRead
from robofeed.formats.bags.messages import Messages
from robofeed.formats.bags.pictures import Picture
from robofeed.formats.video import BadVideo
from robofeed.images.frames import Camera, Frame

if TYPE_CHECKING:
    from robofeed.formats.bags.footage import Footage

BAD_FRAME = (*UNDECODABLE, BadVideo)
"""What a damaged message raises."""

_TRIES = 5
"""A driver's first few frames may be empty."""


class CameraTopic:
    """Making one raises `NotRead`, or one of `BAD_FRAME`."""

    def __init__(self, messages: Messages, topic: str, decoder: Decoder, name: str) -> None:
        self._messages, self._topic, self._decoder = messages, topic, decoder
        self.rows = messages.rows[topic]
        """The numbers of the messages that are its frames."""
        self.footage: Footage | None = None
        for number in (tried := self.rows[:_TRIES]):
            try:
                self.camera = self._describe(self._picture(number), name)
                break
            except UNDECODABLE:
                if number == tried[-1]:
                    raise

    def frame(self, row: int) -> Frame:
        if self.footage:
            return self.footage.pixels(row)
        if (picture := self._picture(self.rows[row])).raw and picture.encoding != self._encoding:
            raise ValueError(f"it is '{picture.encoding}', and the first is '{self._encoding}'")
        return picture.frame()

    def _describe(self, picture: Picture, name: str) -> Camera:
        self._encoding = picture.encoding
        if not (codec := picture.video_codec):
            return picture.camera(name, self._topic)
        from robofeed.formats.bags.footage import Footage  # PyAV is slow to import.

        self.footage = Footage(codec, lambda n: bytes(self._picture(n).data), self.rows)
        if not self.footage.rows:
            raise NotRead("its video has no keyframe")
        self.rows = self.footage.rows
        return self.footage.camera(name, self._topic)

    def _picture(self, number: int) -> Picture:
        return Picture.of(self._decoder.decode(self._messages.one(self._topic, number)))
