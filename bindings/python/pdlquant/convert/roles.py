"""Says of each stored tensor whether it is a weight that loaders take quantized. In doubt, it is not."""

from __future__ import annotations

import re

from torch import nn
from transformers import PreTrainedModel

from . import experts, names
from .architecture import Architecture
from .bytecode import is_read_directly
from .matrix import Matrix, Role
from .methods import BlockFp8, GptOssMxfp4
from .names import lineage, module_of
from .schemes import Scheme
from .source import Source

_TOWER = "towers and their projectors"


def role_of(name: str, source: Source, architecture: Architecture | None, scheme: Scheme) -> Role:
    if not source.is_matrix(name):
        return "norms and biases"
    if 0 in source.headers[name].shape:
        return "empty"
    if not source.is_float(name):
        return "not in 16 or 32 bits"
    if architecture:
        return _by_module(name, source, architecture, scheme)
    return "not known to be an expert" if isinstance(scheme.method, GptOssMxfp4) else _by_name(name, source)


def _by_name(name: str, source: Source) -> Role:
    module = module_of(name)
    if names.TOWER.fullmatch(module):
        return _TOWER
    is_matrix = name.endswith(".weight") and len(source.headers[name].shape) == 2
    stays = any(kind.fullmatch(module) for kind in (names.HEAD, names.ROUTER, names.AUXILIARY))
    if is_matrix and names.PROJECTION.fullmatch(module) and not stays:
        return [Matrix.whole(source, name, module)]
    return "not a well-known projection"


def _by_module(name: str, source: Source, architecture: Architecture, scheme: Scheme) -> Role:
    place = architecture.place(name)
    if place.key not in architecture.state:
        return "not used by transformers"
    target = module_of(place.key)
    module = architecture.modules[target]
    if reason := _why_it_stays(place.key, architecture):
        return reason
    if isinstance(scheme.method, GptOssMxfp4):
        return experts.role_in_gpt_oss(name, source, architecture)
    if target.endswith(".experts"):
        return experts.role_of(name, source, architecture)

    if type(module) is not nn.Linear or not place.key.endswith(".weight"):
        return f"not a plain Linear, but a {type(module).__name__}"
    if place.converter or not name.endswith(".weight"):
        return "transformers splits, joins or reorders it as it loads"
    if not all(map(architecture.would_load, scheme.names(name), scheme.names(place.key))):
        return "transformers renames it, but would not rename its scales"
    if isinstance(scheme.method, BlockFp8) and names.experts_of(target):
        return "experts that transformers cannot hold in block FP8"
    if names.AUXILIARY.fullmatch(module_of(name)):
        return "indexers and gates, which an engine may hold in 16 bits whatever the config says"
    if is_read_directly(target, architecture):
        return "the model's code reads the weight itself, and would take codes for values"
    return [Matrix.whole(source, name, target)]


def _why_it_stays(key: str, architecture: Architecture) -> str | None:
    """The reason, if the parameter's part in the model is one that is never quantized."""
    model, target = architecture.model, module_of(key)
    module, *outer = (architecture.modules[name] for name in (*lineage(target), ""))
    in_float32 = {*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())}

    if model.config.sub_configs:
        owner = next(each for each in outer if isinstance(each, PreTrainedModel))
        if type(owner.config) is not architecture.text_config or names.TOWER.fullmatch(target):
            return _TOWER
    if isinstance(module, nn.Embedding):
        return "embeddings"
    if key in architecture.tied:
        return "tied to another weight"
    if names.HEAD.fullmatch(target) or not any(isinstance(each, nn.ModuleList) for each in outer[1:]):
        return "heads, and other weights outside the layers"
    if (
        names.ROUTER.fullmatch(target)
        or any(re.search("Router|Gating", type(each).__name__) for each in (module, *outer))
        or getattr(outer[0], "experts", module) is not module
    ):
        return "routers"
    if any(re.search(pattern.replace("*", ".*"), key) for pattern in in_float32):
        return "transformers keeps it in float32"
    return None
