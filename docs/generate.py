"""Write the pages of the manual that are made from the source: `python docs/generate.py`."""

import ast
import copy
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml

from recbole_mm import ops
from recbole_mm.config import fates, registry, tunable
from recbole_mm.io.shipped import PROPERTIES, shipped_models
from recbole_mm.models import contract
from recbole_mm.models.cross_domain.base import BatchSide, CrossDomainEmbeddingModel, CrossDomainRecommender
from recbole_mm.models.multimodal.base import Features, MultimodalRecommender
from recbole_mm.models.sequential import CausalModel, SequentialModel

NOTE = "<!-- Made from the source by docs/generate.py. Change the source, and run that script. -->"
TYPES = {"boolean": "true or false", "null": "unset", "object": "mapping"}
BOUNDS = {"exclusiveMinimum": ">", "minimum": "≥", "exclusiveMaximum": "<", "maximum": "≤"}
BASE_CLASSES = (
    MultimodalRecommender,
    Features,
    CrossDomainRecommender,
    CrossDomainEmbeddingModel,
    BatchSide,
    SequentialModel,
    CausalModel,
)
OPS_SECTIONS = {  # each with its modules
    "Building graphs, and propagating over them": ("propagation",),
    "Dense layers": ("graph", "dense", "memory"),
    "Losses": ("losses",),
    "Neighbours and links": ("search", "links"),
}
NOT_FOR_MODELS = ("Graph", "keep_freed_memory", "release_freed_memory")  # the first has its own section
EXAMPLES = """{learning_rate_scheduler: [0.96, 50], feat_embed_dim: 64, latent_embedding: 64, cl_loss: 0.01,
    n_layers: 1, mm_image_weight: 0.25, cf_model: mf, vision_feature_file: v.npy, text_feature_file: t.npy,
    filter_out_cod_start_users: true, train_epochs: ['BOTH:300'], item_link_file_path: null, recdim: 64, layer_num: 3,
    temp: 0.2, ssl_task: FAC, mm_fusion_mode: concat, adj_type: pre, aggr_mode: add, mode: local, lambda: 0.1,
    gamma: 0.1, source_embedding_size: 64, target_embedding_size: 64}"""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, ["---"] * len(header), *rows))
    return "\n".join(f"| {line} |" for line in lines)


def code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def shown(default: str) -> str:
    return "unset" if default == "~" else f"`{default}`"


def entries(path: Path) -> Iterator[tuple[str, str, str]]:
    """The name, default and comment of each setting in a YAML file. A nested one is named as on the command line."""
    parent = ""
    for indent, name, value, comment in re.findall(r"^( *)(\w+):([^#\n]*)#?(.*)", path.read_text("utf-8"), re.M):
        parent = parent if indent else name
        if value := value.strip():
            meaning = comment.strip().replace("<", r"\<")
            yield f"{parent}.{name}" if indent else name, value, meaning


def type_of(schema: Mapping[str, Any]) -> str:
    if "anyOf" in schema:
        return ", or ".join(map(type_of, schema["anyOf"]))
    if "enum" in schema:
        return code(schema["enum"])
    bounds = " and ".join(f"{sign} {schema[key]:g}" for key, sign in BOUNDS.items() if key in schema)
    return f"{TYPES.get(schema['type'], schema['type'])} {bounds}".strip()


def model_section(model: str) -> Iterator[str]:
    path, own = PROPERTIES / "model" / f"{model}.yaml", tunable.own_names(model)
    parents = [base.__name__ for base in registry.model_class(model).__bases__ if registry.is_ours(base.__name__)]
    types = registry.model_class(model).settings_class.model_json_schema()["properties"]
    rows = [row for row in entries(path) if not row[0].startswith("search_space.")]
    yield f"### {model}"
    yield from re.findall(r"\A# (.*)", path.read_text("utf-8"))
    yield from (f"It has the settings of {parent}, and these." for parent in parents)
    typed = ((f"`{name}`", type_of(types[name]), shown(value), text) for name, value, text in rows if name in own)
    yield table(("Setting", "Type", "Default", "Meaning"), typed)
    shared = [f"`{name}: {value}`" + f" {text}" * text.startswith("[") for name, value, text in rows if name not in own]
    searched = f"`tune` searches {code(tunable.default_space(model))}."
    yield f"It also sets {', '.join(shared)}. {searched}" if shared else searched


def idle_in_some_runs() -> Iterator[tuple[str, str]]:
    """The conditions are code, so their names and reasons are read from the keys of their dict."""
    tree = ast.parse(inspect.getsource(fates._no_effect_in_this_run))
    for key in filter(None, next(node for node in ast.walk(tree) if isinstance(node, ast.Dict)).keys):
        names, reason = eval(ast.unparse(key), {"model": SimpleNamespace(name="the model")})
        yield code(names.split()), reason


def translations() -> Iterator[tuple[str, str]]:
    def written(values: Mapping[str, Any]) -> str:
        return f"`{yaml.safe_dump(values, default_flow_style=True).strip()[1:-1]}`" if values else "nothing"

    examples = yaml.safe_load(EXAMPLES)
    for name, translate in fates.TRANSLATED.items():
        yield written({name: examples[name]}), written(translate(examples[name])).replace("'", "")


