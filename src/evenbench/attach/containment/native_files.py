"""Hands the libraries that open files from C or Rust a path in the `View`, in place of the script's."""

from __future__ import annotations

import os
import sys
from functools import partial
from typing import Any, Callable

from evenbench.attach.containment.patching import GFILE, wrap
from evenbench.attach.containment.view import View

TF_CHECKPOINT = "tensorflow.python.checkpoint.checkpoint"
#: Each function, with the position and the name of its path, and which method of `_Paths` finds that.
FUNCTIONS = (
    ("torch.serialization:save", 1, "f", "create"),
    ("torch.serialization:load", 0, "f", "read"),
    ("torch.jit._serialization:save", 1, "f", "create"),
    ("torch.jit._serialization:load", 0, "f", "read"),
    ("torch.jit._script:RecursiveScriptModule.save", 1, "f", "create"),
    ("torch.distributed.rendezvous:FileStore", 0, "file_name", "update"),
    ("torch.profiler.profiler:_KinetoProfile.export_chrome_trace", 1, "path", "create"),
    ("safetensors._safetensors_rust:serialize_file", 1, "filename", "create"),
    ("safetensors._safetensors_rust:safe_open", 0, "filename", "read"),
    ("cv2:imwrite", 0, "filename", "create"),
    ("cv2:imread", 0, "filename", "read"),
    ("pyarrow.parquet.core:ParquetWriter.__init__", 1, "where", "create"),
    ("pyarrow.parquet.core:read_table", 0, "source", "read"),
    ("pyarrow:memory_map", 0, "path", "read"),
    ("subprocess:Popen.__init__", 10, "cwd", "read"),
    (f"{GFILE}:WritableFile", 0, "filename", "update"),
    (f"{GFILE}:WriteStringToFile", 0, "filename", "create"),
    (f"{GFILE}:BufferedInputStream", 0, "filename", "read"),
    (f"{GFILE}:ReadFileToString", 0, "filename", "read"),
    (f"{GFILE}:FileExists", 0, "filename", "read"),
    (f"{GFILE}:IsDirectory", 0, "dirname", "read"),
    (f"{GFILE}:Stat", 0, "filename", "read"),
    (f"{GFILE}:CreateDir", 0, "dirname", "update"),
    (f"{GFILE}:RecursivelyCreateDir", 0, "dirname", "prefix"),
    (f"{GFILE}:CopyFile", 0, "src", "read"),
    (f"{GFILE}:CopyFile", 1, "target", "update"),
    ("tensorflow.python.lib.io.tf_record:TFRecordWriter.__init__", 1, "path", "create"),
    ("tensorflow.python.ops.summary_ops_v2:create_file_writer_v2", 0, "logdir", "prefix"),
    ("tensorflow.python.saved_model.save:save_and_return_nodes", 1, "export_dir", "prefix"),
    ("tensorflow.python.saved_model.load:load_partial", 0, "export_dir", "read"),
    ("tensorflow.python.training.py_checkpoint_reader:NewCheckpointReader", 0, "filepattern", "checkpoint"),
    (f"{TF_CHECKPOINT}:TrackableSaver.restore", 1, "save_path", "checkpoint"),
)


def redirect(view: View) -> None:
    paths = _Paths(view)
    for function, position, name, kind in FUNCTIONS:
        wrap(function, partial(_with_path, getattr(paths, kind), position, name))
    wrap(f"{TF_CHECKPOINT}:TrackableSaver.save", paths.save_checkpoint)
    wrap("h5py._hl.files:File.__init__", paths.open_hdf5)
    for module in ("sqlite3.dbapi2", "sqlite3"):
        wrap(f"{module}:connect", partial(_with_path, paths.database, 0, "database"))
    for function in ("open", "KvStore.open"):
        wrap(f"tensorstore:{function}", paths.open_tensorstore)
    for function in ("DeleteFile", "DeleteRecursively"):
        wrap(f"{GFILE}:{function}", paths.delete)
    wrap(f"{GFILE}:RenameFile", paths.rename)
    wrap(f"{GFILE}:GetChildren", paths.children)
    wrap(f"{GFILE}:GetMatchingFiles", paths.matches)


def _is_local(path: Any) -> bool:
    return isinstance(path, (str, bytes, os.PathLike)) and "://" not in os.fsdecode(path) and bool(os.fspath(path))


