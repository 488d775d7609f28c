"""Print docs/python.md from the docstrings of the public interface. `make docs` runs this."""

import ast
import inspect
import textwrap

import earsmith

HEAD = """\
# The Python interface

Each command is a function of the same name, whose keyword arguments are the command's flags. The
names on this page are public: a program that uses them keeps working in later releases.

```python
import earsmith

earsmith.train("corpus", "runs/de", model="auto", language="de", budget="2h")
print(earsmith.evaluate("runs/de")["wer"])
print(earsmith.load("runs/de").transcribe("interview.mp3")["text"])
```

Results are plain dictionaries, with the keys that the command prints under `--json`. Progress goes
to standard error. A fault that you can fix raises `earsmith.UserError`.

The decoding arguments that several functions share are explained under [`load`](#load), and the
terms of speech recognition in the [glossary](glossary.md)."""

SECTIONS = {
    "Corpora": "download prepare inspect align label suspects verify",
    "Training": "train status logs wait cancel report doctor demo",
    "Scoring": "evaluate score compare lm",
    "Using a model": "transcribe load Recogniser Stream serve export publish",
    "Callbacks": "Callback StepEvent EvaluationEvent CheckpointEvent",
    "Your own network": "Network LogMel",
    "Errors": "UserError JobError",
}
# The public members of the classes that also have others.
MEMBERS = {
    "Recogniser": "transcribe stream",
    "Stream": "push finish",
    "Network": "frame_samples least_samples perturbs_speed takes_filler frames forward "
    "weighted_logits at_step shard_blocks compile_layers",
    "LogMel": "__init__ frames forward",
}


def signature(node, name):
    """As the source has it, with one parameter per line if it is long."""
    arguments = node.args
    arguments.args = [one for one in arguments.args if one.arg != "self"]
    for one in (*arguments.args, *arguments.kwonlyargs):
        if isinstance(one.annotation, ast.Constant):
            one.annotation = ast.Name(one.annotation.value)
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    parts = list(map(parameter, arguments.args, defaults))
    if arguments.vararg or arguments.kwonlyargs:
        parts.append("*" + (ast.unparse(arguments.vararg) if arguments.vararg else ""))
    parts += map(parameter, arguments.kwonlyargs, arguments.kw_defaults)
    result = "" if node.name == "__init__" else f" -> {ast.unparse(node.returns)}"
    line = f"{name}({', '.join(parts)}){result}"
    if len(line) > 100:
        line = f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + f"){result}"
    return f"```python\n{line}\n```"


def parameter(node, default):
    return ast.unparse(node) + (f" = {ast.unparse(default)}" if default else "")


def with_values(node, function):
    """Defaults that the source gives by the name of a constant are shown as values."""
    values = {name: one.default for name, one in inspect.signature(function).parameters.items()}
    arguments = node.args
    last = arguments.args[len(arguments.args) - len(arguments.defaults) :]
    arguments.defaults = [ast.Name(repr(values[one.arg])) for one in last]
    arguments.kw_defaults = [ast.Name(repr(values[one.arg])) for one in arguments.kwonlyargs]
    return node


def parsed(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def describe_function(function, name):
    yield signature(with_values(parsed(function), function), name)
    yield inspect.getdoc(function) or ""


def describe_class(kind):
    node, name = parsed(kind), kind.__name__
    wanted, fields = MEMBERS.get(name, "").split(), []
    yield ast.get_docstring(node) or ""
    for member, following in zip(node.body, [*node.body[1:], None], strict=True):
        if isinstance(member, ast.AnnAssign) and (member.target.id in wanted or not wanted):
            text = following.value.value if isinstance(following, ast.Expr) else ""
            kind_of_field = ast.unparse(member.annotation).replace("|", "\\|")
            fields.append(
                f"| `{member.target.id}` | `{kind_of_field}` | {' '.join(text.split())} |"
            )
    if fields:
        yield "\n".join(["| attribute | type | meaning |", "| --- | --- | --- |", *fields])
    methods = [one.name for one in node.body if isinstance(one, ast.FunctionDef)]
    for method in dict.fromkeys(one for one in methods if one in wanted or not wanted):
        shown = name if method == "__init__" else f"{name}.{method}"
        yield from describe_function(getattr(kind, method), shown)


def main():
    assert sorted(" ".join(SECTIONS.values()).split()) == sorted(earsmith.__all__)
    parts = [HEAD]
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name in names.split():
            thing = getattr(earsmith, name)
            parts.append(f"### `{name}`")
            is_class = inspect.isclass(thing)
            parts += describe_class(thing) if is_class else describe_function(thing, name)
    print(*filter(None, parts), sep="\n\n")


if __name__ == "__main__":
    main()
