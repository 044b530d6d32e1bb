"""Keeps a trial's writes out of the user's buckets. Those to S3 go to its own folder, and others are refused."""

from __future__ import annotations

import io
import os
import re
from datetime import datetime, timezone
from typing import Any, Callable

from evenbench.attach.containment.patching import GFILE, may_be_training, note, refusal, settings, wrap

READS = ("Get", "Head", "List", "Select", "CreateSession")
#: The protocols of fsspec whose writes are refused.
REMOTE = {"abfs", "adl", "az", "dbfs", "ftp", "gcs", "gs", "hdfs", "oci", "oss", "sftp", "smb", "ssh", "webhdfs"}
ADDRESS = re.compile(r"(?!file:|ram:)\w+://")


def install() -> None:
    wrap("botocore.client:BaseClient._make_api_call", _call_s3)
    wrap("aiobotocore.client:AioBaseClient._make_api_call", _call_s3_later)
    # Amazon's native transfers would pass botocore by.
    wrap("boto3.s3.transfer:_should_use_crt", lambda *_: False)
    wrap("fsspec.spec:AbstractFileSystem.open", _open_remote)
    for name in ("_put_file", "_pipe_file", "_rm", "_rm_file", "_cp_file", "_mv_file"):
        wrap(f"gcsfs.core:GCSFileSystem.{name}", _change_gcs)
    for name in ("upload_from_file", "upload_from_filename", "upload_from_string", "delete", "compose", "rewrite"):
        wrap(f"google.cloud.storage.blob:Blob.{name}", _change_blob)
    for name in ("WritableFile", "WriteStringToFile", "DeleteFile", "DeleteRecursively", "RecursivelyCreateDir"):
        wrap(f"{GFILE}:{name}", lambda function, path, *rest: _refuse_address(path) or function(path, *rest))
    for name in ("CopyFile", "RenameFile"):
        wrap(f"{GFILE}:{name}", lambda function, old, new, *rest: _refuse_address(new) or function(old, new, *rest))
    wrap("tensorflow.python.checkpoint.checkpoint:TrackableSaver.save", _save_checkpoint)
    wrap("tensorstore:open", _open_tensorstore)


def _refuse(address: str) -> None:
    if may_be_training():
        raise refusal(address)


def _refuse_address(path: Any) -> Any:
    if isinstance(path, (str, bytes)) and ADDRESS.match(os.fsdecode(path)):
        _refuse(os.fsdecode(path))


def _open_remote(function: Any, system: Any, path: Any, mode: str = "rb", *arguments: Any, **options: Any) -> Any:
    protocols = [system.protocol] if isinstance(system.protocol, str) else system.protocol
    if REMOTE.intersection(protocols) and set(mode) & set("wax+"):
        _refuse(system.unstrip_protocol(str(path)))
    return function(system, path, mode, *arguments, **options)


def _change_gcs(function: Any, system: Any, *arguments: Any, **options: Any) -> Any:
    has_source = function.__name__ in ("_put_file", "_cp_file", "_mv_file")
    paths = arguments[1:] if has_source else arguments
    _refuse(system.unstrip_protocol(str(paths[0])) if paths else "gs://")
    return function(system, *arguments, **options)


def _change_blob(function: Any, blob: Any, *arguments: Any, **options: Any) -> Any:
    _refuse(f"gs://{blob.bucket.name}/{blob.name}")
    return function(blob, *arguments, **options)


def _save_checkpoint(function: Any, saver: Any, file_prefix: Any, *arguments: Any, **options: Any) -> Any:
    _refuse_address(file_prefix)
    return function(saver, file_prefix, *arguments, **options)


