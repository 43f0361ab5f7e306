"""A user's Python, which runs only from here, and their weights, which are read without running any."""

import hashlib
import os
import re
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from sci_reroute.engine.ledger import hash_file
from sci_reroute.engine.tensor_files import as_real, assign_weights, weights_of
from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.origin import Origin

# Where training scripts keep the weights in a checkpoint, and what their wrappers put before each name.
CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model_state", "model")
WRAPPERS = re.compile(r"(module|model|net)\.")  # DDP's, and Lightning's usual ones.


class UserCode:
    """Runs each file once, as `import` would, with the files beside it importable."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.modules: dict[Path, types.ModuleType] = {}

    def function(self, name: str) -> Callable[..., Any]:
        """The function that "file.py:function" names, whose failures become messages."""
        file, _, attribute = name.rpartition(":")
        path = self.origin.resolve(file).resolve()
        if path not in self.modules:
            source = path.read_bytes()
            module = types.ModuleType(f"reroute_job_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
            module.__file__ = str(path)
            sys.modules[module.__name__] = self.modules[path] = module
            sys.path.insert(0, str(path.parent))
            try:
                # Not through importlib, whose cached bytecode misses an edit made within the same second.
                exec(compile(source, path, "exec"), vars(module))
            except Exception as error:
                raise self._explain(error) from error
        found = getattr(self.modules[path], attribute, None)
        if not callable(found):
            raise ReRouteError(f"Expected {file} to define a function {attribute!r}, found none.")

        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                return found(*arguments, **keywords)
            except Exception as error:
                raise self._explain(error) from error

        return call

    def _explain(self, error: Exception) -> ReRouteError:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename) in self.modules]
        place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}: " if own else ""
        return ReRouteError(f"{place}{type(error).__name__}: {error}")

    def hashes(self) -> dict[str, str]:
        """Of each file that was run, and of those that it imported from its own folder."""
        # A helper is a module or a package whose name is found in one of those folders.
        imported = []
        for name, module in sys.modules.copy().items():
            top = name.partition(".")[0]
            places = [path.parent / entry for path in self.modules for entry in (top, f"{top}.py")]
            file = vars(module).get("__file__") if isinstance(module, types.ModuleType) else None
            if isinstance(file, str) and any(map(Path(file).is_relative_to, places)):
                imported.append(Path(file))
        home = self.origin.folder.resolve()
        return {
            Path(os.path.relpath(path, home)).as_posix(): hash_file(path)
            for path in (*self.modules, *imported)
        }


def load_weights(emulator: nn.Module, path: Path) -> None:
    """Into the emulator or the network inside it, whichever has the weights that the file names."""
    saved = _read_tensors(path)
    nested = [emulator]
    for child in ("module", "net"):
        if isinstance(inner := getattr(nested[-1], child, None), nn.Module):
            nested.append(inner)
    spellings = [{_uncompiled(key): value for key, value in saved.items()}]
    while prefix := _wrapper_of(list(spellings[-1])):
        spellings.append({key.removeprefix(prefix): value for key, value in spellings[-1].items()})
    target, weights = min(
        ((module, spelling) for module in nested for spelling in spellings),
        key=lambda pair: len(set(map(_uncompiled, weights_of(pair[0]))) ^ pair[1].keys()),
    )
    own = {_uncompiled(key): key for key in weights_of(target)}
    assign_weights(target, {own.get(key, key): as_real(value) for key, value in weights.items()})


def _uncompiled(key: str) -> str:
    """torch.compile puts this wherever a module was compiled, which may be a part of the network."""
    return key.replace("_orig_mod.", "")


def _wrapper_of(keys: list[str]) -> str | None:
    """A prefix that all the names share, as under any attribute of a LightningModule, or else a usual one."""
    if len(firsts := {key.partition(".")[:2] for key in keys}) == 1 and (first := firsts.pop())[1]:
        return "".join(first)
    return next((found[0] for key in keys if (found := WRAPPERS.match(key))), None)


class _Skipped:
    """Stands in for any class or function that a checkpoint names, such as those in neuraloperator's `_metadata`."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_Skipped, name) for name in named]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError:
        raise
    except Exception:  # A damaged file can fail in many ways, and torch's message suggests running it.
        content = None
    for key in CHECKPOINT_KEYS:
        if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
            content = content[key]
    if not isinstance(content, Mapping):
        raise ReRouteError(
            f"Expected {path} to hold a state_dict, found a damaged file or objects that only running code could "
            "load. Save it with torch.save(net.state_dict(), ...) or as .safetensors."
        )
    return {str(key): value for key, value in content.items() if isinstance(value, Tensor)}
