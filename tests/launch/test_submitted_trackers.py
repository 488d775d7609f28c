import re
import sys

import pytest

import earsmith
from earsmith.launch import pod

BOTH = {"execution.mlflow": True, "execution.wandb": True}


@pytest.mark.parametrize("where", [{}, {"on": "slurm", "dry_run": True}])
@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_a_missing_client_is_refused_before_training(name, where, store, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(earsmith.UserError, match=re.escape(f'pip install ".[{name}]"')):
        earsmith.train(store, tmp_path / "run", settings={f"execution.{name}": True}, **where)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("scheduler", ["slurm", "openpbs", "kubeflow"])
def test_a_job_is_told_where_to_track_and_holds_no_key(scheduler, store, tmp_path, monkeypatch):
    monkeypatch.setattr(pod, "requirements_for", lambda extras: [f"extra-{one}" for one in extras])
    monkeypatch.setenv("WANDB_PROJECT", "my-project")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:5000")
    for name in ("WANDB_API_KEY", "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.setenv(name, "my-secret")
    result = earsmith.train(store, tmp_path / "run", settings=BOTH, on=scheduler, dry_run=True)
    expected = ["execution.mlflow=true", "execution.wandb=true", "my-project", "127.0.0.1:5000"]
    expected += ["extra-mlflow", "extra-wandb"] * (scheduler == "kubeflow")
    assert [text for text in expected if text not in result["script"]] == []
    assert "my-secret" not in result["script"]