def _open_tensorstore(function: Any, spec: Any, *arguments: Any, **options: Any) -> Any:
    described = spec.to_json() if hasattr(spec, "to_json") else spec
    asked = {**described, **options} if isinstance(described, dict) else options
    if any(asked.get(name) for name in ("create", "write", "delete_existing")):
        store = described
        while isinstance(store, dict) and store.get("driver") not in ("gcs", "s3"):
            store = store.get("kvstore") or store.get("base")
        if isinstance(store, dict):
            store = f"{store['driver']}://{store.get('bucket')}/{store.get('path', '')}"
        if isinstance(store, str) and not store.startswith("memory:"):
            _refuse_address(store)
    return function(spec, *arguments, **options)


def _call_s3(function: Any, client: Any, operation: str, request: dict[str, Any]) -> Any:
    if client.meta.service_model.service_name != "s3":
        return function(client, operation, request)
    bucket = _Bucket(client, request)
    answer = bucket.answer(operation)
    return bucket.amended(operation, function(client, operation, request)) if answer is None else answer


async def _call_s3_later(function: Any, client: Any, operation: str, request: dict[str, Any]) -> Any:
    if client.meta.service_model.service_name != "s3":
        return await function(client, operation, request)
    bucket = _Bucket(client, request)
    answer = bucket.answer(operation)
    if answer is None:
        return bucket.amended(operation, await function(client, operation, request))
    if "Body" in answer:
        answer["Body"] = _LaterBody(answer["Body"])
    return answer


class _LaterBody:
    """An object's content, as aiobotocore gives it."""

    def __init__(self, content: io.BytesIO) -> None:
        self._content = content

    async def read(self, size: int | None = -1) -> bytes:
        return self._content.read(size)

    def close(self) -> None:
        self._content.close()