def _with_path(
    find: Callable[[str], Any], position: int, name: str, function: Callable[..., Any], /, *given: Any, **options: Any
) -> Any:
    def found(path: Any) -> Any:
        if not _is_local(path):
            return path
        actual = find(os.fsdecode(path))
        if actual == os.fsdecode(path):
            return path
        return os.fsencode(actual) if isinstance(path, bytes) else actual

    arguments = list(given)
    if position < len(arguments):
        arguments[position] = found(arguments[position])
    elif name in options:
        options[name] = found(options[name])
    return function(*arguments, **options)


class _Paths:
    def __init__(self, view: View) -> None:
        self._view = view

    def read(self, path: str) -> str:
        return str(self._view.for_reading(path))

    def create(self, path: str) -> str:
        return self._view.for_writing(path, keeps_content=False)

    def update(self, path: str) -> str:
        return self._view.for_writing(path)

    def prefix(self, path: str) -> str:
        """For a path from which a library makes folders and files of its own."""
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        return self._view.for_writing(path)

    def checkpoint(self, prefix: str) -> str:
        return self.read(prefix + ".index")[: -len(".index")]

    def database(self, name: str) -> str:
        is_uri = name.startswith("file:")
        path, mark, query = name[len("file:") :].partition("?") if is_uri else (name, "", "")
        if path in ("", ":memory:") or "mode=memory" in query:
            return name
        if "mode=ro" in query or "immutable=1" in query:
            return f"file:{self.read(path)}?{query}"
        # Its last changes may still be in these.
        for suffix in ("-wal", "-journal"):
            if os.path.exists(path + suffix):
                self.update(path + suffix)
        return f"file:{self.update(path)}{mark}{query}" if is_uri else self.update(path)

    def save_checkpoint(self, function: Any, saver: Any, file_prefix: Any, *arguments: Any, **options: Any) -> Any:
        """Return the script's name for it, which TensorFlow goes on to record relative to the script's folder."""
        if not _is_local(file_prefix):
            return function(saver, file_prefix, *arguments, **options)
        named = os.fsdecode(file_prefix)
        private = self.prefix(named)
        written = function(saver, private, *arguments, **options)
        if not hasattr(written, "numpy"):
            return written
        return sys.modules["tensorflow"].constant(os.fsdecode(written.numpy()).replace(private, named, 1))

    def open_hdf5(self, function: Any, file: Any, name: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        find = {"r": self.read, "w": self.create}.get(mode, self.update)
        return _with_path(find, 1, "name", function, file, name, mode, *arguments, **options)

    def open_tensorstore(self, function: Any, spec: Any, *arguments: Any, **options: Any) -> Any:
        writes = any(options.get(name) for name in ("create", "write", "delete_existing"))
        is_object = hasattr(spec, "to_json")
        described = spec.to_json() if is_object else spec
        changed = self._in_spec(described, writes)
        if changed != described:
            spec = type(spec)(changed) if is_object else changed
        return function(spec, *arguments, **options)

    def _in_spec(self, spec: Any, writes: bool) -> Any:
        if isinstance(spec, str) and spec.startswith("file://"):
            path, bar, adapters = spec[len("file://") :].partition("|")
            return f"file://{self._store(path, writes)}{bar}{adapters}"
        if not isinstance(spec, dict):
            return spec
        writes = writes or bool(spec.get("create") or spec.get("delete_existing"))
        if spec.get("driver") == "file" and spec.get("path"):
            return {**spec, "path": self._store(spec["path"], writes)}
        return {key: self._in_spec(value, writes) for key, value in spec.items()}

    def _store(self, path: str, writes: bool) -> str:
        """A real store that is only opened stays real, since it may be a whole data set."""
        place = self._view.find(path)
        if not writes and not place.is_written and os.path.exists(path):
            return path
        self.prefix(path.rstrip("/"))
        return self._view.whole_copy(path) + ("/" if path.endswith("/") else "")

    def delete(self, function: Any, path: Any) -> Any:
        if not _is_local(path):
            return function(path)
        if not os.path.lexists(path):
            return function(self.read(os.fsdecode(path)))  # For TensorFlow's own error.
        import shutil

        return shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.remove(path)

    def rename(self, function: Any, source: Any, target: Any, overwrite: bool) -> Any:
        if not _is_local(source):
            return function(source, target, overwrite)
        if not os.path.lexists(source) or (os.path.lexists(target) and not overwrite):
            return function(self.read(os.fsdecode(source)), self.read(os.fsdecode(target)), False)
        return os.replace(source, target)

    def children(self, function: Any, path: Any) -> Any:
        return os.listdir(os.fsencode(path)) if _is_local(path) and os.path.isdir(path) else function(path)

    def matches(self, function: Any, pattern: Any) -> Any:
        import glob

        return glob.glob(os.fsencode(pattern)) if _is_local(pattern) else function(pattern)
