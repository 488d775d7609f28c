"""The release's functions, classes, commands, flags and settings are all still there."""

import inspect
import json
import re
from inspect import Parameter

import pytest
import tomli_w
from compatibility import release_only
from compatibility.comparing import differences
from compatibility.programs import DOCUMENTED_MEMBERS, command, public_members
from support import ROOT

import earsmith
from earsmith.settings.run import Settings

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def broken_calls(released, current):
    """Why a call that suits the signature `released` may fail or change under `current`."""
    places = list(current.parameters)
    for place, old in enumerate(released.parameters.values()):
        if (new := current.parameters.get(old.name)) is None:
            yield f"{old.name} is gone"
            continue
        if new.kind not in (old.kind, Parameter.POSITIONAL_OR_KEYWORD):
            yield f"{old.name} is now {new.kind.description}"
        if old.kind in POSITIONAL and places.index(old.name) != place:
            yield f"{old.name} has moved"
        if old.default is not Parameter.empty and new.default != old.default:
            yield f"{old.name} defaulted to {old.default!r}, and now to {new.default!r}"
    for new in current.parameters.values():
        is_required = new.default is Parameter.empty and new.kind not in VARIADIC
        if is_required and new.name not in released.parameters:
            yield f"{new.name} is new and required"


def test_public_functions_and_classes_take_the_calls_that_they_took(release):
    released, current, faults = release.call(public_members), public_members(), []
    for owner, names in DOCUMENTED_MEMBERS.items():
        assert {f"{owner}.{name}" for name in names} <= released.keys()
    for name, old in released.items():
        if name not in current:
            faults.append(f"{name} is gone")
        elif isinstance(old, inspect.Signature):
            faults += [f"{name}: {fault}" for fault in broken_calls(old, current[name])]
        elif isinstance(old, set):
            faults += [f"{name} is no longer a {base}" for base in old - current[name]]
        else:
            faults += differences(old, current[name], name)
    assert faults == []


@pytest.fixture(scope="module")
def flags_by_command(release):
    flags = release.call(release_only.flags_by_command)
    assert (flags["train"]["-o"], flags["train"]["--trial"]) == (True, False)
    return flags


def test_every_command_takes_the_flags_that_it_took(flags_by_command):
    """An unknown flag is refused before `--help` is answered, so no command runs."""
    refused = []
    for name, flags in flags_by_command.items():
        for flag, takes_value in flags.items():
            joined = f"{flag}=1" if flag.startswith("--") else f"{flag}1"
            output = command(name, joined if takes_value else flag, "--help")
            if output.status or not output.stdout.startswith("Usage:"):
                refused.append(f"{name} {flag}")
    assert refused == []


@pytest.mark.parametrize("flag", ["--version", "--help", "-h"])
def test_the_program_takes_its_own_flags(release, flag):
    assert command(flag).status == release.call(command, flag).status == 0


def arguments_in(help_text):
    """The positional arguments of the usage line. An optional one is in brackets."""
    usage = help_text.partition("\n\n")[0].partition("[OPTIONS]")[2]
    return re.sub(r"(\.{3}|\[|\])\1", r"\1", re.sub("[{}]", "", usage)).upper().split()


def remarks_in(help_text):
    """For each flag or argument, what ends its help in brackets: `required`, or `default: X`."""
    remarks = {}
    for entry in re.split(r"\n  (?=\S)|\n\n", help_text):
        if found := re.search(r"\[(required|default: [^]]*)\]$", " ".join(entry.split())):
            flags = re.findall(r"--[\w-]+", entry.partition("  ")[0])
            remarks |= dict.fromkeys(flags or [entry.split()[0].upper().rstrip(".")], found[1])
    return remarks


def test_every_command_keeps_its_arguments_and_defaults_and_requires_no_more(
    release, flags_by_command
):
    def required(remarks):
        return {name for name, remark in remarks.items() if remark == "required"}

    assert remarks_in(release.call(command, "lm", "--help").stdout)["--order"] == "default: 4"
    for name in flags_by_command:
        released, current = release.call(command, name, "--help"), command(name, "--help")
        arguments = arguments_in(released.stdout)
        for old, new in zip(arguments, arguments_in(current.stdout)[: len(arguments)], strict=True):
            assert new in (old, f"[{old}]", f"{old}..."), name
        old, new = remarks_in(released.stdout), remarks_in(current.stdout)
        assert required(new) <= required(old), name
        defaults = {flag: old[flag] for flag in old.keys() - required(old)}
        assert differences(defaults, new, name) == []


def test_run_settings_keep_their_keys_and_fallbacks(release):
    released = release.call(release_only.run_setting_defaults)
    assert differences(released, Settings().model_dump(mode="json")) == []
    assert Settings.model_validate(released) == Settings()


def test_run_settings_keep_their_choices(release):
    choices = release.call(release_only.run_setting_choices)
    assert ("optimizer", "name", "novograd") in choices
    for table, key, choice in choices:
        Settings.model_validate({table: {key: choice}})


def documented_settings(mention):
    """Keys and fallbacks from the section of docs/settings.md whose introduction has `mention`.

    Another test holds that page to the code.
    """
    for section in (ROOT / "docs" / "settings.md").read_text("utf-8").split("\n## ")[1:]:
        if mention in section.partition("\n|")[0]:
            rows = re.findall(r"^\| `([\w.]+)` \| (?:`(.*?)`)? ?\|", section, re.MULTILINE)
            return {key: json.loads(fallback or "null") for key, fallback in rows}
    return {}


def test_every_model_keeps_its_options_and_their_fallbacks(release):
    for name, options in release.call(release_only.option_defaults_by_model).items():
        mention = "For a Hugging Face model" if name == "pretrained" else f"`{name}`"
        released = {f"model.{key}": value for key, value in options.items()}
        assert differences(released, documented_settings(mention), name) == []


def test_a_cluster_profile_keeps_its_keys_and_fallbacks(release):
    released = release.call(release_only.profile_defaults) | {"scheduler": None}
    assert differences(released, documented_settings("Profiles")) == []


def test_a_cluster_profile_with_every_released_key_is_accepted(release, tmp_path):
    amounts = {"cpus_per_node": 2, "memory": "8G", "time_limit": "1h"}
    profile = {
        key: amounts.get(key, "some-name") if fallback is None else fallback
        for key, fallback in release.call(release_only.profile_defaults).items()
    }
    (tmp_path / "site.toml").write_text(tomli_w.dumps(profile))
    result = earsmith.train(tmp_path, tmp_path / "run", on=tmp_path / "site.toml", dry_run=True)
    assert "--account=some-name" in result["script"]
