"""The public names of the installed package, as data.

At a release, `python -m tests.released.surface > tests/released/surface.json` records them.
"""

import argparse
import dataclasses
import importlib
import inspect
import json

MODULES = (
    "burn_telemetry",
    "burn_telemetry.records",
    "burn_telemetry.testing",
    *(
        f"burn_telemetry.integrations.{name}"
        for name in ("accelerate", "lightning", "logging", "transformers")
    ),
)
_LITERALS = (type(None), bool, int, float, str, tuple)


def parameters(function):
    """Each as `[name, kind, default]`. The default is None if there is none."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else _default(p.default)]
        for p in inspect.signature(function).parameters.values()
        if not p.name.startswith("_")
    ]


def _default(value):
    return repr(value) if isinstance(value, _LITERALS) else "..."


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("burn_telemetry")


def callables():
    """The parameters of each public function, class and method, by its dotted name."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            path, thing = f"{module.__name__}.{name}", getattr(module, name)
            # A History is only ever handed out, so its constructor is not public.
            made_by_users = name != "History" and (
                inspect.isfunction(thing)
                or dataclasses.is_dataclass(thing)
                or hasattr(thing, "_fields")
                or _is_ours(thing.__init__)
            )
            found[path] = parameters(thing) if made_by_users else []
            if module.__name__ == "burn_telemetry" and inspect.isclass(thing):
                for key, member in inspect.getmembers(thing, inspect.isfunction):
                    if _is_ours(member) and not key.startswith("_"):
                        found[f"{path}.{key}"] = parameters(member)
    return found


def flags():
    """The flags of each command."""
    from burn_telemetry._cli.main import COMMANDS

    found = {}
    for command in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"burn_telemetry._cli.{command}").add_arguments(parser)
        found[command] = [flag for action in parser._actions for flag in action.option_strings]
    return found


if __name__ == "__main__":
    lines = [f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in callables().items()]
    print('{"callables": {\n' + ",\n".join(lines) + f'\n}}, "flags": {json.dumps(flags())}}}')
