import pytest

from berth.importers.configs.files import ConfigFileError, load_config


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Load texts as the files `1.yaml`, `2.yaml` and so on."""
    monkeypatch.chdir(tmp_path)

    def load_texts(*texts):
        names = [f"{number}.yaml" for number in range(1, len(texts) + 1)]
        for name, text in zip(names, texts, strict=True):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(names)

    return load_texts


@pytest.fixture
def errors(load):
    def errors_of(*texts):
        with pytest.raises(ConfigFileError) as caught:
            load(*texts)
        return caught.value.problems

    return errors_of