def settings_page() -> Iterator[str]:
    yield "# Settings"
    yield (
        "[Data](data.md#settings) says where settings can be given, and which place wins. A setting takes effect, is\n"
        "named on the console as having none, or is refused. RecBole's settings that are not on this page keep their\n"
        "meaning, except `repeatable`, `checkpoint_dir`, `eval_batch_size` and `gpu_id`, which\n"
        "[Logs](logs.md#what-is-scored) and [Runs](runs.md) describe.\n"
        "The flags of `prepare` are on [its own page](prepare.md)."
    )
    yield "## Every run"
    overall = ((f"`{name}`", shown(value), text) for name, value, text in entries(PROPERTIES / "overall.yaml"))
    yield table(("Setting", "Default", "Meaning"), overall)
    yield "## Each model"
    for model in shipped_models():
        yield from model_section(model)
    yield "## Settings that are translated"
    yield (
        "These settings of MMRec and RecBole-CDR become ours. `n_layers` is translated for LATTICE, MGCN and SMORE\n"
        "only. A value that has no counterpart here, such as a file of item links, is refused."
    )
    yield table(("For example", "Becomes"), translations())
    yield "## Settings without effect"
    yield "These are accepted so that existing config files work. The console names each one that you set."
    groups = groupby(fates.NO_EFFECT, fates.NO_EFFECT.__getitem__)
    yield table(("Setting", "Reason"), ((code(names), reason) for reason, names in groups))
    yield "These have no effect in some runs only."
    yield table(("Setting", "The reason in such a run"), idle_in_some_runs())


def definition_of(thing: Any) -> Any:
    return ast.parse(inspect.getsource(thing)).body[0]


def call_of(node: ast.FunctionDef) -> str:
    """Its name and parameters, with their defaults and without their types."""
    if "property" in map(ast.unparse, node.decorator_list):
        return node.name
    parameters = copy.deepcopy(node.args)
    parameters.args = [parameter for parameter in parameters.args if parameter.arg not in ("self", "cls")]
    for part in ast.walk(parameters):
        if isinstance(part, ast.arg):
            part.annotation = None
    parameters.defaults = [ast.Name("...") if isinstance(d, ast.Name) else d for d in parameters.defaults]
    return f"{node.name}({ast.unparse(parameters)})"


def bullet(name: str, text: str) -> str:
    return f"- `{name}`: {' '.join(text.split())}" if text else f"- `{name}`"


def members(kind: ast.ClassDef) -> Iterator[str]:
    """Each attribute, and each method that is public and has a docstring. An attribute's is the string after it."""
    for node, after in zip(kind.body, [*kind.body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign):
            yield bullet(ast.unparse(node), ast.literal_eval(after.value) if isinstance(after, ast.Expr) else "")
        elif isinstance(node, ast.FunctionDef) and (text := ast.get_docstring(node)):
            if node.name.startswith("__"):  # an operator, whose docstring shows its use
                yield f"- {text}"
            elif not node.name.startswith("_"):
                yield bullet(call_of(node), text)


def class_section(kind: ast.ClassDef) -> Iterator[str]:
    yield f"### {kind.name}"
    yield ast.get_docstring(kind) or ""
    if lines := list(members(kind)):
        yield "\n".join(lines)


def contract_part() -> Iterator[str]:
    tree = ast.parse(inspect.getsource(contract))
    yield "## The contract"
    yield "These classes are in `recbole_mm.models.contract`."
    yield from (ast.get_docstring(tree) or "").split("\n\n")[1:]
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            yield from class_section(node)


def base_classes_part() -> Iterator[str]:
    yield "## Base classes"
    yield (
        "Import `MultimodalRecommender` from `recbole_mm.models.multimodal`, and `CrossDomainEmbeddingModel` from\n"
        "`recbole_mm.models.cross_domain`. Both set `self.device`, and `self.settings` from the `settings_class`.\n"
        "Both derive `predict`, `full_sort_predict` and `vectors` from your `forward`.\n"
        "`SequentialModel` and `CausalModel`, from `recbole_mm.models.sequential`, have [a page](sequential.md) too."
    )
    for kind in BASE_CLASSES:
        yield from class_section(definition_of(kind))


def ops_part() -> Iterator[str]:
    yield "## Operations"
    yield "After `from recbole_mm import ops`, these are `ops.Graph`, `ops.take` and so on."
    yield from class_section(definition_of(ops.Graph))
    offered = [thing for name, thing in vars(ops).items() if callable(thing) and name not in NOT_FOR_MODELS]
    for title, modules in OPS_SECTIONS.items():
        yield f"### {title}"
        nodes = [definition_of(thing) for thing in offered if thing.__module__.rpartition(".")[2] in modules]
        calls = (call_of(node) if isinstance(node, ast.FunctionDef) else node.name for node in nodes)
        yield "\n".join(bullet(call, ast.get_docstring(node) or "") for call, node in zip(calls, nodes, strict=True))


def reference_page() -> Iterator[str]:
    yield "# Reference for model authors"
    yield (
        "This page lists the [contract](#the-contract) that every model keeps, the [base classes](#base-classes)\n"
        "that do most of that for you, and the [operations](#operations) to build from.\n"
        "[Your own model](own_model.md) shows how to use them. In a shape, U is the number of users, I that of the\n"
        "items, and d the width of a vector."
    )
    yield from contract_part()
    yield from base_classes_part()
    yield from ops_part()


def pages() -> dict[Path, str]:
    parts = {"settings.md": settings_page(), "model_reference.md": reference_page()}
    return {Path(__file__).with_name(name): "\n\n".join([NOTE, *blocks]) + "\n" for name, blocks in parts.items()}


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content, "utf-8", newline="\n")
