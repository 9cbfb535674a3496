"""The order in which configs are merged, and the node that each of ours is merged into."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hydra.core.default_element import ResultDefault
from omegaconf import DictConfig, Node

from burn_telemetry._hydra import catalog
from burn_telemetry._hydra.config_source import GROUP, PROVIDER, TELEMETRY

if TYPE_CHECKING:
    from hydra._internal.config_repository import IConfigRepository


def ours_first(defaults: list[ResultDefault], repo: IConfigRepository) -> list[ResultDefault]:
    """Typed nodes, then presets, then all that is not ours, wherever the app's `_self_` stands."""
    order: list[tuple[int, int]] = []
    section = 0
    for default in defaults:
        path = default.config_path or ""
        if path == TELEMETRY:
            order.append((0, 0))
        elif is_ours(default, repo):
            order.append((section, 0 if _kind(default, repo) else 1))
        else:
            order.append((section, 2))
            # What follows a `logger: null` must stay behind it, or be wiped out by it.
            section += not default.package and sets_plain_logger(repo, path)
    return [defaults[index] for index in sorted(range(len(defaults)), key=order.__getitem__)]


def mend_packages(defaults: list[ResultDefault], repo: IConfigRepository) -> dict[str, str]:
    """Sends the values of presets to the destinations that they are meant for.

    A destination has an absolute package, while a preset inherits that of the file that lists it.
    Returns the kind of each destination that was put outside `logger`, by its package.
    """
    elsewhere, keys = {}, set()
    for default in defaults:
        if kind := _kind(default, repo):
            if default.package in (GROUP, "", None):  # as in `logger@logger: jsonl`
                default.package = f"{GROUP}.{kind}"
            head, _, key = (default.package or "").partition(".")
            if head == GROUP:
                keys.add(key)
            else:
                elsewhere[default.package or ""] = kind
    for default in defaults:
        path = default.config_path or ""
        loaded = (
            repo.load_config(path)
            if path.startswith(f"{GROUP}/") or is_ours(default, repo)
            else None
        )
        if loaded is None or loaded.header["package"] or not isinstance(loaded.config, DictConfig):
            continue
        given = set(loaded.config)
        if given <= keys and not any(
            "_target_" in str(loaded.config._get_node(key)) for key in given
        ):
            default.package = GROUP if given or default.package else default.package
    return elsewhere


def destination_keys(defaults: list[ResultDefault], repo: IConfigRepository) -> list[str]:
    """The keys under `logger` at which our typed nodes are merged."""
    places = [
        (default.package or "").partition(".") for default in defaults if _kind(default, repo)
    ]
    return [*dict.fromkeys(key for head, _, key in places if head == GROUP)]


def top_keys_of_loggers(defaults: list[ResultDefault], repo: IConfigRepository) -> list[str]:
    """The keys that options of `logger` with a global package set at the top of the config."""
    keys = []
    for default in defaults:
        path = default.config_path or ""
        loaded = repo.load_config(path) if path.startswith(f"{GROUP}/") else None
        if loaded and not default.package and isinstance(loaded.config, DictConfig):
            keys += [str(key) for key in loaded.config]
    return keys


def is_ours(default: ResultDefault, repo: IConfigRepository) -> bool:
    loaded = repo.load_config(default.config_path or "")
    return loaded is not None and loaded.provider == PROVIDER


def sets_plain_logger(repo: IConfigRepository, path: str) -> bool:
    node = top_node(repo, path, GROUP)
    return node is not None and not isinstance(node._value(), dict)


def top_node(repo: IConfigRepository, path: str, key: str) -> Node | None:
    loaded = repo.load_config(path)
    if loaded is None or not isinstance(loaded.config, DictConfig):
        return None
    node = loaded.config._get_node(key, validate_access=False)
    return node if isinstance(node, Node) and not node._is_missing() else None


def telemetry_nodes(defaults: list[ResultDefault], repo: IConfigRepository) -> list[Node]:
    """What each config of the list sets `telemetry` to."""
    nodes: list[Node | None] = []
    for default in defaults:
        path = default.config_path or ""
        if not default.package:
            nodes.append(top_node(repo, path, "telemetry"))
        elif default.package == "telemetry" and (loaded := repo.load_config(path)):
            nodes.append(loaded.config)
    return [node for node in nodes if node is not None]


def _kind(default: ResultDefault, repo: IConfigRepository) -> str | None:
    """The destination's option name, if `default` is the typed node of one."""
    name = (default.config_path or "").removesuffix(".yaml").rpartition("/")[2]
    return (
        name if is_ours(default, repo) and catalog.has(name) and catalog.target_of(name) else None
    )
