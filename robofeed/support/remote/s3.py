"""S3 and compatible services, through s3fs."""

import errno
import logging
from functools import partial
from typing import Any

import aiohttp
import s3fs  # type: ignore[import-untyped]
from botocore import exceptions  # type: ignore[import-untyped]
from fsspec.asyn import sync  # type: ignore[import-untyped]

from robofeed.errors import DataError, UsageError
from robofeed.support.remote.service import Object, Service, denied, missing, passing, replaced

_THROTTLED = {"SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "429"}
_BRIEF = {"RequestTimeout", "IncompleteBody", "OperationAborted", "ConditionalRequestConflict"}
_BAD_TOKEN = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired"}
_LOST = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    aiohttp.ClientError,
    ConnectionError,
    TimeoutError,
)


class S3Service(Service):
    """Uses single calls rather than s3fs's files, whose listings are cached and hide ETags."""

    def __init__(self, bucket: str, options: dict[str, Any]) -> None:
        super().__init__(bucket)
        self._name = bucket.partition("://")[2]
        for name in ("aiobotocore", "botocore", "s3fs"):  # Their debug lines hold tokens.
            if not logging.getLogger(name).level:
                logging.getLogger(name).setLevel(logging.WARNING)
        # `request` does the retrying, as it also covers a body that breaks off.
        config = {"retries": {"total_max_attempts": 1}, **options.get("config_kwargs", {})}
        own = {"config_kwargs": config, "skip_instance_cache": True, "use_listings_cache": False}
        self._files = s3fs.S3FileSystem(**{**options, **own})
        self._files.retries = 1

    def describe(self, key: str) -> Object:
        head = self.request(key, partial(self._call, "head_object", Key=key))
        return Object(key, head["ContentLength"], _tag(head))

    def objects(self, prefix: str) -> list[Object]:
        found: list[Object] = []
        more: dict[str, str] = {}
        while True:
            page = self._page(prefix, **more)
            found += (Object(o["Key"], o["Size"], _tag(o)) for o in page.get("Contents", ()))
            if not page.get("IsTruncated"):
                return found
            more = {"ContinuationToken": page["NextContinuationToken"]}

    def holds(self, prefix: str) -> bool:
        return bool(self._page(prefix, MaxKeys=1).get("Contents"))

    def read(self, listed: Object, start: int, end: int) -> bytes:
        url = self.url(listed.key)
        get = partial(self._get, listed.key, Range=f"bytes={start}-{end - 1}")
        try:
            content, tag = self.request(listed.key, get)
        except FileNotFoundError:
            raise replaced(url) from None
        if tag != listed.tag:
            raise replaced(url)
        if len(content) != end - start:
            raise DataError(
                f"{url}: the service sent {len(content):,} bytes for a range of {end - start:,}.",
                fix="Use an endpoint that serves ranges.",
            )
        return content

    def read_whole(self, key: str) -> bytes:
        return self.request(key, partial(self._get, key))[0]

    def write(self, key: str, content: bytes, *, replace: bool = True) -> None:
        condition = {} if replace else {"IfNoneMatch": "*"}
        self.request(key, partial(self._call, "put_object", Key=key, Body=content, **condition))

    def upload(self, file: str, key: str) -> None:
        self.request(key, partial(self._files.put_file, file, f"{self._name}/{key}"))

    def delete(self, key: str) -> None:
        self.request(key, partial(self._call, "delete_object", Key=key))

    def explain(self, error: Exception, url: str) -> Exception:
        cause = error.__cause__ if isinstance(error.__cause__, exceptions.ClientError) else error
        if isinstance(cause, exceptions.ClientError):
            status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return self._refusal(url, str(cause.response.get("Error", {}).get("Code")), status)
        name = type(error).__name__
        if isinstance(error, _LOST):
            return passing(url, f"the connection failed ({name})")
        if isinstance(error, exceptions.NoCredentialsError):
            return UsageError(
                f"{url}: no credentials were found.",
                fix="Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the "
                "profile's `storage_options`, where `anon: true` reads a public bucket.",
            )
        if isinstance(error, OSError):
            return error
        return UsageError(
            f"{url}: the request could not be made ({name}).",
            fix="Check the bucket's name, the AWS settings and the profile's `storage_options`.",
        )

    def _refusal(self, url: str, code: str, status: int) -> Exception:
        if code == "NoSuchBucket":
            return DataError(f"{self.bucket}: there is no such bucket.", fix="Check the path.")
        if code in _THROTTLED or status in (429, 503):
            return passing(url, f"the service is throttling requests ({code})")
        if code in _BRIEF or (status >= 500 and status != 501):
            return passing(url, f"the service failed ({code})")
        if status == 404:
            return missing(url)
        if status in (401, 403) or code in _BAD_TOKEN:
            return denied(url, code)
        if status == 412:
            return FileExistsError(errno.EEXIST, "the key exists", url)
        if status == 416:
            return replaced(url)
        return DataError(
            f"{url}: the service refused the request ({code}).",
            fix="Check the endpoint, the region and the bucket's settings.",
        )

    def _page(self, prefix: str, **more: Any) -> Any:
        return self.request(prefix, partial(self._call, "list_objects_v2", Prefix=prefix, **more))

    def _get(self, key: str, **more: Any) -> tuple[bytes, str]:
        response = self._call("get_object", Key=key, **more)
        return sync(self._files.loop, _read_body, response["Body"]), _tag(response)

    def _call(self, method: str, **arguments: Any) -> Any:
        return self._files.call_s3(method, Bucket=self._name, **arguments, **self._files.req_kw)


async def _read_body(body: Any) -> bytes:
    try:
        return bytes(await body.read())
    finally:
        body.close()


def _tag(described: Any) -> str:
    return str(described["ETag"]).strip('"')
