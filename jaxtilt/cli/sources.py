"""Config files as editors save them. Hydra's own reader loses the header to a byte-order mark."""

import dataclasses
from pathlib import Path

from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.plugins.config_source import ConfigResult


def accept_byte_order_marks() -> None:
    """Puts the reader below in the place of Hydra's."""
    SourcesRegistry.instance().types["file"] = FileConfigSource


class FileConfigSource(file_config_source.FileConfigSource):
    """Hydra's registry leaves it in place only because it has the same name as Hydra's own."""

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        try:
            loaded = super().load_config(config_path)
        except UnicodeDecodeError as error:
            raise ValueError(f"{file} is not UTF-8 text; save it as such.") from error
        header = self._get_header_dict(file.read_text(encoding="utf-8-sig"))
        return dataclasses.replace(loaded, header=header)
