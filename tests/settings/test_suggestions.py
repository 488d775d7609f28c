import pytest

from earsmith.errors import UserError
from earsmith.models.registry import module_of
from earsmith.settings.loading import asked_settings, validated
from earsmith.settings.run import Settings
from earsmith.training.early_checks import check_model


def refusal_of(key):
    with pytest.raises(UserError, match="There is no setting") as refusal:
        check_model(validated(Settings, asked_settings(None, {key: 1}, {})).model)
    return str(refusal.value)


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("lr", "optimizer.learning_rate (--lr)?"),
        ("optimizer.lr", "optimizer.learning_rate (--lr)?"),
        ("model.optim.lr", "optimizer.learning_rate (--lr)?"),
        ("model.train_ds.batch_size", "batch.seconds? A batch is measured in seconds"),
        ("batch.size", "batch.seconds?"),
        ("epochs", "length.epochs?"),
        ("trainer.max_epochs", "length.epochs?"),
        ("wd", "optimizer.weight_decay?"),
        ("warmup", "schedule.warmup_steps?"),
        ("optimiser.name", "optimizer.name?"),
        ("every_steps", "evaluation.every_steps or checkpoint.every_steps?"),
        ("dropout", "model.dropout?"),
        ("model.encoder.d_model", "model.width?"),
        ("num_workers", "every usable core"),
    ],
)
def test_a_name_from_another_toolkit_leads_to_ours(key, advice):
    assert advice in refusal_of(key)


@pytest.mark.parametrize("key", ["x", "label_smoothing", "logging_steps", "model.norm", "eps"])
def test_nothing_is_suggested_for_a_setting_that_has_no_counterpart(key):
    assert "Did you mean" not in refusal_of(key)


@pytest.mark.parametrize(
    ("name", "meant"),
    [("whisper-small", "openai/whisper-small"), ("Auto", "auto"), ("citrinet", None)],
)
def test_a_model_is_suggested_only_if_it_is_likely(name, meant):
    with pytest.raises(
        UserError, match=f"{name}. " + (f"Did you mean {meant}" if meant else "Give")
    ):
        module_of(name, {})