class _Bucket:
    """Answers one request from the trial's own objects, which hide the bucket's."""

    def __init__(self, client: Any, request: dict[str, Any]) -> None:
        self._client = client
        self._request = request
        self._name = request.get("Bucket", "")
        self._key = request.get("Key", "")
        self._root = f"{settings['folder']}/services/s3"

    def answer(self, operation: str) -> dict[str, Any] | None:
        """Return the response, or None where the real bucket is to be asked."""
        if operation in ("GetObject", "HeadObject"):
            return self._read(operation)
        if operation.startswith(READS):
            return None
        handlers: dict[str, Callable[[], dict[str, Any] | None]] = {
            "PutObject": lambda: self._store(self._file(self._key), [self._body()]),
            "CreateMultipartUpload": lambda: {"UploadId": os.urandom(8).hex()},
            "UploadPart": lambda: self._store(self._part(self._request["PartNumber"]), [self._body()]),
            "CompleteMultipartUpload": self._join_parts,
            "AbortMultipartUpload": dict,
            "CopyObject": self._copy,
            "DeleteObject": lambda: self._delete([self._key]),
            "DeleteObjects": lambda: self._delete([each["Key"] for each in self._request["Delete"]["Objects"]]),
            "CreateBucket": dict,
        }
        answer = handlers[operation]() if operation in handlers else None
        if answer is None:
            _refuse(f"s3://{self._name}/{self._key}")
            return None
        note(f"its writes to s3://{self._name} were kept on this machine, so no upload is in its time")
        return {"ETag": '"private"', "ResponseMetadata": {"HTTPStatusCode": 200}, **answer}

    def amended(self, operation: str, response: dict[str, Any]) -> dict[str, Any]:
        """Add the trial's objects to a listing's first page, and leave out those that it replaced or deleted."""
        if operation not in ("ListObjects", "ListObjectsV2"):
            return response
        prefix = self._request.get("Prefix", "")
        delimiter = self._request.get("Delimiter")
        written = [key for key in self._keys("objects") if key.startswith(prefix)]
        hidden = {*written, *self._keys("gone")}
        objects = [each for each in response.get("Contents", []) if each["Key"] not in hidden]
        folders = {each["Prefix"] for each in response.get("CommonPrefixes", [])}
        if self._request.get("ContinuationToken") or self._request.get("Marker"):
            written = []
        for key in written:
            if delimiter and delimiter in key[len(prefix) :]:
                folders.add(key[: key.index(delimiter, len(prefix)) + len(delimiter)])
            else:
                objects.append({"Key": key, "Size": os.path.getsize(self._file(key)), **self._facts(key)})
        listed = {
            "Contents": sorted(objects, key=lambda each: each["Key"]),
            "CommonPrefixes": [{"Prefix": folder} for folder in sorted(folders)],
        }
        rest = {name: value for name, value in response.items() if name not in listed}
        return {
            **rest,
            **{name: found for name, found in listed.items() if found},
            "KeyCount": len(objects) + len(folders),
        }

    def _read(self, operation: str) -> dict[str, Any] | None:
        path = self._file(self._key)
        if not os.path.exists(path):
            if os.path.exists(self._file(self._key, "gone")):
                code = "NoSuchKey" if operation == "GetObject" else "404"
                raise self._client.exceptions.from_code(code)(
                    {"Error": {"Code": code, "Message": "Not Found"}}, operation
                )
            return None
        size = os.path.getsize(path)
        if operation == "HeadObject":
            return {"ContentLength": size, **self._facts(self._key)}
        first, _, last = self._request.get("Range", "bytes=0-").partition("=")[2].partition("-")
        with open(path, "rb") as file:
            file.seek(int(first) if first else max(0, size - int(last)))
            content = file.read(int(last) + 1 - int(first) if first and last else -1)
        return {"Body": io.BytesIO(content), "ContentLength": len(content), **self._facts(self._key)}

    def _facts(self, key: str) -> dict[str, Any]:
        changed = datetime.fromtimestamp(os.path.getmtime(self._file(key)), timezone.utc)
        return {"ETag": '"private"', "LastModified": changed, "StorageClass": "STANDARD"}

    def _body(self) -> Any:
        body = self._request.get("Body", b"")
        if hasattr(body, "read"):
            return body
        return io.BytesIO(body.encode() if isinstance(body, str) else body)

    def _join_parts(self) -> dict[str, Any]:
        parts = [self._part(part["PartNumber"]) for part in self._request["MultipartUpload"]["Parts"]]
        self._store(self._file(self._key), parts)
        for part in parts:
            os.remove(part)
        return {}

    def _copy(self) -> dict[str, Any] | None:
        source = self._request["CopySource"]
        bucket, _, key = (
            source.lstrip("/").partition("/") if isinstance(source, str) else (source["Bucket"], "", source["Key"])
        )
        path = _Bucket(self._client, {"Bucket": bucket})._file(key)
        return self._store(self._file(self._key), [path]) if os.path.exists(path) else None

    def _delete(self, keys: list[str]) -> dict[str, Any]:
        for key in keys:
            self._store(self._file(key, "gone"), [])
            if os.path.exists(self._file(key)):
                os.remove(self._file(key))
        return {"Deleted": [{"Key": key} for key in keys]}

    def _store(self, path: str, sources: list[Any]) -> dict[str, Any]:
        """Write these streams or files, one after the other."""
        from shutil import copyfileobj

        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            for source in sources:
                if isinstance(source, str):
                    with open(source, "rb") as stream:
                        copyfileobj(stream, file)
                else:
                    copyfileobj(source, file)
        return {}

    def _part(self, number: int) -> str:
        return self._file(f"{self._request['UploadId']}-{number}", "parts")

    def _file(self, key: str, kind: str = "objects") -> str:
        from urllib.parse import quote

        # One flat name, since a key may hold `..`, or be another's folder.
        return f"{self._root}/{kind}/_{quote(self._name, safe='')}/_{quote(key, safe='')}"

    def _keys(self, kind: str) -> list[str]:
        from urllib.parse import unquote

        folder = os.path.dirname(self._file("", kind))
        return [unquote(name[1:]) for name in os.listdir(folder)] if os.path.isdir(folder) else []
