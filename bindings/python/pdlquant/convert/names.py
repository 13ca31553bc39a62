"""What only names can tell: how engines fuse modules, and what the modules of any model tend to be called."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

# An expert's gate, up and down projections.
EXPERT_PROJECTIONS = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))

# Siblings that vLLM or SGLang join into one matrix, in at least one model.
_FUSED = (
    {"q_proj", "k_proj", "v_proj", "a_proj", "b_proj", "f_proj", "g_proj", "f_a_proj", "g_a_proj"},
    {"q_a_proj", "kv_a_proj_with_mqa", "g_proj"},
    {"query", "key", "value"},
    {"q", "k", "v"},
    {"wq", "wk", "wv", "weights_proj"},
    {"wq_a", "wkv", "wgate"},
    {"linear_q", "linear_k", "linear_v"},
    {"index_q_proj", "index_k_proj", "index_v_proj"},
    {"wq_du", "wk_dv", "wv_dv", "wr_du", "attn_sink_proj", "gate_attn"},
    {"key_proj", "value_proj"},
    {"in_proj_qkv", "in_proj_z"},
    {"in_proj_a", "in_proj_b"},
    {"f_b_proj", "g_b_proj"},
    {"gate_proj", "up_proj", "dense_h_to_4h"},
    {"w1", "w3"},
    {"fc1", "fc3"},
    {"c_fc_0", "c_fc_1"},
)

# These match a module's whole name.
PROJECTION = re.compile(
    r".*\.\d+\.(.*\.)?((q|k|v|o|qkv|q_a|q_b|kv_b|gate|up|gate_up|down)_proj|kv_a_proj_with_mqa|w[123])"
)
HEAD = re.compile(r"(.*[._])?heads?(\..*)?")
ROUTER = re.compile(r"(.*\.)?(router|gate|gating|\w+_gate|\w+_router)(\..*)?")
TOWER = re.compile(r"(.*[._])?(visual|vision|vit|image|audio|speech|projector|connector|perceiver)([._].*)?")
# Small matrices beside attention and residuals, which vLLM or SGLang never quantize in at least one model.
AUXILIARY = re.compile(
    r".*(index|compressor|lowrank|input_mix|block_inject|latent|_res_proj|_expert_(up_)?proj|\.[bg]_proj$).*"
)

_EXPERTS = re.compile(r".*\.experts(?=\.|$)")


def module_of(tensor: str) -> str:
    return tensor.rpartition(".")[0]


def lineage(module: str) -> list[str]:
    """The module and those that it lies in, from the inside out, without the root."""
    parts = module.split(".")
    return [".".join(parts[:count]) for count in range(len(parts), 0, -1)]


def experts_of(name: str) -> str | None:
    """The module with all of a layer's experts, if the module or tensor `name` belongs to one."""
    return match[0] if (match := _EXPERTS.match(name)) else None


def fused_sets(modules: Iterable[str]) -> list[list[str]]:
    """Parts the modules into those that an engine may fuse. Most are alone."""
    children = defaultdict(list)
    for module in modules:
        parent, dot, child = module.rpartition(".")
        children[parent + dot].append(child)

    found = []
    for parent, names in children.items():
        sets = [{name} for name in names]
        for fused in _FUSED:
            if touching := [each for each in sets if each & fused]:
                sets = [each for each in sets if each not in touching] + [set().union(*touching)]
        found += [[parent + name for name in sorted(each)] for each in sets]
    return found
