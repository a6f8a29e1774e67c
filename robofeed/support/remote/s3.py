"""S3 and compatible services, through s3fs."""

import errno
import logging
import os
from functools import partial
from typing import Any

import aiohttp
import s3fs  # type: ignore[import-untyped]
from botocore import exceptions  # type: ignore[import-untyped]
from fsspec.asyn import reset_lock, sync  # type: ignore[import-untyped]

from robofeed.errors import DataError, UsageError
from robofeed.support.remote.service import Object, Service, denied, missing, passing, replaced

_THROTTLED = {"SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "429"}
_BRIEF = {"RequestTimeout", "IncompleteBody", "OperationAborted", "ConditionalRequestConflict"}
_WRONG_REGION = {
    *("PermanentRedirect", "TemporaryRedirect", "Redirect", "301", "307"),
    *("IllegalLocationConstraintException", "IncorrectEndpoint", "EndpointNotFound"),
}
_EXPIRED = (
    "the credentials have expired",
    "Renew them, as with `aws sso login`, and run again; finished work is kept.",
)
_CHECK_KEYS = "Check AWS_PROFILE, the AWS_* keys and the profile's `storage_options`."
_CAUSES = {
    "ExpiredToken": _EXPIRED,
    "TokenRefreshRequired": _EXPIRED,
    "InvalidToken": ("the session token is not valid", _CHECK_KEYS),
    "InvalidAccessKeyId": ("the service does not know the access key", _CHECK_KEYS),
    "SignatureDoesNotMatch": ("the secret key is not that of the access key", _CHECK_KEYS),
    "AuthorizationHeaderMalformed": ("the credentials or the region are malformed", _CHECK_KEYS),
    "RequestTimeTooSkewed": ("this machine's clock is wrong", "Set the clock, as with NTP."),
    "InvalidObjectState": (
        "the object is archived, as in Glacier",
        "Restore it with `aws s3api restore-object`, and run again when that has ended.",
    ),
    "AllAccessDisabled": ("all access to it has been disabled", "Ask the bucket's owner."),
    "AccountProblem": ("the account is blocked", "Ask the service's support."),
    "NotSignedUp": ("the account is not signed up for S3", "Ask the account's owner."),
    "InvalidBucketName": ("no bucket can have this name", "Check the path."),
    "KeyTooLongError": ("the key is too long", "Use a shorter path."),
    "NotImplemented": (
        "the service lacks a feature that the request needs",
        "To write a store, use a service that supports `If-None-Match`.",
    ),
}
"""The cause and the fix, by S3's error code."""
_STALE_LOGIN = (exceptions.SSOError, exceptions.TokenRetrievalError)
_LOST = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    aiohttp.ClientError,
    ConnectionError,
    TimeoutError,
)

# Older releases of fsspec leave a forked worker waiting for its parent's event loop, for ever.
os.register_at_fork(after_in_child=reset_lock)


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
        head = self.request(key, partial(self._head, key))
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
            return self._refusal(url, cause)
        name = type(error).__name__
        if isinstance(error, _STALE_LOGIN) or "credentials are still expired" in str(error):
            return DataError(f"{url}: {_EXPIRED[0]} ({name}).", fix=_EXPIRED[1])
        if isinstance(error, exceptions.SSLError) and "CERTIFICATE_VERIFY" in str(error):
            fix = "Check the endpoint, or set AWS_CA_BUNDLE to its authority's certificate."
            return UsageError(f"{url}: the service's certificate is not trusted.", fix=fix)
        if isinstance(error, exceptions.ProfileNotFound | exceptions.PartialCredentialsError):
            return UsageError(f"{url}: {error}.", fix=_CHECK_KEYS)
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

    def _refusal(self, url: str, error: exceptions.ClientError) -> Exception:
        said, about = error.response.get("Error", {}), error.response.get("ResponseMetadata", {})
        code, status = str(said.get("Code")), about.get("HTTPStatusCode", 0)
        region = said.get("Region") or about.get("HTTPHeaders", {}).get("x-amz-bucket-region")
        if code in _WRONG_REGION or (code == "AuthorizationHeaderMalformed" and region):
            where = f"the region {region}" if region else "another region"
            return DataError(
                f"{self.bucket}: the bucket is in {where} ({code}).",
                fix=f"Set AWS_DEFAULT_REGION to {region or 'its region'}, and check the endpoint.",
            )
        if code in _CAUSES:
            return DataError(f"{url}: {_CAUSES[code][0]} ({code}).", fix=_CAUSES[code][1])
        if code.startswith("KMS.") or (status == 403 and "kms:" in str(said.get("Message"))):
            fix = "Enable the bucket's KMS key, and allow the credentials to use it."
            return DataError(f"{url}: its encryption key cannot be used ({code}).", fix=fix)
        if code == "NoSuchBucket":
            return DataError(f"{self.bucket}: there is no such bucket.", fix="Check the path.")
        if code in _THROTTLED or status in (429, 503):
            return passing(url, f"the service is throttling requests ({code})")
        if code in _BRIEF or (status >= 500 and status != 501):
            return passing(url, f"the service failed ({code})")
        if status == 404:
            return missing(url)
        if status in (401, 403) and error.operation_name == "ListObjectsV2":
            return DataError(
                f"{url}: access is denied for listing the bucket ({code}).",
                fix="Allow the credentials `s3:ListBucket`. If the requester pays for this bucket, "
                "put `requester_pays: true` in the profile's `storage_options`.",
            )
        if status in (401, 403):
            return denied(url, code)
        if status == 412:
            return FileExistsError(errno.EEXIST, "the key exists", url)
        if status == 416:
            return replaced(url)
        return DataError(
            f"{url}: the service refused the request ({code}).",
            fix="Check the endpoint, the region and the bucket's settings.",
        )

    def _head(self, key: str) -> Any:
        try:
            return self._call("head_object", Key=key)
        except OSError as error:
            said = getattr(error.__cause__, "response", {}).get("Error", {})
            if said.get("Code") in ("400", "403"):  # Only the answer to a GET has the cause.
                self._get(key, Range="bytes=0-0")
            raise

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
