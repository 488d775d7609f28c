"""What an unknown setting or flag may have meant. No suggestion is better than a wrong one."""

import difflib
import re
from collections.abc import Collection, Iterable

# For each setting, its names in NeMo, Transformers, Lightning and the like.
_OTHER_NAMES = {
    "optimizer.learning_rate": "lr max_lr peak_lr base_lr",
    "optimizer.weight_decay": "wd l2",
    "optimizer.name": "optim opt optimiser",
    "optimizer.betas": "adam_beta1 adam_beta2 beta1 beta2 momentum",
    "optimizer.clip_norm": "max_grad_norm gradient_clip_val grad_clip clip_grad clip_grad_norm",
    "schedule.warmup_steps": "warmup warmup_ratio num_warmup_steps warmup_updates",
    "batch.seconds": "batch_size bs per_device_train_batch_size train_batch_size batch_duration",
    "batch.max_clip_seconds": "max_duration max_duration_in_seconds",
    "length.epochs": "max_epochs num_epochs num_train_epochs n_epochs",
    "length.max_steps": "steps num_steps max_iters max_updates total_steps",
    "length.budget": "max_time",
    "length.patience": "early_stopping early_stopping_patience",
    "evaluation.every_steps": "eval_steps val_check_interval eval_interval eval_every",
    "checkpoint.every_steps": "save_steps every_n_train_steps save_interval",
    "checkpoint.keep": "save_total_limit save_top_k",
    "execution.procs": "devices gpus num_gpus nproc nproc_per_node num_processes",
    "execution.device": "accelerator use_cpu no_cuda",
    "execution.precision": "fp16 bf16 amp mixed_precision dtype",
    "execution.compile": "torch_compile",
    "execution.sharded": "fsdp deepspeed",
    "execution.recompute": "gradient_checkpointing activation_checkpointing",
    "execution.micro_batch_seconds": "gradient_accumulation_steps accumulate_grad_batches",
    "text.subwords": "vocab_size",
    "data.language": "lang",
    "model.name": "model_name model_name_or_path",
    "model.init": "init_from_nemo_model init_from_ptl_ckpt init_from",
    "model.lora_rank": "lora_r",
    "model.dropout": "dropout hidden_dropout",
    "model.width": "width d_model hidden_size dim",
    "model.layers": "layers n_layers num_layers num_hidden_layers depth",
    "model.heads": "n_heads num_heads num_attention_heads",
    "model.bins": "n_mels num_mel_bins",
    "model.kernel": "conv_kernel_size kernel_size",
    "model.stride": "subsampling_factor",
    "model.freeze_features": "freeze_feature_encoder",
    "augment.frequency_masks": "freq_masks",
    "augment.frequency_mask": "freq_width mask_feature_prob",
    "augment.time_mask": "time_width mask_time_prob",
    "augment.speed": "speed_perturb",
    "seed": "random_seed seed_everything",
}
_SETTING_NAMED = {name: key for key, names in _OTHER_NAMES.items() for name in names.split()}
# The settings whose flag is not named as the last part of their key.
_FLAGS = {"optimizer.learning_rate": "--lr", "model.name": "--model"}
# What other toolkits need to be told, and earsmith does not.
_NEEDLESS = {
    "num_workers dataloader_num_workers workers": "Audio is decoded on every usable core.",
    "resume resume_from_checkpoint resume_if_exists ckpt_path": "The same command continues a run.",
    "output_dir exp_dir default_root_dir": "-o names the folder.",
}
_REMARKS = {
    "batch.seconds": " A batch is measured in seconds of audio.",
    "execution.micro_batch_seconds": " Gradients are accumulated until batch.seconds is reached.",
}
# How alike two names must be for one to count as a misspelling of the other.
_LIKENESS = 0.8


def closest(name: str, names: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(name, list(names), 1, _LIKENESS)), None)


def advice_on_setting(key: str, keys: Collection[str]) -> str:
    """A sentence or two on the unknown `key`, or none. `keys` are the settings that there are."""
    if needless := _why_needless(key):
        return needless
    meant = _settings_meant(key, keys)
    remark = _REMARKS.get(meant[0], "") if meant else ""
    named = [f"{one} ({_FLAGS[one]})" if one in _FLAGS else one for one in meant]
    return f"Did you mean {' or '.join(named)}?{remark}" if meant else ""


def advice_on_flag(flag: str, flags: Collection[str], keys: Collection[str]) -> str:
    """As `advice_on_setting`. `keys` are those that the command's --set takes."""
    name = flag.lstrip("-")
    if (same := f"--{name.replace('_', '-')}") in flags:
        return f"Did you mean {same}?"
    if keys and (needless := _why_needless(name)):
        return needless
    if meant := _settings_named(name, keys):
        own = _FLAGS.get(meant[0], f"--{_last_part(meant[0]).replace('_', '-')}")
        named = own if own in flags else " or ".join(f"--set {key}=VALUE" for key in meant)
        return f"Did you mean {named}?{_REMARKS.get(meant[0], '')}"
    longer = [one for one in flags if len(name) > 2 and one.startswith(same)]
    near = closest(name, (one.lstrip("-") for one in flags if one.startswith("--")))
    return f"Did you mean {' or '.join(longer) or f'--{near}'}?" if longer or near else ""


def _last_part(key: str) -> str:
    return re.sub(r"\W", "_", key.rpartition(".")[2]).lower()


def _why_needless(key: str) -> str:
    return next((why for names, why in _NEEDLESS.items() if _last_part(key) in names.split()), "")


def _settings_named(key: str, keys: Collection[str]) -> list[str]:
    """Those that have this name, in another table or in another toolkit."""
    table, name = key.partition(".")[0], _last_part(key)
    other = _SETTING_NAMED.get(re.sub(r"\W", "_", key)) or _SETTING_NAMED.get(name, "")
    # A model's options are not among the keys of all settings, since they depend on the model.
    is_option = other.startswith("model.") and table != "model" and "model.name" in keys
    if other in keys or is_option:
        return [other]
    named = [one for one in keys if _last_part(one) == name]
    # Several tables have a `name`, so it is the table that was misspelt.
    return [near] if named[1:] and "." in key and (near := closest(key, named)) else named


def _settings_meant(key: str, keys: Collection[str]) -> list[str]:
    if named := _settings_named(key, keys):
        return named
    table, name = key.rpartition(".")[0], _last_part(key)
    in_table = [one for one in keys if one.rpartition(".")[0] == table]
    for candidates in (in_table, keys):
        if near := closest(name, map(_last_part, candidates)):
            return [one for one in candidates if _last_part(one) == near]
    return [one for one in in_table if len(name) > 2 and _last_part(one).startswith(name)]
