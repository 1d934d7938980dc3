import os

import pytest

# No library reports its use, looks for updates or installs packages.
os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_UPDATE_CHECK="1",
    NO_ALBUMENTATIONS_UPDATE="1",
    ORT_DISABLE_TELEMETRY="1",
    YOLO_AUTOINSTALL="0",
    YOLO_OFFLINE="1",
)


@pytest.fixture(autouse=True)
def _leave_the_settings_of_ultralytics_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
