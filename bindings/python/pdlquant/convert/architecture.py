"""A model as transformers builds it, on the meta device, and where its loader puts each stored tensor."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.initialization import meta_device_safe_creation_ops, no_init_weights
from transformers.models.auto import modeling_auto
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

from . import Refusal
from .files import CONFIG, write_json
from .names import module_of
from .source import Source

STACKING = {"MergeModulelist", "Concatenate"}  # the steps by which the loader makes a stack of experts

_AUTO_CLASSES = (
    modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    modeling_auto.MODEL_FOR_MASKED_LM_MAPPING,
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING,
    modeling_auto.MODEL_MAPPING,
)


class Unknown(Exception):
    """transformers cannot describe the model, and the message says why."""


@dataclass(frozen=True)
class Place:
    """Where a stored tensor goes."""

    key: str  # in the model's state dict, which need not have it
    converter: WeightConverter | None  # what stacks, splits or transposes it on the way

    @property
    def operations(self) -> set[str]:
        return {type(step).__name__ for step in self.converter.operations} if self.converter else set()

    @property
    def keys(self) -> list[str]:
        """A tensor that is split goes to several."""
        targets = self.converter.target_patterns if self.converter else [""]
        return [self.key.replace(targets[0], target) for target in targets]


class Architecture:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.modules: dict[str, Any] = dict(model.named_modules(remove_duplicate=False))
        self.state: dict[str, torch.Tensor] = model.state_dict()
        self.tied = _tied_names(model)
        self.text_config = type(model.config.get_text_config())
        self.transforms = transforms = get_model_conversion_mapping(model)
        self._renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
        self._converters = [each for each in transforms if isinstance(each, WeightConverter)]
        self._by_pattern = {pattern: each for each in self._converters for pattern in each.source_patterns}
        self._places: dict[str, Place] = {}

    def place(self, name: str) -> Place:
        if name not in self._places:
            self._places[name] = self._follow(name, self.state)
        return self._places[name]

    def would_load(self, name: str, key: str) -> bool:
        """Whether the loader would take `name` as it is to `key`, if quantizing gave the model that."""
        return self._follow(name, {key: True}) == Place(key, None)

    def stacks(self, name: str, experts: str) -> bool:
        """Whether the loader stacks a matrix of this name into these experts, and does nothing else to it."""
        place = self.place(name)
        return module_of(place.key) == experts and {"MergeModulelist"} <= place.operations <= STACKING

    def unstacks(self, experts: str) -> bool:
        """Whether the loader of compressed-tensors gives each expert Linear modules, as for Llama 4."""
        patch: Any = MODULES_TO_PATCH_FOR_QUANTIZATION.get(type(self.modules[experts]).__name__)
        return patch is not None and "compressed-tensors" in patch["quantization_methods"]

    def renamed(self, module: str) -> str:
        """What the loader of block FP8 makes of an entry in the list of kept modules."""
        name = module + "."
        for transform in self.transforms:
            name, _ = transform.rename_source_key(name)
        return name.removesuffix(".")

    def missing(self, stored: Iterable[str]) -> list[str]:
        """The parameters that a loader would fill at random, given tensors of these names."""
        found = {key for name in stored for key in self.place(name).keys}
        optional = self.model._keys_to_ignore_on_load_missing or ()
        return [
            name
            for name, _ in self.model.named_parameters()
            if found.isdisjoint(self.tied.get(name, [name])) and not any(re.search(p, name) for p in optional)
        ]

    def _follow(self, name: str, state: dict[str, Any]) -> Place:
        prefix = self.model.base_model_prefix
        key, pattern = rename_source_key(name, self._renamings, self._converters, prefix, state)
        if key not in state and name in state:
            key, pattern = rename_source_key(name, [], [], prefix, state)
        return Place(key, self._by_pattern[pattern] if pattern else None)


def _tied_names(model: Any) -> dict[str, set[str]]:
    """All the names of each parameter that has several."""
    names: dict[int, set[str]] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names.setdefault(id(parameter), set()).add(name)
    tied: dict[str, set[str]] = {}
    for group in (*names.values(), *map(set, model.all_tied_weights_keys.items())):
        if len(group) > 1:
            joined = group.union(*(tied.get(name, ()) for name in group))
            tied |= dict.fromkeys(joined, joined)
    return tied


def describe(source: Source) -> Architecture:
    """The source's architecture. None of the model's own code is run.

    Raises:
        Unknown: If transformers lacks the model, or the class that it has to guess does not fit the tensors.
        Refusal: If the class that the config names does not.
    """
    config, where = source.config, source.files.folder / CONFIG
    model_type, classes = config.get("model_type"), config.get("architectures") or []
    if not isinstance(classes, list) or not all(isinstance(name, str) for name in classes):
        raise Refusal(f'{where}: "architectures" must be a list of names')
    if not isinstance(model_type, str) or model_type not in transformers.CONFIG_MAPPING:
        raise Unknown(f"transformers {transformers.__version__} has no model type {model_type!r}")

    known = (getattr(transformers, name, None) for name in classes)
    named = [
        cls for cls in known if getattr(cls, "config_class", None) is transformers.CONFIG_MAPPING[model_type]
    ]
    is_sure = bool(named) and "auto_map" not in config
    problems = []
    try:
        for model in _build(config, named):
            architecture = Architecture(model)
            problems.append(_misfit(source, architecture, must_be_whole=source.files.globbed or not is_sure))
            if not problems[-1]:
                return architecture
    except Exception as error:  # a config's and a model's constructors raise many kinds
        problems.append(f"transformers cannot build the model of {where}: {type(error).__name__}: {error}")
    raise (Refusal if is_sure else Unknown)(problems[0] if problems else f"{where} names no class of model")


def _build(content: dict[str, Any], classes: list[Any]) -> Iterator[Any]:
    """A model of each class, or if there is none, of each that a user might load it with."""
    with tempfile.TemporaryDirectory() as folder:  # transformers would stop at the original's byte-order mark
        write_json(Path(folder, CONFIG), content)
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config._attn_implementation = "eager"  # any other may name a kernel to download
    for model_class in classes or [each[type(config)] for each in _AUTO_CLASSES if type(config) in each]:
        with torch.device("meta"), meta_device_safe_creation_ops(), no_init_weights():
            model = model_class(config)
        yield model


def _misfit(source: Source, architecture: Architecture, must_be_whole: bool) -> str:
    """Why the source's tensors are not this model's, if they are not."""
    folder, model = source.files.folder, type(architecture.model).__name__
    for name, header in source.headers.items():
        place = architecture.place(name)
        expected = None if place.converter else architecture.state.get(place.key)
        if expected is not None and expected.shape != header.shape:
            shapes = f"{list(header.shape)}, where the {model} of {CONFIG} has {list(expected.shape)}"
            return f"{name} in {folder / header.shard} is {shapes}"
    if must_be_whole and (missing := architecture.missing(source.headers)):
        return f"{folder} lacks {len(missing)} of the weights of a {model}, such as {missing[0]}"
    return ""
